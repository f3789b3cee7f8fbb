package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/state"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// maxStarts caps the starts of a step that never finishes, so that a node cannot reboot for ever.
const maxStarts = 3

// errReboot ends a run that goes on after a reboot.
var errReboot = errors.New("a reboot is due")

// pauses reports whether an error ends the run without being a failure.
func pauses(err error) bool { return errors.Is(err, errReboot) || errors.Is(err, errWarm) }

// stepError is the failure of a step.
type stepError struct {
	error
	step  *step
	stage string
}

func (e stepError) Unwrap() error { return e.error }

// execute runs steps in order, and stops at the first that does not succeed.
func (n *node) execute(ctx context.Context, steps []*step) error {
	ctx, cancel := context.WithCancel(ctx)
	defer n.background.Wait()
	defer cancel()
	n.prefetch(ctx, steps)
	for _, s := range steps {
		if record := n.journal.Step(s.fingerprint); s.recover != nil && record.Attempts > 0 && !record.Done {
			if err := s.recover(ctx); err != nil {
				n.warn(s, fmt.Sprintf("cannot clear up after %s: %v", s.title, err))
			}
		}
	}
	for first := true; len(steps) > 0; first = false {
		end := slices.IndexFunc(steps, func(s *step) bool { return s.phase != steps[0].phase })
		if end < 0 {
			end = len(steps)
		}
		n.tracker.enter(steps[0].phase)
		if !first {
			if err := n.journal.Commit(state.Change{}); err != nil {
				return stateFailure(err)
			}
		}
		if err := n.awaitDownloads(ctx, steps[:end], !first); err != nil {
			return err
		}
		for _, s := range steps[:end] {
			if err := n.runStep(ctx, s); err != nil {
				return err
			}
		}
		steps = steps[end:]
	}
	return nil
}

// runStep starts a step once, with its retries, and records how that ended.
func (n *node) runStep(ctx context.Context, s *step) error {
	failed := func(err error) error { return stepError{err, s, "executing"} }
	record := n.journal.Step(s.fingerprint)
	if record.Done { // on an earlier boot
		record = state.Step{Fingerprint: s.fingerprint}
	}
	if ctx.Err() != nil {
		return failed(fmt.Errorf("%s did not start: %w", s.title, context.Cause(ctx)))
	}
	if record.Starts >= maxStarts {
		return failed(bootstrap.Failf(bootstrap.TooManyRestarts, "%s was started %d times and never finished", s.title, record.Starts))
	}
	record.ID, record.Starts, record.Boot, record.Started = s.id, record.Starts+1, n.boot(), bootstrap.Now()
	began := time.Now()
	err := n.attempts(ctx, s, &record)
	record.Done, record.Trace, record.DurationMS = err == nil, actions.Trace{}, time.Since(began).Milliseconds()

	if errors.Is(err, errWarm) {
		record.Starts = 0 // an instance may wait through any number of boots
	}
	change := state.Change{Steps: []state.Step{record}}
	if errors.Is(err, errReboot) || err == nil && s.reboot {
		run := n.journal.Run()
		run.RebootDue, change.Run, err = true, &run, errReboot
		if n.root.Confined() {
			run.Pretended++
		}
	}
	// The next thing to happen syncs this too: the start of a step, a wait for downloads, or the outcome.
	if unsaved := n.journal.Note(change); unsaved != nil && (err == nil || pauses(err)) {
		err = stateFailure(fmt.Errorf("%s could not be recorded: %w", s.title, unsaved))
	}
	n.tracker.showStep(s, record, bootstrap.StepPending)
	if record.Done {
		n.stepDone(s, record)
	}
	if err != nil {
		return failed(err)
	}
	return nil
}

func (n *node) attempts(ctx context.Context, s *step, record *state.Step) error {
	var backoff retry.Backoff
	for left := s.retries; ; left-- {
		record.Attempts++
		// Synced before the step runs, so that one that cuts the power still counts towards the cap.
		if err := n.journal.Commit(state.Change{Steps: []state.Step{*record}}); err != nil {
			return stateFailure(fmt.Errorf("%s could not be recorded: %w", s.title, err))
		}
		n.tracker.showStep(s, *record, bootstrap.StepRunning)
		n.log.Info(s.id+" "+s.name, "kind", "step-started", "step", s.id)
		err := n.attempt(ctx, s, *record)
		if err == nil || pauses(err) || left == 0 || ctx.Err() != nil {
			return err
		}
		n.log.Warn(fmt.Sprintf("retrying: %v", err), "step", s.id)
		if backoff.Wait(ctx) != nil {
			return err
		}
	}
}

func (n *node) stepDone(s *step, record state.Step) {
	message := fmt.Sprintf("%s %s: done in %s", s.id, s.name, printable.Millis(record.DurationMS))
	n.log.Info(message, "kind", "step-done", "step", s.id, "duration_ms", record.DurationMS)
	event := n.stepEvent(s, "finished", s.title+" finished")
	event.Detail.DurationMS = record.DurationMS
	n.emit(event)
	if !s.everyBoot {
		n.dropDownloads(s)
	}
}
