package lifecycle

import (
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
)

var (
	noon   = bootstrap.Time{Time: time.Date(2026, 1, 5, 12, 0, 0, 0, time.UTC)}
	policy = state.RecoveryPolicy{Every: 2 * time.Minute, For: time.Hour, PowerOff: true}
)

func after(d time.Duration) bootstrap.Time { return bootstrap.Time{Time: noon.Add(d)} }

func TestWhatFollowsAFailure(t *testing.T) {
	failing := state.Recovery{Policy: policy, Since: noon}
	first := state.Record{Loaded: true}
	again := state.Record{Loaded: true, Recovery: failing}
	wasReady := state.Record{Loaded: true, EverReady: true, Recovery: failing}
	stay := state.RecoveryPolicy{Every: policy.Every, For: policy.For}
	none := state.RecoveryPolicy{}
	for name, tc := range map[string]struct {
		record       state.Record
		policy       state.RecoveryPolicy
		at           time.Duration
		wantRetry    bootstrap.Time
		wantPowerOff bool
	}{
		"without recovery":                {first, none, 0, noTime, false},
		"the first failure":               {first, policy, 0, after(2 * time.Minute), false},
		"a first failure that comes late": {first, policy, 5 * time.Hour, after(5*time.Hour + 2*time.Minute), false},
		"shortly before the end":          {again, policy, 59 * time.Minute, after(time.Hour), false},
		"the last try":                    {again, policy, time.Hour, noTime, true},
		"the last try, with stay":         {again, stay, time.Hour, noTime, false},
		"a node that has been ready":      {wasReady, policy, time.Hour, noTime, false},
		"a config that drops recovery":    {again, none, time.Hour, noTime, false},
		"a config that does not load":     {state.Record{Recovery: failing}, none, 0, after(2 * time.Minute), false},
		"a clock that was set back":       {again, policy, -time.Hour, after(-58 * time.Minute), false},
	} {
		got := Finish(tc.record, Fresh, Outcome{State: bootstrap.Failed, At: after(tc.at), Recovery: tc.policy}).Recovery
		if got.RetryAt != tc.wantRetry || got.PowerOffDue != tc.wantPowerOff {
			t.Errorf("%s: got a retry at %v and power off %t, want %v and %t",
				name, got.RetryAt, got.PowerOffDue, tc.wantRetry, tc.wantPowerOff)
		}
	}
}

func TestABootThatNoStepHasAskedForGetsTheWholeTimeAgain(t *testing.T) {
	for _, tc := range []struct {
		decision  Decision
		boot      string
		rebootDue bool
		want      bootstrap.Time
	}{
		{Fresh, thisBoot, false, noon},
		{Resume, "next", true, noon},
		{Resume, "next", false, noTime},
		{Fresh, "next", false, noTime},
	} {
		record := state.Record{Boot: thisBoot, RebootDue: tc.rebootDue, Recovery: state.Recovery{Policy: policy, Since: noon}}
		if got := Begin(record, tc.decision, tc.boot, noon).Recovery.Since; got != tc.want {
			t.Errorf("%+v: the time counts from %v", tc, got)
		}
	}
}

func TestRetryIsDue(t *testing.T) {
	recovery := state.Recovery{Policy: policy, RetryAt: noon}
	for now, want := range map[time.Duration]bool{-time.Minute: false, 0: true, time.Hour: true, -time.Hour: true} {
		if got := RetryIsDue(recovery, after(now).Time); got != want {
			t.Errorf("%v from its time: got %t, want %t", now, got, want)
		}
	}
}
