// Package agent owns the lifecycle of a node: it turns the config into a list
// of steps, runs them, and goes on where an earlier process stopped.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/state"
)

// Options say how to run. The zero value bootstraps this machine from its user data, in silence.
type Options struct {
	// Root, if set, is the directory under which all of nodeboot's own paths lie.
	Root string
	// Cloud overrides the detection of the cloud.
	Cloud string
	// Config lists paths, URLs or "-" for standard input, to read in place of the user data. They are remembered.
	Config []string
	// Retry reads the config afresh and goes on at the first unfinished step, whatever the last outcome was.
	Retry bool
	// From is Retry from a step or a phase on, even if that had finished.
	From string

	// Log gets what happens, and each line that a step prints, redacted.
	Log *slog.Logger
	// Progress, if set, is told how far the download for a step is. total is -1 when it is unknown.
	Progress func(step string, done, total int64)
}

// ErrUsage is wrapped by errors in Options.
var ErrUsage = errors.New("wrong usage")

type usageError struct{ error }

func (usageError) Is(target error) bool { return target == ErrUsage }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Run bootstraps this machine, or goes on where an earlier run stopped. If
// another run is at work, it waits for that one first.
//
// A failed bootstrap is a Status and no error: it has been logged, written and
// reported. When ctx ends, the Status is still Running, and the next Run goes on.
func Run(ctx context.Context, options Options) (bootstrap.Status, error) {
	n, err := newNode(options)
	if err != nil {
		return bootstrap.Status{}, err
	}
	defer n.close()
	if err := n.waitForLock(ctx); err != nil {
		return bootstrap.Status{State: bootstrap.Running}, err
	}
	return n.run(ctx)
}

// run is the whole lifecycle.
func (n *node) run(ctx context.Context) (bootstrap.Status, error) {
	work, stop := n.withDeadline(ctx)
	defer stop()
	if err := n.identify(work); err != nil {
		n.recallReporters(ctx)
		return n.finish(ctx, err), nil
	}
	if err := n.openState(); err != nil {
		n.findReporters(work)
		return n.finish(ctx, err), nil
	}
	if err := n.checkFrom(); err != nil {
		return bootstrap.Status{}, err
	}
	mode := n.decide()
	if mode == repeat {
		return n.repeat(ctx), nil
	}
	return n.finish(ctx, n.bootstrap(work, mode)), nil
}

// bootstrap returns nil for a node that is ready. Any other outcome is an error, which finish sorts.
func (n *node) bootstrap(ctx context.Context, mode mode) error {
	last := n.journal.Run()
	if err := n.begin(ctx, mode); err != nil {
		return err
	}
	if err := cmp.Or(n.dropForeignJoin(ctx), n.configure(ctx), n.holdKubelet()); err != nil {
		return err
	}
	steps := n.plan()
	n.tidy(steps, last.State == bootstrap.Running && last.Boot != n.boot())
	if err := n.rewind(ctx, steps, mode); err != nil {
		return err
	}
	n.announce(steps)
	todo := n.unfinished(steps)
	if len(todo) > 0 && len(todo) < len(steps) {
		n.recallSecrets(ctx)
	}
	return n.execute(ctx, todo)
}

// Planned is a step that Run would come to.
type Planned struct {
	ID, Name string
	// Summary says what the step does, redacted.
	Summary string
	// Done is set for a step that Run would skip.
	Done bool
}

// ErrUnconfigured says that there is no document for nodeboot.
var ErrUnconfigured = errors.New("no config for nodeboot")

// Plan returns the steps that Run would go through. It reads the config and
// its includes, and changes nothing.
func Plan(ctx context.Context, options Options) ([]Planned, error) {
	n, err := newNode(options)
	if err != nil {
		return nil, err
	}
	defer n.close()
	if err := n.preview(ctx); err != nil {
		return nil, n.redacted(err)
	}
	steps := n.plan()
	from := indexOfFrom(steps, options.From)
	if from < 0 {
		return nil, usagef("--from: there is no step %q", options.From)
	}
	planned := make([]Planned, len(steps))
	for i, s := range steps {
		planned[i] = Planned{s.id, s.name, n.redactor.String(s.summary), i < from && n.isDone(s)}
	}
	return planned, nil
}

// preview loads the state and the config that a run would use, without taking the lock or writing anything.
func (n *node) preview(ctx context.Context) error {
	ctx, stop := n.withDeadline(ctx)
	defer stop()
	if err := n.identify(ctx); err != nil {
		return err
	}
	if err := n.readState(); err != nil {
		return err
	}
	run, mode := n.journal.Run(), n.decide()
	run.Routine = mode == routine || mode != afresh && run.Routine
	_ = n.journal.Note(state.Change{Run: &run}) // in memory
	if mode != afresh && run.State != bootstrap.Failed {
		return n.useSavedConfig(ctx)
	}
	n.rememberSources()
	_, err := n.loadConfig(ctx)
	return err
}
