package engine

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/blocking"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// MaxStarts caps the starts of a step that never finishes, so that a node cannot reboot for ever.
const MaxStarts = 3

// runStep starts a step once, with its retries, and records how that ended.
func (e *Engine) runStep(ctx context.Context, step *Step) (Result, error) {
	if ctx.Err() != nil {
		return Failed, fmt.Errorf("%s did not start: %w", step.Title, context.Cause(ctx))
	}
	progress := e.Journal.Progress(step.ID)
	if progress.Starts >= MaxStarts {
		const message = "%s was started %d times and never finished"
		return Failed, bootstrap.Failf(bootstrap.TooManyRestarts, message, step.Title, progress.Starts)
	}
	progress.Starts++
	progress.Started = bootstrap.Now()
	began := time.Now()

	result, err := e.runAttempts(ctx, step, &progress)

	progress.Duration = time.Since(began)
	progress.Done = result == Done || result == DoneThenReboot || result == DoneThenReplan
	if result == Paused {
		progress.Starts = 0
	}
	unrecorded := e.Journal.Ended(step.ID, progress, result)
	if unrecorded != nil && err == nil {
		progress.Done = false
		err = notRecorded(step, unrecorded)
	}
	e.Observer.Observe(StepEnded{step.Label, progress})
	return result, err
}

// runAttempts returns Failed exactly when it returns an error.
func (e *Engine) runAttempts(ctx context.Context, step *Step, progress *Progress) (Result, error) {
	var backoff retry.Backoff
	for retriesLeft := step.Retries; ; retriesLeft-- {
		progress.Attempts++
		if err := e.Journal.Starting(step.ID, *progress); err != nil {
			return Failed, notRecorded(step, err)
		}
		e.Observer.Observe(StepStarted{step.Label, *progress})
		result, err := e.runAttempt(ctx, step, *progress)
		if err == nil {
			return result, nil
		}
		if retriesLeft == 0 || ctx.Err() != nil {
			return Failed, err
		}
		e.Observer.Observe(Retrying{Step: step.Label, Err: err})
		if backoff.Wait(ctx) != nil {
			return Failed, err
		}
	}
}

func (e *Engine) runAttempt(ctx context.Context, step *Step, progress Progress) (Result, error) {
	// An attempt that was abandoned must not write to the journal later.
	var mu sync.Mutex
	ended := false
	defer func() {
		mu.Lock()
		defer mu.Unlock()
		ended = true
	}()
	attempt := Attempt{
		Number: progress.Attempts,
		Emit:   e.Observer.Observe,
		Track: func(trace actions.Trace) {
			mu.Lock()
			defer mu.Unlock()
			if !ended {
				progress.Trace = trace
				e.Journal.Running(step.ID, progress)
			}
		},
		Background: func(work func(context.Context)) { e.background.Go(func() { work(ctx) }) },
	}
	return blocking.Call(ctx, abandonAfter, func() (Result, error) { return step.Run(ctx, attempt) })
}

func notRecorded(step *Step, err error) error {
	return bootstrap.AsFailure(fmt.Errorf("%s could not be recorded: %w", step.Title, err), bootstrap.StateUnusable)
}
