package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/doctor"
	"github.com/nodeboot/nodeboot/agent/internal/driver"
	"github.com/nodeboot/nodeboot/agent/internal/loader"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/agent/internal/steps"
	"github.com/nodeboot/nodeboot/internal/node/join"
	"github.com/nodeboot/nodeboot/internal/node/lock"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/policy"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// Validate returns all that is wrong with the layers of Options.Config, a line
// each. It needs no instance, and reads remote includes only if it is told to.
func Validate(ctx context.Context, options Options, fetchIncludes bool) error {
	sys, flags, err := options.open(ctx)
	if err != nil {
		return err
	}
	return redacted(sys, loader.Validate(ctx, sys.Node, flags.Sources, policy.Policy{}, fetchIncludes))
}

// ValidateUnderPolicy is Validate for a node whose image has the policy in a file.
// Without any Options.Config it checks only the policy.
func ValidateUnderPolicy(ctx context.Context, options Options, policyPath string, fetchIncludes bool) error {
	sys, flags, err := options.open(ctx)
	if err != nil {
		return err
	}
	data, err := os.ReadFile(policyPath)
	if err != nil {
		return driver.Usage(fmt.Errorf("--policy: %w", err))
	}
	parsed := policy.Parse(policyPath, data)
	if parsed.Damage != nil || len(flags.Sources) == 0 {
		return parsed.Damage
	}
	return redacted(sys, loader.Validate(ctx, sys.Node, flags.Sources, parsed, fetchIncludes))
}

// ConfigFor returns what the layers of Options.Config come to on a node with some facts, such as instance.type
// and tag.pool. It contacts no metadata service. Conditions take a fact that is not given as empty.
func ConfigFor(ctx context.Context, options Options, facts map[string]string) (*config.Config, error) {
	instance, err := config.InstanceOf(facts)
	if err != nil {
		return nil, driver.Usage(fmt.Errorf("--fact: %w", err))
	}
	options.Cloud = string(cloud.None)
	sys, flags, err := options.open(ctx)
	if err != nil {
		return nil, err
	}
	warned := map[string]bool{}
	instance.AssumeEmpty = func(name string) {
		if !warned[name] {
			warned[name] = true
			sys.Log.Warn(name + " counts as empty, since no --fact gives it")
		}
	}
	cfg, err := loader.ForInstance(ctx, sys.Node, flags.Sources, instance)
	return cfg, redacted(sys, err)
}

// Diagnosis is the result of one check, redacted.
type Diagnosis struct {
	Subject, Finding string
	// Remedy is set exactly when the check has failed.
	Remedy string
}

// Diagnose checks all that the present config will need, and changes nothing.
func Diagnose(ctx context.Context, options Options) ([]Diagnosis, error) {
	sys, flags, err := options.open(ctx)
	if err != nil {
		return nil, err
	}
	var results []Diagnosis
	for _, result := range doctor.Diagnose(ctx, sys.Node, flags.Sources) {
		results = append(results, Diagnosis(result))
	}
	return results, context.Cause(ctx)
}

// Collect writes one redacted tar.gz of the Status, the events, the steps'
// logs, the config in force and the journals that bear on a bootstrap. It takes no lock.
func Collect(ctx context.Context, options Options, w io.Writer) error {
	sys, _, err := options.open(ctx)
	if err != nil {
		return err
	}
	return doctor.CollectNode(ctx, w, sys.Node)
}

// Removal is what Clean would remove.
type Removal struct {
	// Items describes each thing, for people.
	Items []string
	// Unjoins is set if the node would leave its cluster.
	Unjoins bool
}

// WouldClean finds out what Clean would remove now, and changes nothing.
func WouldClean(ctx context.Context, options Options) (Removal, error) {
	sys, _, err := options.open(ctx)
	if err != nil {
		return Removal{}, err
	}
	removal := Removal{Items: steps.Leftovers(program.Runner{Root: sys.Root}), Unjoins: join.IsOurs(sys.Root)}
	for _, path := range driver.MetricsFiles(sys) {
		removal.Items = append(removal.Items, "the metrics in "+printable.Line(path))
	}
	for _, dir := range []struct{ what, path string }{{"state", layout.StateDir}, {"logs", layout.LogDir}} {
		if _, err := os.Lstat(sys.Root.Path(dir.path)); err == nil {
			removal.Items = append(removal.Items, "the "+dir.what+" in "+dir.path)
		}
	}
	return removal, nil
}

// Clean readies this machine for imaging: it removes the state, the logs, and
// what nodeboot set up for this instance, but not host.files. It also works
// where the state is damaged. While a run is at work it returns ErrUnfinished.
func Clean(ctx context.Context, options Options) error {
	sys, _, err := options.open(ctx)
	if err != nil {
		return err
	}
	unlock, err := sys.Host.TryLock()
	defer unlock()
	if errors.Is(err, lock.ErrLocked) {
		return fmt.Errorf("%w: %w", ErrUnfinished, err)
	}
	if errors.Is(err, driver.ErrNotRoot) { // a full disk must not keep it from making room
		return err
	}
	store, _ := state.Open(sys.Disk, sys.Root) // only to find the scripts of a run that was killed
	driver.EndLeftovers(sys.Host, store.Journal)
	_ = sys.Host.SetWatching(ctx, false) // without a state, a watcher does nothing anyway
	if err := steps.Undo(ctx, program.Runner{Root: sys.Root}); err != nil {
		return err
	}
	errs := []error{driver.RemoveMetricsFiles(sys, nil)}
	for _, dir := range []string{layout.LogDir, layout.WorkDir, layout.Backups, layout.BackupsInMemory, layout.StateDir} {
		errs = append(errs, sys.Disk.Remove(sys.Root.Path(dir)))
	}
	return errors.Join(errs...)
}
