package lifecycle

import (
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
)

// IsTeardown reports whether a decision runs preterminate.
func IsTeardown(decision Decision) bool { return decision == TearDown || decision == FinishTeardown }

func decideTeardown(record state.Record) Decision {
	if record.State == "" || record.State == bootstrap.Unconfigured {
		return Report
	}
	return TearDown
}

// decideAfterTeardown is for the rest of that boot. Only a person brings the node back.
func decideAfterTeardown(record state.Record, request Request) Decision {
	switch {
	case request == Retry:
		return Fresh
	case request == Run:
		return Replay
	case record.State == bootstrap.Terminating:
		return FinishTeardown
	}
	return Report
}

// BeginTeardown returns the record of a teardown that is under way. Of cause, only a new one takes the reason,
// the times and the failure.
func BeginTeardown(record state.Record, cause bootstrap.Termination, boot string) state.Record {
	earlier := record.Termination
	switch {
	case earlier != nil && record.Boot == boot:
		cause = *earlier
	case earlier != nil:
		cause.Was = earlier.Was
	default:
		cause.Was = record.State
	}
	if record.Boot != boot {
		record.RebootDue = false
	}
	record.Termination = &cause
	record.State = bootstrap.Terminating
	record.Recovery = state.Recovery{Policy: record.Recovery.Policy}
	record.Boot = boot
	record.Busy = true
	record.ByTick = false
	return record
}

// finishTeardown ends in Terminated whatever has failed: the machine goes either way.
func finishTeardown(record state.Record, outcome Outcome) state.Record {
	if outcome.State == bootstrap.Running {
		return record
	}
	ended := *record.Termination
	ended.Error = outcome.Error
	record.Termination = &ended
	record.State = bootstrap.Terminated
	return record
}
