package engine

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

func TestAStepThatMayFailSatisfiesItsFollowers(t *testing.T) {
	broken := func(context.Context) error { return errBroken }
	for name, breakIt := range map[string]func(*Step, *fixture){
		"its attempt":  func(s *Step, _ *fixture) { s.Run = step("", 0, Failed).Run },
		"its download": func(s *Step, _ *fixture) { s.Downloads = append(s.Downloads, broken) },
		"its wait":     func(s *Step, _ *fixture) { s.Outside = &Outside{"it", broken} },
		"its cap":      func(_ *Step, f *fixture) { f.progress["a"] = Progress{Starts: MaxStarts} },
	} {
		f := newFixture()
		tolerated := step("a", 0, Done)
		tolerated.MayFail = true
		breakIt(&tolerated, f)
		result, err := f.run(t.Context(), tolerated, step("b", 0, Done, "a"))
		if a := f.Progress("a"); result != Done || !a.Done || !a.Warned || !f.Progress("b").Done {
			t.Errorf("%s: got %v, %v and %+v, want a warned and b done", name, result, err, f.progress)
		}
	}
}

func TestAStepThatMayFailIsNotWarnedForOthersFaults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tolerated := step("a", time.Hour, Done)
		tolerated.MayFail = true
		noDownload := step("b", 0, Done)
		noDownload.Downloads = append(noDownload.Downloads, func(context.Context) error { return errBroken })
		for name, steps := range map[string][]Step{
			"another's failure":  {tolerated, step("b", time.Second, Failed)},
			"another's download": {tolerated, noDownload},
			"the deadline":       {tolerated},
		} {
			f := newFixture()
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			result, _ := f.run(ctx, steps...)
			cancel()
			if a := f.Progress("a"); result != Failed || a.Done || a.Warned {
				t.Errorf("%s: got %v and %+v, want a failure and the step unfinished", name, result, a)
			}
		}
	})
}

func TestADeadlineBlamesTheFirstOfTheRunningSteps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slowToEnd := step("b", 0, Done)
		slowToEnd.Run = func(ctx context.Context, _ Attempt) (Result, error) {
			<-ctx.Done()
			time.Sleep(time.Second)
			return Failed, context.Cause(ctx)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := newFixture().run(ctx, step("a", 0, Done), slowToEnd, step("c", time.Hour, Done))
		wantFailure(t, err, "b", Executing)
	})
}

func TestARebootStartsNoStepThatIsStillWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture()
		forEver := step("outside", 0, Done)
		forEver.Outside = &Outside{"it", func(ctx context.Context) error { return retry.Sleep(ctx, 24*time.Hour) }}
		downloading := step("download", 0, Done)
		downloading.Phase = "two"
		slowly := func(ctx context.Context) error { return retry.Sleep(ctx, time.Minute) }
		downloading.Downloads = append(downloading.Downloads, slowly)
		began := time.Now()
		result, err := f.run(t.Context(), step("driver", time.Second, DoneThenReboot), forEver, downloading)
		if took := time.Since(began); result != Reboot || took != time.Minute {
			t.Errorf("got %v, %v after %v, want Reboot once the download is there", result, err, took)
		}
		f.wantStarted(t, "driver")
	})
}

func TestThePhaseNeverGoesBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture()
		later := step("c", time.Minute, Done)
		later.Phase = "two"
		if _, err := f.run(t.Context(), step("a", time.Second, Done), step("b", 0, Done, "a"), later); err != nil {
			t.Fatal(err)
		}
		if want := []string{"one", "two"}; !slices.Equal(f.phases, want) {
			t.Errorf("entered %q, want %q", f.phases, want)
		}
	})
}

func TestOnlyTheLastAttemptsOutputsAreKept(t *testing.T) {
	f := newFixture()
	flaky := step("a", 0, Done)
	flaky.Retry = func(int) (time.Duration, bool) { return 0, true }
	flaky.Run = func(_ context.Context, attempt Attempt) (Result, error) {
		attempt.SetOutputs(map[string]string{strconv.Itoa(attempt.Number): "set"})
		if attempt.Number == 1 {
			return Failed, errBroken
		}
		return Done, nil
	}
	_, err := f.run(t.Context(), flaky)
	if got := f.Progress("a").Outputs; err != nil || !maps.Equal(got, map[string]string{"2": "set"}) {
		t.Errorf("got %v and %v, want the outputs of attempt 2", got, err)
	}
}
