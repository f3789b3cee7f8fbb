package driver

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/agent/internal/lifecycle"
	"github.com/nodeboot/nodeboot/agent/internal/loader"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/agent/internal/status"
	"github.com/nodeboot/nodeboot/agent/internal/steps"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
)

// recallTimeout bounds the wait for secrets that are read only in order to hide them.
const recallTimeout = 5 * time.Second

// enterConfigPhase records that a run is under way before its config is loaded, so that a hang there shows.
// It does not where loading must come first, as it must to check --from.
func (j *job) enterConfigPhase(ctx context.Context) error {
	if lifecycle.LoadsFirst(j.before, j.decision) || j.flags.From != "" {
		return nil
	}
	err := j.save(ctx, j.records)
	if err != nil {
		j.use(j.findReporters(ctx, false))
	}
	return err
}

// save writes the job's record, with some records of steps. The first time, it starts to publish the Status.
func (j *job) save(ctx context.Context, records state.Steps) error {
	j.endLeftovers()
	if j.decision == lifecycle.Fresh && j.hasNewSources() {
		j.record.Sources = j.configs.AddSources(j.sources())
	}
	j.record.Tags = j.loader.Tags()
	j.record.Machine.Facts = state.Facts(j.facts)
	j.record.Machine.Firmware, _ = j.sys.Host.Firmware()
	if err := j.store.SaveConfigs(j.configs, j.record); err != nil {
		return stateFailure(err)
	}
	change := state.StepChanges(j.store.Steps(), records)
	change.Record = &j.record
	if j.stopPublishing != nil {
		return stateFailure(j.store.AppendSync(change))
	}
	first := j.observer.Status(j.record)
	change.Status = &first
	j.store.StartClock(j.deadline.since, j.deadline.spent)
	err := j.store.AppendSync(change)
	reporting := context.WithoutCancel(ctx)
	j.stopPublishing = j.observer.Publish(first, func(status bootstrap.Status) { j.queue.Progress(reporting, status) })
	return stateFailure(err)
}

// endLeftovers ends the processes of steps that a dead process had started.
func (j *job) endLeftovers() {
	for _, step := range j.store.Steps() {
		if step.Trace != (actions.Trace{}) && step.Boot == j.boot {
			j.sys.Host.EndProcesses(step.Trace)
		}
	}
}

// beginFailure records a run or an update whose config did not load, with a config that names its reporters.
func (j *job) beginFailure(ctx context.Context, loadErr error) error {
	if j.snapshot == nil || j.execution != nil {
		return loadErr // it is not the config that has failed
	}
	if j.decision == lifecycle.Update {
		j.observer.SetPlan(j.lastStatus().Steps, j.change.inForce.Digest())
		return firstError(loadErr, j.save(ctx, j.records))
	}
	reporting := j.snapshot
	if j.decision == lifecycle.Fresh {
		reporting = j.keepInvalid(ctx, loadErr)
	}
	j.use(reporting)
	return firstError(loadErr, j.save(ctx, j.records), steps.Prepare(ctx, j.env))
}

// keepInvalid saves a config that did not load, since its reporters may have to be tried again.
// If it has none, whoever heard from this node before should hear of this too.
func (j *job) keepInvalid(ctx context.Context, loadErr error) *loader.Snapshot {
	hasNoReporter := len(j.snapshot.Config.Report) == 0 && !errors.Is(loadErr, loader.ErrUnconfigured)
	if hasNoReporter && j.record.Config != "" {
		earlier, _ := j.restore(ctx, nil) // it may have been invalid too
		return earlier
	}
	j.finishMigration(ctx)
	j.record.Config = j.configs.AddConfig(j.snapshot.Saved)
	j.record.Applied = ""
	return j.snapshot
}

// firstError returns the first error of calls that have all been made.
func firstError(errs ...error) error {
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

// begin records the config and the steps that will run, in one line of the journal.
func (j *job) begin(ctx context.Context) error {
	if j.decision != lifecycle.Update { // the config in force stays so until an update has succeeded
		j.use(j.snapshot)
	}
	replans := j.decision == lifecycle.Fresh || j.decision == lifecycle.Update
	files := &workFiles{session: j.session, plan: j.steps, selection: j.selection}
	j.execution = &execution{files: files, refetch: j.decision == lifecycle.Fresh}
	// Format 1 did not mark the downloads that a power cut may have emptied.
	mayBeEmpty := j.before.Format1 != nil && j.before.State == bootstrap.Running && j.before.Boot != j.boot
	files.prune(!replans && !mayBeEmpty)
	if replans {
		syncLeftovers(j.session, j.selection.Records)
	}
	if j.decision == lifecycle.Fresh {
		j.record = lifecycle.Load(j.record, j.configs.AddConfig(j.snapshot.Saved))
	}
	j.execution.knownSecrets = j.configs.Secrets
	j.configs.Secrets = j.configs.Secrets.With(j.snapshot.Base).With(j.snapshot.Wanted)
	j.showPlan()
	if err := j.save(ctx, j.selection.Records); err != nil {
		return err
	}
	if replans {
		files.moveLogs(j.records)
	}
	if j.decision == lifecycle.Update {
		return nil
	}
	return steps.Prepare(ctx, j.env)
}

func (j *job) showPlan() {
	shown := j.steps.Shown(j.selection)
	rows := make([]bootstrap.Step, len(shown))
	for i, step := range shown {
		var progress engine.Progress
		if record := j.selection.Records[step.Key]; !record.Done || j.selection.IsDone(step) {
			progress = progressOf(record)
		}
		rows[i] = status.Row(step.Label, progress)
	}
	inForce := j.snapshot
	if j.decision == lifecycle.Update {
		inForce = j.change.inForce
	}
	j.observer.SetPlan(rows, inForce.Digest())
}

// announce tells what is about to run.
func (j *job) announce() {
	due := len(j.selection.Due)
	if j.decision != lifecycle.Update {
		all := len(j.steps.Shown(j.selection))
		name := j.snapshot.Config.Node.Name
		j.observer.Announce("started", fmt.Sprintf("bootstrapping %s: %d of %d steps to run", name, due, all))
		return
	}
	j.sys.Log.Info(fmt.Sprintf("applying a changed config: %d steps to run", due))
}

func (j *job) warnOfNotApplied(keys []string) {
	if len(keys) > 0 && j.decision != lifecycle.LaterBoot {
		j.sys.Log.Warn("only a new instance takes the changes to: " + strings.Join(keys, ", "))
	}
}
