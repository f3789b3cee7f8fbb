package lifecycle

import (
	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
)

// Begin returns the record of a run that is under way. decision is Fresh, Resume, LaterBoot or Reboot.
func Begin(record state.Record, decision Decision, boot string, now bootstrap.Time) state.Record {
	if record.Boot != boot && !record.RebootDue {
		record.Recovery.Since = bootstrap.Time{}
	}
	if record.Boot != boot {
		record.RebootDue = false
	}
	if StartsOver(decision) {
		record.Started = now
	}
	record.Recovery.RetryAt = bootstrap.Time{}
	record.Recovery.PowerOffDue = false
	if decision == Fresh && record.Loaded {
		record.LastValid = record.Config
		record.Loaded = false
	}
	record.State = bootstrap.Running
	record.Termination = nil
	record.Finished = bootstrap.Time{}
	record.Boot = boot
	record.Busy = true
	record.ByTick = false
	return record
}

// StartsOver reports whether a decision comes with a new timeout and a new cap on starts.
func StartsOver(decision Decision) bool {
	return decision != Resume && decision != Reboot && decision != FinishTeardown
}

// JustLoaded reports whether a run loads its config, or resumes one that did on this boot.
// record is the one after Begin.
func JustLoaded(record state.Record, decision Decision) bool {
	return decision == Fresh || decision == Resume && record.LoadedOn == record.Boot
}

// BeginSteps returns the records of the steps as a run or an update finds them. record is the one before Begin.
func BeginSteps(steps state.Steps, record state.Record, decision Decision, boot string) state.Steps {
	next := make(state.Steps, len(steps))
	for key, step := range steps {
		step.Trace = actions.Trace{}
		if step.Unsynced && step.Boot != boot {
			step.Done = false
			step.Warned = false
			step.Reason = ""
			step.Message = ""
			step.Outputs = nil
			step.Unsynced = false
			step.Redo = true
			// If the sync always ran out of time, a step that asks for a reboot would otherwise do so for ever.
			if !record.RebootDue {
				step.Starts = 0
			}
		}
		if StartsOver(decision) && !step.Done {
			step.Starts = 0
		}
		next[key] = step
	}
	return next
}

// Load returns the record once a fresh start has saved a valid config under an id.
func Load(record state.Record, configID string) state.Record {
	record.Config = configID
	record.Applied = ""
	record.LastValid = ""
	record.Generation++
	record.Update.RollsBack = false // the files are now this config's
	record.Loaded = true
	record.LoadedOn = record.Boot
	record.LoadedAt = record.Started
	record.Complete = false
	// A fresh start runs no postupdate script, so an update that has not succeeded is still due.
	record.Update.Waiting = nil
	record.Update.Rejected = nil
	if last := record.Update.Last; IsSettled(last) {
		record.Update = state.Update{}
	}
	return record
}

// AskReboot returns the record once a step has asked for a reboot.
func AskReboot(record state.Record, pretend bool) state.Record {
	if pretend && !record.RebootDue {
		record.Pretended++
	}
	record.RebootDue = true
	return record
}

// Outcome is how a run or an update ended.
type Outcome struct {
	// State is Ready for success, and Running for work that was interrupted.
	State bootstrap.State
	At    bootstrap.Time
	// Error is set exactly when State is Failed.
	Error *bootstrap.Event
	// Recovery is that of the config that has failed, as far as it could be read.
	Recovery state.RecoveryPolicy
	// Config identifies the config that is in force after an update. Digest is set whenever a config has loaded.
	Config, Digest string
	// NotApplied names the keys of that config that the node does not have.
	NotApplied []string
}

// Finish returns the record after a run or an update.
func Finish(record state.Record, decision Decision, outcome Outcome) state.Record {
	record.Busy = false
	if decision == Update {
		return finishUpdate(record, outcome)
	}
	if IsTeardown(decision) {
		return finishTeardown(record, outcome)
	}
	record.State = outcome.State
	if IsReadyOrFailed(outcome.State) {
		record.Finished = outcome.At
	}
	switch outcome.State {
	case bootstrap.Failed:
		record.Recovery = afterFailure(record, outcome)
	case bootstrap.Ready, bootstrap.Warm, bootstrap.Unconfigured:
		record.Recovery = state.Recovery{}
	default: // the try goes on
	}
	if outcome.State != bootstrap.Ready {
		return record
	}
	record.Complete = true
	record.EverReady = true
	record.Update.Last = withNotApplied(record, outcome)
	return record
}

// IsFirstOutcome reports whether receivers that take one signal for each instance may hear of an outcome.
// record is the one before Finish. A node that has been ready never signals a failure, which could end the machine.
func IsFirstOutcome(record state.Record, decision Decision, reached bootstrap.State) bool {
	succeedsAfterRetry := !record.Complete && reached == bootstrap.Ready
	return decision != Update && (!record.EverReady || succeedsAfterRetry)
}

// withNotApplied returns the last update after a run. The keys that a retry could not apply show there too.
func withNotApplied(record state.Record, outcome Outcome) *bootstrap.Update {
	update := bootstrap.Update{State: bootstrap.UpdateDone, Started: record.Started, ConfigDigest: outcome.Digest}
	switch last := record.Update.Last; {
	case len(outcome.NotApplied) == 0 && (last == nil || last.Attempts == 0): // one without attempts only held keys
		return nil
	case last != nil:
		update = *last
	}
	update.NotApplied = outcome.NotApplied
	return &update
}
