// Package doctor checks what a config needs of a machine, and collects the
// evidence of a failure. It works from a snapshot and a plan, and changes nothing.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/nodeboot/nodeboot/agent/internal/loader"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/agent/internal/steps"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/report"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

const (
	// checkTimeout bounds each check: a person is waiting, and a transient error is a finding too.
	checkTimeout = 5 * time.Second
	maxParallel  = 16
)

// Diagnosis is the result of one check, redacted.
type Diagnosis struct {
	Subject, Finding string
	// Remedy is set exactly when the check has failed.
	Remedy string
}

// examination is what the first checks find out for the others.
type examination struct {
	node    loader.Node
	sources state.Sources

	facts cloud.Facts
	store *state.Store
	env   *steps.Env
}

// Diagnose checks all that the present config will need. Without sources it reads those that the node remembers.
func Diagnose(ctx context.Context, node loader.Node, sources state.Sources) []Diagnosis {
	e := &examination{node: node, sources: sources}
	results := []Diagnosis{
		e.run(ctx, steps.Check{Subject: "metadata", Reason: bootstrap.MetadataUnavailable, Run: e.readFacts}),
		e.run(ctx, steps.Check{Subject: "state", Reason: bootstrap.StateUnusable, Run: e.readState}),
		e.run(ctx, steps.Check{Subject: "config", Reason: bootstrap.ConfigInvalid, Run: e.loadConfig}),
	}
	var downloadSize atomic.Int64
	results = append(results, e.runAll(ctx, slices.Concat(
		policyChecks(e.env),
		e.savedConfigChecks(),
		systemChecks(e.env),
		recoveryChecks(e.env, e.store.Journal.Record().Boot == node.Root.BootID()),
		accessChecks(e.env),
		sourceChecks(e.env, &downloadSize),
		steps.Checks(e.env),
		reporterChecks(e.env),
	))...)
	// These come last, since they go by what the others have learned.
	return append(results, e.runAll(ctx, machineChecks(e.env, downloadSize.Load()))...)
}

func (e *examination) runAll(ctx context.Context, checks []steps.Check) []Diagnosis {
	results := make([]Diagnosis, len(checks))
	var all errgroup.Group
	all.SetLimit(maxParallel)
	for i, check := range checks {
		all.Go(func() error {
			results[i] = e.run(ctx, check)
			return nil
		})
	}
	_ = all.Wait() // each result holds its own error
	return results
}

func (e *examination) run(ctx context.Context, check steps.Check) Diagnosis {
	ctx, cancel := context.WithTimeoutCause(ctx, checkTimeout, fmt.Errorf("no answer within %v", checkTimeout))
	defer cancel()
	redact := e.node.Redactor.String
	finding, err := check.Run(ctx)
	if err != nil {
		remedy := bootstrap.AsFailure(err, check.Reason).Hint
		return Diagnosis{Subject: redact(check.Subject), Finding: redact(err.Error()), Remedy: redact(remedy)}
	}
	return Diagnosis{Subject: redact(check.Subject), Finding: redact(finding)}
}

func (e *examination) readFacts(ctx context.Context) (finding string, err error) {
	e.facts, err = e.node.Metadata.Facts(ctx)
	return fmt.Sprintf("instance %s, cloud %s", e.facts.ID, e.node.Cloud), err
}

func (e *examination) readState(context.Context) (finding string, err error) {
	e.store, err = state.Open(e.node.Disk, e.node.Root)
	if e.store.Instance() != "" && e.store.Instance() != e.facts.ID {
		e.store = state.New(e.node.Disk, e.node.Root, e.facts.ID) // a run would discard it
		err = nil
	}
	if err != nil {
		return "", err
	}
	if dir := nearestExisting(e.node.Root.Path(layout.StateDir)); unix.Access(dir, unix.W_OK) != nil {
		return "", fmt.Errorf("%s is not writable", dir)
	}
	return "readable and writable", nil
}

func (e *examination) loadConfig(ctx context.Context) (string, error) {
	record := e.store.Journal.Record()
	request := loader.Request{Sources: e.sources, RetryTimeout: time.Second}
	if len(request.Sources) == 0 {
		request.Sources = e.store.Sources()
	}
	loaded, err := loader.New(e.node, e.facts, record).Load(ctx, request)
	e.env = &steps.Env{Snapshot: loaded.Snapshot}
	if errors.Is(err, loader.ErrUnconfigured) {
		return "", bootstrap.Failf(bootstrap.ConfigInvalid, "%w", err).
			WithHint("Add a document with apiVersion: nodeboot/v1, or give --config.")
	}
	bootstrapSteps := steps.NewPlan(e.env).Shown(steps.Selection{})
	return "valid, with " + printable.Count(len(bootstrapSteps), "step"), err
}

func reporterChecks(env *steps.Env) []steps.Check {
	var checks []steps.Check
	for _, off := range env.Config.ReportersOff() {
		fail := func(context.Context) (string, error) { return "", errors.New("it is off: " + off.String()) }
		checks = append(checks, steps.Check{Subject: "reporter", Reason: bootstrap.ConfigInvalid, Run: fail})
	}
	for _, target := range report.Targets(env.Config.Report, env.ReportEnv()) {
		reach := func(ctx context.Context) (string, error) {
			return "can be reached; nothing was sent", target.Reach(ctx)
		}
		checks = append(checks, steps.Check{Subject: target.Name, Reason: bootstrap.DownloadFailed, Run: reach})
	}
	return checks
}
