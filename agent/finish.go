package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/state"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
	"github.com/nodeboot/nodeboot/internal/shared/version"
)

// finish turns the end of the work into the node's final Status, and records, writes and reports that.
func (n *node) finish(ctx context.Context, err error) bootstrap.Status {
	n.tracker.stop()
	if err != nil && ctx.Err() != nil && !errors.Is(err, errReboot) {
		return n.interrupted(ctx)
	}
	if !n.writable {
		n.tracker.catchUp()
		n.aimReports()
	}
	if pauses(err) {
		n.settleDownloads()
	}
	if errors.Is(err, errReboot) && !n.root.Confined() {
		_ = n.journal.Commit(state.Change{}) // commit tells of a fault
		err = scheduleReboot(ctx)
	}
	n.tracker.showFailure(err)
	final := n.tracker.snapshot()
	var event bootstrap.Event
	switch {
	case err == nil:
		final.State, final.Phase = bootstrap.Ready, "ready"
		event = n.event("ready", "ready in "+printable.Duration(n.journal.Spent()))
		event.Detail.DurationMS = n.journal.Spent().Milliseconds()
	case errors.Is(err, ErrUnconfigured):
		final.State, event = bootstrap.Unconfigured, n.event("unconfigured", err.Error())
		n.log.Info(event.Message)
	case errors.Is(err, errReboot):
		final.State, event = bootstrap.Rebooting, n.event("rebooting", errReboot.Error())
	case errors.Is(err, errWarm):
		final.State, event = bootstrap.Warm, n.event("warm", errWarm.Error())
		n.log.Info(event.Message)
	default:
		event = n.errorEvent(err, final.Phase)
		final.State, final.Error = bootstrap.Failed, &event
	}
	run := n.journal.Run()
	if unsaved := n.commit(run, final); unsaved != nil && err == nil {
		// A node that cannot record that it is ready would look interrupted for ever.
		_ = n.journal.Note(state.Change{Run: &run})
		return n.finish(ctx, stateFailure(unsaved))
	}
	if n.emit(event); final.Error != nil {
		n.toConsole(event)
	}
	n.conclude(ctx, final, false)
	return final
}

// interrupted leaves the state as it is, for the next run to go on from.
func (n *node) interrupted(ctx context.Context) bootstrap.Status {
	n.log.Warn("interrupted; the next run goes on from here")
	if !n.writable {
		return bootstrap.Status{State: bootstrap.Running}
	}
	status := n.tracker.snapshot()
	n.emit(n.event("interrupted", "interrupted"))
	_ = errors.Join(n.journal.Commit(state.Change{}), writeStatus(n.root, status, atomicfile.Write)) // as after a crash
	n.queue.Flush(ctx)
	return status
}

// commit makes a final Status durable. The journal's line decides: before it a
// crash has the next run do the work again, and after it repeat mends the rest.
// After a fault of the disk, which it logs, the Status can still be sent.
func (n *node) commit(run state.Run, final bootstrap.Status) error {
	later := run.Routine || run.State == bootstrap.Ready
	run.State, run.Final = final.State, &final
	err := cmp.Or(n.queue.Owe(final, later), n.journal.Commit(state.Change{Run: &run}), n.writeOutcome(final))
	if err != nil {
		n.log.Warn(fmt.Sprintf("cannot record the outcome: %v", err))
	}
	return err
}

// restamp makes an earlier Status the newest.
func (n *node) restamp(status bootstrap.Status) bootstrap.Status {
	n.tracker.catchUp()
	status.Sequence, status.Updated, status.AgentVersion = n.journal.NextSequence(), bootstrap.Now(), version.String()
	return status
}

// writeOutcome writes the files that operators read. The Status goes last, since waiters act on it.
func (n *node) writeOutcome(final bootstrap.Status) error {
	err := n.root.MakeOperatorDir(layout.LogDir)
	if path := n.root.Path(layout.ErrorFile); err == nil && final.Error != nil {
		err = final.Error.WriteFile(path)
	} else if err == nil {
		if err = os.Remove(path); errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
	}
	return cmp.Or(err, writeStatus(n.root, final, atomicfile.Write))
}

// conclude says how the run ended, to the log and to the reporters.
func (n *node) conclude(ctx context.Context, final bootstrap.Status, repeated bool) {
	switch final.State {
	case bootstrap.Ready:
		message := "ready in " + printable.Duration(n.journal.Spent())
		if repeated {
			message = "this node is ready; nothing to do"
		}
		n.log.Info(message, "kind", "ready")
		var target sync.WaitGroup // beside the reports, so that neither waits for the other
		defer target.Wait()
		target.Go(func() { n.reachReadyTarget(ctx) })
	case bootstrap.Rebooting:
		if n.root.Confined() {
			n.log.Info("a reboot is due; under a root, the next run counts as the next boot")
		} else {
			n.log.Info("rebooting; the bootstrap goes on afterwards")
		}
	case bootstrap.Failed:
		n.logFailure(*final.Error)
		if repeated {
			n.log.Info("that was the outcome of this boot; to try again: nodeboot run --retry")
		}
	default:
	}
	n.queue.Flush(ctx)
}

func (n *node) logFailure(event bootstrap.Event) {
	detail := event.Detail
	n.log.Error(fmt.Sprintf("%s: %s\n%s", detail.Reason, event.Message, detail.Hint),
		"kind", "failure", "reason", detail.Reason, "phase", detail.Phase, "step", detail.StepID, "stderr", detail.Error.Stderr)
}
