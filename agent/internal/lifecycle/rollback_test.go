package lifecycle

import (
	"testing"

	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
)

func failedWith(record state.Record, reason bootstrap.Reason) state.Record {
	event := &bootstrap.Event{Detail: bootstrap.Detail{Reason: reason}}
	return Finish(record, Update, Outcome{State: bootstrap.Failed, Error: event})
}

func TestWhenAnUpdateIsRolledBack(t *testing.T) {
	found := Found{InForce: "old", Digest: "new", Enabled: true, RollsBack: true}
	begin := func(record state.Record) state.Record { return BeginUpdate(record, found, noon) }
	outage := func(record state.Record) state.Record { return failedWith(begin(record), bootstrap.DownloadFailed) }
	fails := func(record state.Record) state.Record {
		return failedWith(BeginRollback(record), bootstrap.CheckFailed)
	}
	running := begin(state.Record{})
	failed := failedWith(running, bootstrap.CheckFailed)
	unprotected := failedWith(BeginUpdate(state.Record{}, Found{Digest: "new"}, noon), bootstrap.CheckFailed)
	succeeds := Outcome{State: bootstrap.Ready}
	for name, tc := range map[string]struct {
		record            state.Record
		atOnce, otherwise bool
		next              UpdateDecision
	}{
		"it has succeeded":            {Finish(running, Update, succeeds), false, false, Idle},
		"it has failed":               {failed, true, true, Apply},
		"without rollback":            {unprotected, false, false, Apply},
		"it was cut off":              {running, false, false, Apply},
		"one outage":                  {outage(state.Record{}), false, true, Apply},
		"three outages":               {outage(outage(outage(state.Record{}))), true, true, Idle},
		"a retry has come between":    {Load(failed, "id"), false, false, Apply},
		"it is rolled back":           {Finish(BeginRollback(failed), Update, succeeds), false, false, Idle},
		"the rollback was cut off":    {BeginRollback(failed), false, true, Idle},
		"the rollback has failed":     {fails(failed), false, true, Idle},
		"three rollbacks have failed": {fails(fails(fails(failed))), false, false, Idle},
	} {
		update := tc.record.Update
		atOnce, otherwise, next := RollbackIsDue(update), NeedsRollback(update), DecideUpdate(update, found, noon)
		if atOnce != tc.atOnce || otherwise != tc.otherwise || next != tc.next {
			t.Errorf("%s: got at once %t, otherwise %t and %s, want %t, %t and %s",
				name, atOnce, otherwise, next, tc.atOnce, tc.otherwise, tc.next)
		}
	}
}
