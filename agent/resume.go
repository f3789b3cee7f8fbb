package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/report"
	"github.com/nodeboot/nodeboot/internal/node/state"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// mode is how a run relates to those before it.
type mode int

const (
	afresh  mode = iota // read the config and scripts anew, with a new timeout and cap
	resume              // go on with the saved config, and the time that is left
	routine             // a later boot of a ready node
	repeat              // the outcome of this boot stands
)

func (n *node) decide() mode {
	run := n.journal.Run()
	sameBoot := run.Boot == n.boot()
	switch {
	case run.RebootDue && sameBoot:
		return resume // which asks for the reboot again
	case n.askedAfresh():
		return afresh
	case run.State == bootstrap.Ready && !sameBoot:
		return routine
	case run.State == bootstrap.Ready || run.State == bootstrap.Failed && sameBoot:
		return repeat
	case run.State == bootstrap.Failed || !run.Configured:
		return afresh
	case run.Routine && !sameBoot:
		return routine
	}
	return resume
}

// askedAfresh reports whether the command line asks for a fresh start.
func (n *node) askedAfresh() bool {
	return n.options.Retry || n.options.From != "" || n.hasOtherSources()
}

// boot identifies this boot. Under a root, each reboot that was left out starts a new one.
func (n *node) boot() string {
	if pretended := n.journal.Run().Pretended; pretended > 0 {
		return n.root.BootID() + "+" + strconv.Itoa(pretended)
	}
	return n.root.BootID()
}

// readState loads the journal and the saved config, and changes nothing on disk.
func (n *node) readState() error {
	n.journal = state.New(n.facts.ID)
	journal, err := state.Read(n.root.Path(layout.Journal), n.facts.ID)
	if errors.Is(err, state.ErrOtherInstance) {
		if n.lock == nil {
			return nil
		}
		n.log.Info("discarding the state and logs of another instance")
		return n.wipe()
	} else if err != nil {
		return err
	}
	n.journal = journal
	n.saved, err = n.savedFile().Load()
	return err
}

// wipe removes the state and the logs. The journal goes last: while it is there, a crash leads back here.
func (n *node) wipe() error {
	for _, path := range []string{
		layout.StatusFile, layout.ErrorFile, layout.EventsFile, layout.StepLogs,
		layout.SavedConfig, layout.Outbox, layout.Kubeconfig, layout.Downloads, layout.WorkDir, layout.Journal,
	} {
		if err := os.RemoveAll(n.root.Path(path)); err != nil {
			return err
		}
	}
	return nil
}

// openState makes the state on disk ours. With an error the node has one in memory, to report that with.
func (n *node) openState() error {
	if err := errors.Join(n.lockErr, n.readState()); err != nil {
		return stateFailure(err)
	}
	if err := n.root.MakeDirs(); err != nil {
		return stateFailure(err)
	}
	if err := n.journal.Attach(n.root.Path(layout.Journal)); err != nil {
		return stateFailure(err)
	}
	queue, err := report.OpenQueue(state.File[report.Outbox]{Path: n.root.Path(layout.Outbox), Instance: n.facts.ID}, n.log)
	n.queue, n.writable = queue, err == nil
	return stateFailure(err)
}

// begin records that a run is under way, and clears away what a dead one left.
func (n *node) begin(ctx context.Context, mode mode) error {
	run := n.journal.Run()
	sameBoot := run.Boot == n.boot()
	if run.State == bootstrap.Running && !sameBoot {
		n.journal.RaiseSequence(0, lostSequences)
	}
	unfinished, update := n.endLeftovers(), n.updateAfterRestart(run)
	if mode != resume {
		run.Started, run.Routine = bootstrap.Now(), mode == routine
		for i := range unfinished {
			unfinished[i].Starts = 0
		}
	}
	if mode == afresh {
		run.Configured, run.Update = false, update
	}
	run.RebootDue = run.RebootDue && sameBoot
	run.State, run.Boot = bootstrap.Running, n.boot()
	n.journal.StartClock(n.born, mode != resume)
	n.deadline.spent = n.journal.Spent
	var err error
	if n.rememberSources() {
		err = n.savedFile().Save(n.saved)
	}
	err = errors.Join(err, n.journal.Note(state.Change{Run: &run, Steps: unfinished}))
	n.tracker.start(ctx, run)
	if err != nil {
		n.findReporters(ctx)
	}
	return stateFailure(err)
}

