package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
)

var errBroken = errors.New("broken")

// fixture is a journal and an observer in memory.
type fixture struct {
	mu       sync.Mutex
	progress map[string]Progress
	started  []string
	warnings []string
	phases   []string
	endErr   error
}

func newFixture() *fixture { return &fixture{progress: map[string]Progress{}} }

func (f *fixture) Progress(id string) Progress {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.progress[id]
}

func (f *fixture) Running(id string, progress Progress) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.progress[id] = progress
}

func (f *fixture) Starting(id string, progress Progress) error {
	f.Running(id, progress)
	return nil
}

func (f *fixture) Ended(id string, progress Progress, _ Result) error {
	f.Running(id, progress)
	return f.endErr
}

func (f *fixture) Observe(event Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	switch event := event.(type) {
	case StepStarted:
		f.started = append(f.started, event.Step.ID)
	case PhaseEntered:
		f.phases = append(f.phases, event.Phase)
	case Warning:
		f.warnings = append(f.warnings, event.Message)
	}
}

func (f *fixture) run(ctx context.Context, steps ...Step) (Result, error) {
	e := &Engine{Journal: f, Observer: f}
	defer e.Wait()
	return e.Run(ctx, steps)
}

func (f *fixture) wantStarted(t *testing.T, want ...string) {
	t.Helper()
	if !slices.Equal(f.started, want) {
		t.Errorf("started %q, want %q", f.started, want)
	}
}

// step takes some time, and then ends with a result.
func step(id string, took time.Duration, result Result, after ...string) Step {
	run := func(ctx context.Context, _ Attempt) (Result, error) {
		select {
		case <-time.After(took):
		case <-ctx.Done():
			return Failed, context.Cause(ctx)
		}
		if result == Failed {
			return Failed, errBroken
		}
		return result, nil
	}
	return Step{Label: Label{ID: id, Title: id, Phase: "one"}, After: after, Run: run}
}

func wantFailure(t *testing.T, err error, id string, stage Stage) {
	t.Helper()
	failed, ok := errors.AsType[*StepError](err)
	if !ok || failed.Step.ID != id || failed.Stage != stage {
		t.Fatalf("got %#v, want a failure of %s while %s", err, id, stage)
	}
}

func TestStepsWhoseWaitIsOverRunTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		result, err := newFixture().run(t.Context(),
			step("a", time.Second, Done),
			step("b", 5*time.Second, Done, "a"),
			step("c", 3*time.Second, Done, "a"),
			step("d", time.Second, Done, "b", "c"))
		if took := time.Since(began); result != Done || err != nil || took != 7*time.Second {
			t.Errorf("got %v, %v after %v, want Done after the critical path of 7s", result, err, took)
		}
	})
}

func TestASkippedStepPassesItsWaitOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture()
		skipped := step("b", 0, Done, "a")
		skipped.Skip = true
		_, err := f.run(t.Context(), step("a", time.Second, Failed), skipped, step("c", 0, Done, "b"))
		wantFailure(t, err, "a", Executing)
		f.wantStarted(t, "a")
	})
}

func TestTheFirstFailureEndsTheOtherSteps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture()
		_, err := f.run(t.Context(), step("slow", time.Hour, Done), step("bad", time.Second, Failed))
		wantFailure(t, err, "bad", Executing)
		if slow := f.Progress("slow"); slow.Done || slow.Duration != time.Second || slow.Starts != 0 {
			t.Errorf("the other step has %+v, want it ended after 1s, which is no start", slow)
		}
	})
}

func TestARebootWaitsForRunningStepsAndStartsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture()
		result, _ := f.run(t.Context(),
			step("driver", time.Second, DoneThenReboot),
			step("slow", time.Minute, Done),
			step("next", 0, Done, "slow"))
		if result != Reboot || !f.Progress("driver").Done || !f.Progress("slow").Done || len(f.started) != 2 {
			t.Errorf("got %v with %+v, want Reboot with two steps done", result, f.progress)
		}
	})
}

func TestAStepThatMakesOthersDueEndsTheRunAsDone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture()
		result, err := f.run(t.Context(), step("format", time.Second, DoneThenReplan), step("next", 0, Done, "format"))
		if result != Replan || err != nil || !f.Progress("format").Done {
			t.Errorf("got %v and %v with %+v, want Replan with the step done", result, err, f.progress)
		}
		f.wantStarted(t, "format")
	})
}

