package lifecycle

import (
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
)

// MayUndo reports whether the last update has not succeeded, and has kept what it replaced.
func MayUndo(update state.Update) bool { return update.RollsBack && !IsSettled(update.Last) }

// hasLeftovers reports whether the files may differ from the config in force in ways that no undo would mend.
func hasLeftovers(update state.Update) bool {
	return !IsSettled(update.Last) && (!update.RollsBack || update.OverLeftovers || update.Rollbacks > 0)
}

// NeedsRollback reports whether a tick that applies nothing undoes the last update.
// That update may be the very reason why no config can be loaded.
func NeedsRollback(update state.Update) bool {
	return MayUndo(update) && update.Last.State != bootstrap.UpdateRunning && update.Rollbacks < MaxUpdateAttempts
}

// RollbackIsDue reports whether that comes before anything else. A failure that says nothing of the config
// gets its further attempts first, so that a short outage does not rule a good config out.
// After a rollback that has failed, a new config comes first.
func RollbackIsDue(update state.Update) bool {
	if !NeedsRollback(update) || update.Rollbacks > 0 {
		return false
	}
	last := update.Last
	return last.Attempts >= MaxUpdateAttempts || last.Error == nil || !last.Error.Detail.Reason.IsTransient()
}

// IsRuledOut reports whether a config has been rolled back, or is going to be unless a further attempt succeeds.
func IsRuledOut(update state.Update, digest string) bool {
	return update.RollsBack && update.Last.State != bootstrap.UpdateDone && update.Attempted == digest
}

// BeginRollback returns the record of a rollback that is under way.
func BeginRollback(record state.Record) state.Record {
	last := *record.Update.Last
	last.State = bootstrap.UpdateRollingBack
	last.RollbackError = nil
	record.Update.Last = &last
	record.Update.Rejected = nil
	record.Update.Rollbacks++
	record.Busy = true
	return record
}

func finishRollback(record state.Record, outcome Outcome) state.Record {
	last := *record.Update.Last
	switch outcome.State {
	case bootstrap.Ready:
		last.State = bootstrap.UpdateRolledBack
		last.NotApplied = outcome.NotApplied
	case bootstrap.Failed:
		last.State = bootstrap.UpdateFailed
		last.RollbackError = outcome.Error
	default: // it was interrupted, and the next tick decides
	}
	record.Update.Last = &last
	return record
}
