package engine

import (
	"context"
	"errors"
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

// runStep starts a step once, with its retries.
func (e *Engine) runStep(ctx context.Context, step *Step) ending {
	if ctx.Err() != nil {
		err := fmt.Errorf("%s did not start: %w", step.Title, context.Cause(ctx))
		return ending{step: step, result: Failed, err: stepError(step, err)}
	}
	progress := e.Journal.Progress(step.ID)
	if progress.Starts >= MaxStarts {
		const message = "%s was started %d times and never finished"
		err := bootstrap.Failf(bootstrap.TooManyRestarts, message, step.Title, progress.Starts)
		return e.end(ctx, step, progress, Failed, stepError(step, err))
	}
	progress.Starts++
	progress.Started = bootstrap.Now()
	began := time.Now()
	result, err := e.runAttempts(ctx, step, &progress)
	progress.Duration = time.Since(began)
	if err != nil && errors.Is(context.Cause(ctx), errOtherStepFailed) {
		progress.Starts--
	}
	return e.end(ctx, step, progress, result, stepError(step, err))
}

// end records how a step has ended. With a failure, the result counts only if it is the reboot of a step that may fail.
func (e *Engine) end(ctx context.Context, step *Step, progress Progress, result Result, failed *StepError) ending {
	var warning *StepError
	if failed != nil && step.MayFail && ctx.Err() == nil {
		warning, failed = failed, nil
		if result != DoneThenReboot {
			result = Done
		}
		progress.Warning = Cause{bootstrap.AsFailure(warning, bootstrap.ScriptFailed).Reason, warning.Error()}
	}
	if failed != nil {
		result = Failed
	}
	progress.Warned = warning != nil
	progress.Done = result == Done || result == DoneThenReboot || result == DoneThenReplan
	if result == Paused {
		progress.Starts = 0
	}
	unrecorded := e.Journal.Ended(step.ID, progress, result)
	if unrecorded != nil && failed == nil {
		progress.Done = false
		failed = stepError(step, notRecorded(step, unrecorded))
	}
	e.Observer.Observe(StepEnded{Step: step.Label, Progress: progress, Err: warning})
	if failed != nil {
		return ending{step: step, result: Failed, err: failed}
	}
	return ending{step: step, result: result}
}

// stepError returns nil for nil.
func stepError(step *Step, err error) *StepError {
	if err == nil {
		return nil
	}
	if _, downloading := errors.AsType[DownloadError](err); downloading {
		return &StepError{step.Label, Downloading, err}
	}
	return &StepError{step.Label, Executing, err}
}

// runAttempts returns the result and the error of the last attempt.
func (e *Engine) runAttempts(ctx context.Context, step *Step, progress *Progress) (Result, error) {
	for failures := 1; ; failures++ {
		progress.Attempts++
		if err := e.Journal.Starting(step.ID, *progress); err != nil {
			return Failed, notRecorded(step, err)
		}
		e.Observer.Observe(StepStarted{step.Label, *progress})
		result, outputs, err := e.runAttempt(ctx, step, *progress)
		if err == nil {
			progress.Outputs = outputs
			return result, nil
		}
		if step.Retry == nil || ctx.Err() != nil {
			return result, err
		}
		pause, again := step.Retry(failures)
		if !again {
			return result, err
		}
		e.Observer.Observe(Retrying{Step: step.Label, Err: err, Pause: pause})
		if retry.Sleep(ctx, pause) != nil {
			return Failed, err
		}
	}
}

func (e *Engine) runAttempt(ctx context.Context, step *Step, progress Progress) (Result, map[string]string, error) {
	// An attempt that was abandoned must not write to the journal later.
	var mu sync.Mutex
	ended := false
	var outputs map[string]string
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
		SetOutputs: func(values map[string]string) {
			mu.Lock()
			defer mu.Unlock()
			outputs = values
		},
		Background: func(work func(context.Context)) { e.background.Go(func() { work(ctx) }) },
	}
	result, err := blocking.Call(ctx, abandonAfter, func() (Result, error) { return step.Run(ctx, attempt) })
	mu.Lock()
	defer mu.Unlock()
	ended = true
	return result, outputs, err
}

func notRecorded(step *Step, err error) error {
	return bootstrap.AsFailure(fmt.Errorf("%s could not be recorded: %w", step.Title, err), bootstrap.StateUnusable)
}