// updateAfterRestart returns what a fresh start keeps of updates. It takes the present
// config without postupdate, which a node that was ready may still be owed.
func (n *node) updateAfterRestart(run state.Run) state.Update {
	update := run.Update
	if n.askedAfresh() && (update.Last == nil || update.Last.State == bootstrap.UpdateDone) {
		return state.Update{}
	}
	if update.Pending = nil; run.Routine && update.Attempted == "" && run.Final != nil {
		update.Attempted = run.Final.ConfigDigest
	}
	return update
}

// lostSequences is more than a power cut can have lost: the journal is synced at least once a minute.
const lostSequences = 1000

// endLeftovers ends the processes of steps that were cut off, and returns all unfinished steps.
func (n *node) endLeftovers() []state.Step {
	unfinished := n.journal.Unfinished()
	for i, step := range unfinished {
		if step.Trace != (actions.Trace{}) && step.Boot == n.boot() {
			step.Trace.End()
		}
		unfinished[i].Trace = actions.Trace{}
	}
	return unfinished
}

// checkFrom refuses a mistyped --from before anything has changed.
func (n *node) checkFrom() error {
	last, err := readStatus(n.root)
	known := slices.ContainsFunc(last.Steps, func(s bootstrap.Step) bool { return namesStep(n.options.From, s.ID, s.Name) })
	if n.options.From != "" && !known && err == nil && len(last.Steps) > 0 {
		return usagef("--from: there is no step %q; nodeboot status lists them", n.options.From)
	}
	return nil
}

// indexOfFrom returns where --from starts: past the end if it is not given, and -1 if it names no step.
func indexOfFrom(steps []*step, from string) int {
	if from == "" {
		return len(steps)
	}
	return slices.IndexFunc(steps, func(s *step) bool { return namesStep(from, s.id, s.name) })
}

// rewind forgets the steps from --from on, and in a fresh start the downloads of all that will run.
func (n *node) rewind(ctx context.Context, steps []*step, mode mode) error {
	if mode != afresh {
		return nil
	}
	from := indexOfFrom(steps, n.options.From)
	if from < 0 {
		return bootstrap.Failf(bootstrap.ConfigInvalid, "--from: the config has no step %q", n.options.From)
	}
	var change state.Change
	for _, s := range steps[from:] {
		change.Steps = append(change.Steps, state.Step{Fingerprint: s.fingerprint})
	}
	for i, s := range steps {
		if i >= from || !n.isDone(s) {
			n.dropDownloads(s)
		} else if s.everyBoot {
			n.refreshDownloads(ctx, s)
		}
	}
	change.Steps = append(n.moveLogs(steps), change.Steps...)
	run := n.journal.Run()
	run.Configured, change.Run = true, &run
	return stateFailure(n.journal.Note(change))
}

// moveLogs keeps each log with its step when a new config gives that another id, and returns the records to match.
func (n *node) moveLogs(steps []*step) (moved []state.Step) {
	for _, s := range steps {
		if record := n.journal.Step(s.fingerprint); record.ID != s.id && record.ID != "" {
			_ = os.Rename(n.root.StepLog(record.ID), n.root.StepLog(s.id)+".moving") // a step that printed nothing has none
			record.ID = s.id
			moved = append(moved, record)
		}
	}
	for _, s := range steps {
		if n.journal.Step(s.fingerprint).ID != s.id {
			_, _ = os.Remove(n.root.StepLog(s.id)), os.Rename(n.root.StepLog(s.id)+".moving", n.root.StepLog(s.id))
		}
	}
	return moved
}

// isDone reports whether a step need not run now.
func (n *node) isDone(s *step) bool {
	record := n.journal.Step(s.fingerprint)
	if s.everyBoot {
		return record.Done && record.Boot == n.boot()
	}
	return record.Done || n.journal.Run().Routine
}

func (n *node) unfinished(steps []*step) []*step {
	return slices.DeleteFunc(slices.Clone(steps), n.isDone)
}

// repeat stands by the outcome of this boot, and makes up for what a crash may have left out of it.
func (n *node) repeat(ctx context.Context) bootstrap.Status {
	final := *n.journal.Run().Final
	if err := n.useSavedConfig(ctx); err != nil && final.State == bootstrap.Ready {
		n.log.Warn(fmt.Sprintf("the saved config: %v", err))
	}
	if shown, _ := readStatus(n.root); shown.Sequence != final.Sequence {
		final = n.restamp(final)
		_ = n.commit(n.journal.Run(), final)
	}
	n.conclude(ctx, final, true)
	return final
}
