package launch

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/internal/controller/fleet"
)

func TestDecideTermination(t *testing.T) {
	var (
		failed     = fleet.ErrFailed
		stopped    = &fleet.Gone{State: "stopped"}
		terminated = &fleet.Gone{State: "terminated"}
		timeout    = fmt.Errorf("%w within 1s", fleet.ErrTimeout)
		refused    = errors.New("HTTP 401 Unauthorized")
	)
	for name, tc := range map[string]struct {
		result WaitResult
		want   Decision
	}{
		"ready":                   {WaitResult{Ours: true}, KeepReady},
		"ready, then interrupted": {WaitResult{Ours: true, Interrupted: true}, KeepReady},

		"failed":                       {WaitResult{Err: failed, Ours: true}, Terminate},
		"failed, and found":            {WaitResult{Err: failed}, Terminate},
		"failed, after a denied read":  {WaitResult{Err: failed, Unreadable: true}, Terminate},
		"failed, with --keep":          {WaitResult{Err: failed, Keep: true}, KeepRequested},
		"failed, then interrupted":     {WaitResult{Err: failed, Interrupted: true}, KeepInterrupted},
		"interrupted, and with --keep": {WaitResult{Err: failed, Interrupted: true, Keep: true}, KeepInterrupted},

		"stopped":                 {WaitResult{Err: stopped, Ours: true}, KeepNotFailed},
		"terminated":              {WaitResult{Err: terminated}, DeleteNode},
		"terminated, with --keep": {WaitResult{Err: terminated, Keep: true}, KeepRequested},
		"unknown to EC2":          {WaitResult{Err: fleet.ErrUnknown, Ours: true}, KeepNotFailed},

		"timeout":                     {WaitResult{Err: timeout, Ours: true}, Terminate},
		"timeout, and found":          {WaitResult{Err: timeout}, KeepNotOurs},
		"timeout, and unreadable":     {WaitResult{Err: timeout, Ours: true, Unreadable: true}, KeepUnreadable},
		"timeout, at the wrong place": {WaitResult{Err: timeout, Ours: true, ReportsElsewhere: true}, KeepReportsElsewhere},
		"timeout that was a guess":    {WaitResult{Err: timeout, Ours: true, MayHaveTime: true}, KeepMayHaveTime},
		"timeout after ready":         {WaitResult{Err: timeout, Ours: true, WasReady: true}, KeepWasReady},
		"timeout, with --keep":        {WaitResult{Err: timeout, Ours: true, Keep: true}, KeepRequested},

		"controller error":             {WaitResult{Err: refused, Ours: true}, KeepNotFailed},
		"controller error after ready": {WaitResult{Err: refused, Ours: true, WasReady: true}, KeepNotFailed},
	} {
		if got := DecideTermination(tc.result); got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func TestIsSurplus(t *testing.T) {
	var (
		ours  = Instance{ID: "i-2", LaunchTime: time.Unix(2, 0), Ours: true}
		found = Instance{ID: "i-2", LaunchTime: time.Unix(2, 0)}
		older = Instance{ID: "i-1", LaunchTime: time.Unix(1, 0)}
		newer = Instance{ID: "i-3", LaunchTime: time.Unix(3, 0)}
	)
	for name, tc := range map[string]struct {
		launched, other       Instance
		otherRuns, keep, want bool
	}{
		"ours, beside an older one": {launched: ours, other: older, otherRuns: true, want: true},
		"the other is newer":        {launched: ours, other: newer, otherRuns: true},
		"the other has ended":       {launched: ours, other: older},
		"with --keep":               {launched: ours, other: older, otherRuns: true, keep: true},
		"not ours":                  {launched: found, other: older, otherRuns: true},
	} {
		if got := isSurplus(tc.launched, tc.other, tc.otherRuns, tc.keep); got != tc.want {
			t.Errorf("%s: got %t, want %t", name, got, tc.want)
		}
	}
}

func TestEveryCallerOrdersInstancesAlike(t *testing.T) {
	launched := func(id string, second int64) Instance { return Instance{ID: id, LaunchTime: time.Unix(second, 0)} }
	instances := []Instance{launched("i-3", 2), launched("i-2", 2), launched("i-4", 1), launched("i-1", 3)}
	slices.SortFunc(instances, byAge)
	var got []string
	for _, instance := range instances {
		got = append(got, instance.ID)
	}
	if want := []string{"i-4", "i-2", "i-3", "i-1"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
