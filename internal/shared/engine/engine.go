package engine

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/blocking"
)

// abandonAfter is how long work may ignore the end of its context, as a read from a hung mount does.
// It leaves room for a process group to be asked, and then made, to end.
const abandonAfter = 10 * time.Second

// Engine runs one list of steps.
type Engine struct {
	Journal  Journal
	Observer Observer

	background sync.WaitGroup
}

var (
	errOtherStepFailed = errors.New("another step has failed")
	errNoMoreStarts    = errors.New("no further step starts")
)

// Run runs the steps, and returns Done, Replan, Paused, Reboot, or Failed with an error.
//
// The first failure is the one returned, as a *StepError. It ends the steps
// that are running. Any other result waits for them, and starts no other.
func (e *Engine) Run(ctx context.Context, steps []Step) (Result, error) {
	order, err := newGraph(steps)
	if err != nil {
		return Failed, err
	}
	work, endWork := context.WithCancelCause(ctx)
	defer endWork(nil)
	starts, endStarts := context.WithCancelCause(work)
	defer endStarts(nil)
	downloads := e.prefetch(work, steps)
	e.recoverSteps(work, steps)

	phases := newPhases(steps)
	endings := make(chan ending)
	running := 0
	stepsRan := false
	outcome := ending{result: Done}
	for {
		for outcome.result == Done && order.hasReady() {
			step := order.takeReady()
			if phases.advanceTo(step.Phase) {
				e.Observer.Observe(PhaseEntered{step.Phase})
			}
			running++
			next := turn{step: step, downloads: downloads[step.ID], stepsRan: stepsRan}
			go func() { endings <- e.take(work, starts, next) }()
		}
		if running == 0 {
			return outcome.result, outcome.err
		}
		ended := <-endings
		ended.cutShort = ctx.Err() != nil
		running--
		stepsRan = true
		outcome = combine(outcome, ended, steps)
		switch ended.result {
		case Done:
			order.finish(ended.step)
		case Failed:
			endWork(errOtherStepFailed)
		default:
			endStarts(errNoMoreStarts)
		}
	}
}

// Wait returns when the downloads and the steps' background work have ended.
// Run has told them to, but does not wait, so that nothing delays the report of its outcome.
func (e *Engine) Wait() {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_ = blocking.Do(ended, abandonAfter, func() error {
		e.background.Wait()
		return nil
	})
}

func (e *Engine) recoverSteps(ctx context.Context, steps []Step) {
	for _, step := range steps {
		if step.Skip || step.Recover == nil || e.Journal.Progress(step.ID).Attempts == 0 {
			continue
		}
		if err := step.Recover(ctx); err != nil {
			e.Observer.Observe(Warning{step.Label, fmt.Sprintf("cannot clean up after %s: %v", step.Title, err)})
		}
	}
}

// turn is a step whose wait for other steps is over.
type turn struct {
	step      *Step
	downloads *batch
	// stepsRan says that steps have run since the downloads began.
	stepsRan bool
}

// take waits for whatever else a step needs, and runs it unless starts has ended by then.
func (e *Engine) take(work, starts context.Context, t turn) ending {
	failed := t.downloads.await(work, t.stepsRan)
	if failed == nil {
		failed = e.awaitOutside(starts, t.step)
	}
	switch {
	case errors.Is(context.Cause(starts), errNoMoreStarts):
		return ending{step: t.step, result: notStarted}
	case failed == nil:
		return e.runStep(work, t.step)
	case failed.Step.ID == t.step.ID && t.step.MayFail && work.Err() == nil:
		return e.end(work, t.step, Progress{Started: bootstrap.Now()}, Failed, failed)
	}
	return ending{step: t.step, result: Failed, err: failed}
}

func (e *Engine) awaitOutside(ctx context.Context, step *Step) *StepError {
	if step.Outside == nil {
		return nil
	}
	began := time.Now()
	if err := step.Outside.Wait(ctx); err != nil {
		return &StepError{step.Label, Executing, fmt.Errorf("%s waits for %s: %w", step.Title, step.Outside.Name, err)}
	}
	e.Observer.Observe(Waited{Step: step.Label, For: step.Outside.Name, Duration: time.Since(began)})
	return nil
}
