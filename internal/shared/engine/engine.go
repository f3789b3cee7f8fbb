package engine

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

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

// ending is how one step ended.
type ending struct {
	step   *Step
	result Result
	err    error
}

// Run runs the steps, and returns Done, Replan, Paused, Reboot, or Failed with an error.
//
// The first failure is the one returned, as a *StepError. It ends the steps
// that are running. Any other result waits for them, and starts no other.
func (e *Engine) Run(ctx context.Context, steps []Step) (Result, error) {
	order, err := newGraph(steps)
	if err != nil {
		return Failed, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	phases := e.prefetch(ctx, steps)
	e.recoverSteps(ctx, steps)

	endings := make(chan ending)
	running := 0
	stepsRan := false
	outcome := ending{result: Done}
	for {
		for outcome.result == Done && order.hasReady() {
			step := order.takeReady()
			running++
			go func(stepsRan bool) { endings <- e.start(ctx, step, phases[step.Phase], stepsRan) }(stepsRan)
		}
		if running == 0 {
			return outcome.result, outcome.err
		}
		ended := <-endings
		running--
		stepsRan = true
		outcome = combine(outcome, ended)
		switch ended.result {
		case Done:
			order.finish(ended.step)
		case Failed:
			cancel()
		default: // no other step starts
		}
	}
}

// precedence orders the results of a run. Of two, the later one counts.
var precedence = []Result{Done, Replan, Paused, Reboot, Failed}

// combine adds the ending of a step to the outcome of the run.
func combine(outcome, ended ending) ending {
	switch ended.result {
	case DoneThenReplan:
		ended.result = Replan
	case DoneThenReboot:
		ended.result = Reboot
	default:
	}
	if slices.Index(precedence, ended.result) > slices.Index(precedence, outcome.result) {
		return ended
	}
	return outcome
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

// start waits for the downloads of a step's phase, and then runs the step.
func (e *Engine) start(ctx context.Context, step *Step, phase *phase, stepsRan bool) ending {
	phase.entered.Do(func() {
		e.Observer.Observe(PhaseEntered{step.Phase})
		phase.err = phase.await(ctx, stepsRan)
	})
	if phase.err != nil {
		return ending{step, Failed, phase.err}
	}
	result, err := e.runStep(ctx, step)
	if err != nil {
		return ending{step, Failed, &StepError{step.Label, Executing, err}}
	}
	return ending{step: step, result: result}
}
