// Package agent bootstraps a node: it turns the config into steps, runs them,
// and goes on where an earlier process stopped. docs/architecture.md describes its parts.
package agent

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"github.com/nodeboot/nodeboot/agent/internal/driver"
	"github.com/nodeboot/nodeboot/agent/internal/loader"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// Options say how to run. The zero value bootstraps this machine from its user data, in silence.
type Options struct {
	// Root, if set, is the directory under which all of nodeboot's own paths lie.
	Root string
	// Cloud overrides the detection of the cloud.
	Cloud string
	// Config lists paths, URLs or "-" for standard input, to read in place of the user data. They are remembered.
	Config []string
	// Retry reads the config again and goes on at the first unfinished step, whatever the last outcome was.
	Retry bool
	// From is Retry from a step or a phase on, even if that had finished.
	From string

	// Log gets what happens, and each line that a step prints, redacted. At the level Debug it gets the reasons too.
	Log *slog.Logger
	// Progress, if set, is told how far the download for a step is. total is -1 when it is unknown.
	Progress func(step string, done, total int64)
	// OnTimeout, if set, is called when the config's timeout runs out. Only the reports and a sync are left then.
	OnTimeout func()
}

var (
	// ErrUsage is wrapped by errors in Options.
	ErrUsage = driver.ErrUsage
	// ErrUnconfigured says that there is no document for nodeboot.
	ErrUnconfigured = loader.ErrUnconfigured
	// ErrUpdateFailed is an error of Update that has been logged and reported.
	ErrUpdateFailed = driver.ErrUpdateFailed
	// ErrUnfinished says that the work was interrupted, or that another process is at work.
	ErrUnfinished = driver.ErrUnfinished
)

// Run bootstraps this machine, or goes on where an earlier run stopped. If
// another run is at work, it waits for that one first.
//
// A failed bootstrap is a Status and no error: it has been logged, written and
// reported. When ctx ends, the Status is still Running, and the next Run goes on.
// With an error nothing has changed, as when a node that has been ready is given a config that does not load.
func Run(ctx context.Context, options Options) (bootstrap.Status, error) {
	sys, flags, err := options.open(ctx)
	if err != nil {
		return bootstrap.Status{}, err
	}
	status, err := driver.Run(ctx, sys, flags)
	return status, redacted(sys, err)
}

// Update is one tick of the timer: it sends the queued reports, and applies a
// changed config to a ready node. With force it applies the config at once,
// changed or not. A tick that has nothing to do logs nothing.
func Update(ctx context.Context, options Options, force bool) error {
	sys, flags, err := options.open(ctx)
	if err != nil {
		return err
	}
	flags.Force = force
	return redacted(sys, driver.Tick(ctx, sys, flags))
}

// Teardown runs the preterminate scripts, unless they have run on this boot, and reports the node as terminated.
// It stops a run or an update that is at work. Where nodeboot has not run, it returns ErrNoStatus.
func Teardown(ctx context.Context, options Options) (bootstrap.Status, error) {
	sys, _, err := options.open(ctx)
	if err != nil {
		return bootstrap.Status{}, err
	}
	status, err := driver.Teardown(ctx, sys, cloud.Notice{Reason: bootstrap.Manual})
	return status, redacted(sys, err)
}

// Watch calls Teardown when the cloud says that the machine is about to end. It returns when ctx ends,
// after a Teardown if systemd is powering the machine off.
func Watch(ctx context.Context, options Options) error {
	sys, _, err := options.open(ctx)
	if err != nil {
		return err
	}
	return redacted(sys, driver.Watch(ctx, sys))
}

// Planned is a step that Run would come to.
type Planned struct {
	ID, Name string
	// Summary says what the step does, redacted.
	Summary string
	// Done is set for a step that has finished, and Skipped for one whose when does not match. Run runs neither.
	Done    bool
	Skipped bool
}

// Preview is what Run would do.
type Preview struct {
	// Note is set if it would run no step at all, and says why.
	Note  string
	Steps []Planned
}

// DryRun says what Run would do. It reads the config and its includes, and changes nothing.
func DryRun(ctx context.Context, options Options) (Preview, error) {
	sys, flags, err := options.open(ctx)
	if err != nil {
		return Preview{}, err
	}
	found, err := driver.DryRun(ctx, sys, flags)
	preview := Preview{Note: found.Note}
	for _, step := range found.Steps {
		preview.Steps = append(preview.Steps, Planned(step))
	}
	return preview, redacted(sys, err)
}

// Plan returns the steps of DryRun.
func Plan(ctx context.Context, options Options) ([]Planned, error) {
	preview, err := DryRun(ctx, options)
	return preview.Steps, err
}

// open checks the options, and returns this machine and the flags. It contacts nothing.
func (o Options) open(ctx context.Context) (driver.System, driver.Flags, error) {
	root, err := layout.NewRoot(o.Root)
	if err != nil {
		return driver.System{}, driver.Flags{}, driver.Usage(err)
	}
	kind, err := cloud.Detect(o.Cloud, root)
	if err != nil {
		return driver.System{}, driver.Flags{}, driver.Usage(err)
	}
	sources, err := loader.TakeSources(ctx, o.Config)
	if err != nil {
		return driver.System{}, driver.Flags{}, driver.Usage(err)
	}
	sys := driver.NewSystem(loader.NewNode(root, kind, cmp.Or(o.Log, slog.New(slog.DiscardHandler))))
	sys.Progress = o.Progress
	sys.OnTimeout = o.OnTimeout
	return sys, driver.Flags{Sources: sources, Retry: o.Retry, From: o.From}, nil
}

// redacted is for an error that goes to the caller, and not through the log.
func redacted(sys driver.System, err error) error {
	if err == nil {
		return nil
	}
	text := sys.Redactor.String(err.Error())
	if text == err.Error() {
		return err
	}
	return redactedError{err, text}
}

// redactedError does not unwrap, since its cause shows the secret.
type redactedError struct {
	cause error
	text  string
}

func (e redactedError) Error() string { return e.text }

func (e redactedError) Is(target error) bool { return errors.Is(e.cause, target) }