func TestTheCapOnStarts(t *testing.T) {
	for result, wantCapped := range map[Result]bool{Reboot: true, Paused: false} {
		f := newFixture()
		var err error
		for range MaxStarts + 1 {
			_, err = f.run(t.Context(), step("a", 0, result))
		}
		capped := err != nil && bootstrap.AsFailure(err, "").Reason == bootstrap.TooManyRestarts
		if capped != wantCapped {
			t.Errorf("result %v: got %v, want capped to be %v", result, err, wantCapped)
		}
	}
}

func TestRetriesAreOneStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture()
		flaky := step("a", 0, Failed)
		flaky.Retry = func(failures int) (time.Duration, bool) { return time.Second, failures <= 4 }
		_, err := f.run(t.Context(), flaky)
		wantFailure(t, err, "a", Executing)
		if got := f.Progress("a"); got.Starts != 1 || got.Attempts != 5 {
			t.Errorf("got %+v, want 1 start and 5 attempts", got)
		}
	})
}

func TestAStepThatIgnoresItsContextIsAbandoned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hung := make(chan struct{})
		defer close(hung)
		stuck := step("a", 0, Done)
		stuck.Run = func(context.Context, Attempt) (Result, error) {
			<-hung
			return Done, nil
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := newFixture().run(ctx, stuck)
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, want the deadline", err)
		}
	})
}

func TestBackgroundWorkDoesNotDelayAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := step("a", 0, Done)
		s.Run = func(_ context.Context, attempt Attempt) (Result, error) {
			attempt.Background(func(ctx context.Context) {
				<-ctx.Done()
				time.Sleep(3 * time.Second)
			})
			return Failed, errBroken
		}
		f := newFixture()
		e := &Engine{Journal: f, Observer: f}
		began := time.Now()
		_, _ = e.Run(t.Context(), []Step{s})
		ran := time.Since(began)
		e.Wait()
		if waited := time.Since(began); ran != 0 || waited != 3*time.Second {
			t.Errorf("Run took %v and Wait %v, want 0s and 3s", ran, waited)
		}
	})
}

func TestAFailedDownloadStopsItsWholePhase(t *testing.T) {
	f := newFixture()
	last := step("b", 0, Done, "a")
	last.Downloads = append(last.Downloads, func(context.Context) error { return errBroken })
	_, err := f.run(t.Context(), step("a", 0, Done), last)
	wantFailure(t, err, "b", Downloading)
	f.wantStarted(t)
}

func TestADownloadIsTriedAgainAfterEarlierPhases(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture()
		later := step("b", 0, Done, "a")
		later.Phase = "two"
		later.Downloads = append(later.Downloads, func(context.Context) error {
			if !f.Progress("a").Done {
				return errBroken
			}
			return nil
		})
		if _, err := f.run(t.Context(), step("a", time.Second, Done), later); err != nil {
			t.Error(err)
		}
		f.wantStarted(t, "a", "b")
	})
}

func TestAStepThatCannotBeRecordedFails(t *testing.T) {
	f := newFixture()
	f.endErr = errBroken
	_, err := f.run(t.Context(), step("a", 0, Done), step("b", 0, Done, "a"))
	wantFailure(t, err, "a", Executing)
	f.wantStarted(t, "a")
}

func TestOnlyAStepThatWasCutOffIsRecovered(t *testing.T) {
	f := newFixture()
	f.progress["cut"] = Progress{Starts: 1, Attempts: 1}
	steps := []Step{step("cut", 0, Done), step("new", 0, Done, "cut")}
	for i := range steps {
		steps[i].Recover = func(context.Context) error { return errBroken }
	}
	_, err := f.run(t.Context(), steps...)
	if want := []string{"cannot clean up after cut: broken"}; err != nil || !slices.Equal(f.warnings, want) {
		t.Errorf("got %v and warnings %q, want %q", err, f.warnings, want)
	}
}

func TestStepsThatCanNeverRunAreRefused(t *testing.T) {
	for name, steps := range map[string][]Step{
		"a cycle":         {step("free", 0, Done), step("a", 0, Done, "b"), step("b", 0, Done, "a")},
		"an unknown step": {step("free", 0, Done), step("a", 0, Done, "nonesuch")},
		"one id twice":    {step("a", 0, Done), step("a", 0, Done)},
	} {
		f := newFixture()
		if _, err := f.run(t.Context(), steps...); err == nil || len(f.started) > 0 {
			t.Errorf("%s: got %v after starting %q, want an error first", name, err, f.started)
		}
	}
}
