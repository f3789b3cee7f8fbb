package lifecycle

import (
	"slices"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
)

func minute(n time.Duration) bootstrap.Time {
	return bootstrap.Time{Time: time.Unix(1e9, 0).Add(n * time.Minute)}
}

func triedB(outcome bootstrap.UpdateState, attempts int) state.Update {
	return state.Update{Attempted: "B", Last: &bootstrap.Update{State: outcome, Attempts: attempts}}
}

func TestDecideUpdate(t *testing.T) {
	found := func(digest string) Found { return Found{InForce: "A", Digest: digest, Enabled: true} }
	spread := func(digest string) Found { return Found{InForce: "A", Digest: digest, Enabled: true, Delay: time.Hour} }
	waitingForB := state.Update{Waiting: &bootstrap.Update{ConfigDigest: "B", Started: minute(0)}}
	for name, tc := range map[string]struct {
		update state.Update
		found  Found
		now    bootstrap.Time
		want   UpdateDecision
	}{
		"unchanged":                   {found: found("A"), want: Idle},
		"changed":                     {found: found("B"), want: Apply},
		"changed, but disabled":       {found: Found{InForce: "A", Digest: "B"}, want: Idle},
		"forced":                      {found: Found{InForce: "A", Digest: "A", Force: true}, want: Apply},
		"applied":                     {update: triedB(bootstrap.UpdateDone, 1), found: found("B"), want: Idle},
		"failed twice":                {update: triedB(bootstrap.UpdateFailed, 2), found: found("B"), want: Apply},
		"failed three times":          {update: triedB(bootstrap.UpdateFailed, 3), found: found("B"), want: Idle},
		"failed, and rolled back":     {update: triedB(bootstrap.UpdateFailed, 3), found: found("A"), want: Apply},
		"cut off":                     {update: triedB(bootstrap.UpdateRunning, 1), found: found("B"), want: Apply},
		"cut off three times":         {update: triedB(bootstrap.UpdateRunning, 3), found: found("B"), want: Idle},
		"cut off, and now disabled":   {update: triedB(bootstrap.UpdateRunning, 1), want: Idle},
		"a retry is not spread":       {update: triedB(bootstrap.UpdateFailed, 1), found: spread("B"), want: Apply},
		"spread, and first seen":      {found: spread("B"), want: Wait},
		"spread, and not yet over":    {update: waitingForB, found: spread("B"), now: minute(59), want: Wait},
		"spread, and over":            {update: waitingForB, found: spread("B"), now: minute(60), want: Apply},
		"spread, with a clock reset":  {update: waitingForB, found: spread("B"), now: minute(-600), want: Apply},
		"spread, and changed again":   {update: waitingForB, found: spread("C"), now: minute(60), want: Wait},
		"spread, and then taken back": {update: waitingForB, found: spread("A"), now: minute(60), want: Idle},
	} {
		if got := DecideUpdate(tc.update, tc.found, tc.now); got != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}

func TestAWaitGoesOnAfterAConfigThatDidNotLoad(t *testing.T) {
	found := Found{InForce: "A", Digest: "B", Enabled: true, Delay: time.Hour}
	update := Hold(state.Update{}, Wait, found, minute(0))
	update = Reject(update, bootstrap.Event{}, nil)
	update = Hold(update, Wait, found, minute(30))
	if got := DecideUpdate(update, found, minute(60)); got != Apply || update.Rejected != nil {
		t.Errorf("got %q with %+v, want Apply and no rejection", got, update)
	}
}

func TestOnlyAnUpdateThatSucceedsIsInForce(t *testing.T) {
	for reached, want := range map[bootstrap.State]string{
		bootstrap.Ready:   "C",
		bootstrap.Failed:  "B",
		bootstrap.Running: "B",
	} {
		record := BeginUpdate(state.Record{State: bootstrap.Ready, Applied: "B"}, Found{Digest: "C"}, noTime)
		record = Finish(record, Update, Outcome{State: reached, Config: "C"})
		if record.Applied != want || record.State != bootstrap.Ready {
			t.Errorf("after %s the node is %s with %s, want ready with %s", reached, record.State, record.Applied, want)
		}
	}
}

func TestNotAppliedShowsWhileOtherUpdatesComeAndGo(t *testing.T) {
	keys := []string{"join.kubeadm"}
	retried := Finish(state.Record{}, Fresh, Outcome{State: bootstrap.Ready, NotApplied: keys})
	running := BeginUpdate(retried, Found{Digest: "B"}, noTime)
	for name, update := range map[string]state.Update{
		"after the retry": retried.Update,
		"waiting":         Hold(retried.Update, Wait, Found{Digest: "B"}, noTime),
		"rejected":        Reject(retried.Update, bootstrap.Event{}, nil),
		"running":         running.Update,
		"failed":          Finish(running, Update, Outcome{State: bootstrap.Failed}).Update,
	} {
		if got := update.Shown().NotApplied; !slices.Equal(got, keys) {
			t.Errorf("%s: got %q, want %q", name, got, keys)
		}
	}
}
