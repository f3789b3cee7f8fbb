package lifecycle

import (
	"cmp"
	"slices"
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
)

// MaxUpdateAttempts is one attempt at a config, and the next two ticks.
const MaxUpdateAttempts = bootstrap.MaxUpdateAttempts

// Found is what a tick has found out about the present config.
type Found struct {
	// InForce is the digest of the config in force, and Digest that of the present one.
	InForce, Digest string
	// Documents are those of the present one.
	Documents []bootstrap.Document
	// Enabled is false if the present one turns updates off.
	Enabled bool
	// RollsBack is set if an update to the present one is undone should it fail.
	RollsBack bool
	// Delay is this instance's share of update.spread.
	Delay time.Duration
	// Force is --force.
	Force bool
}

// UpdateDecision is what a tick does about the present config.
type UpdateDecision string

// The decisions on an update.
const (
	Idle  UpdateDecision = "idle"
	Wait  UpdateDecision = "wait"
	Apply UpdateDecision = "apply"
)

// DecideUpdate says what a tick does about a config that has loaded.
func DecideUpdate(update state.Update, found Found, now bootstrap.Time) UpdateDecision {
	changed := isChange(update, found)
	switch {
	case found.Force:
		return Apply
	case found.Enabled && changed && hasWaited(update, found, now):
		return Apply
	case found.Enabled && !changed && mayRetry(update):
		return Apply
	case found.Enabled && changed:
		return Wait
	}
	return Idle
}

func isChange(update state.Update, found Found) bool {
	return found.Digest != cmp.Or(update.Attempted, found.InForce)
}

func hasWaited(update state.Update, found Found, now bootstrap.Time) bool {
	waiting := update.Waiting
	if waiting == nil || waiting.ConfigDigest != found.Digest {
		return found.Delay == 0
	}
	return now.Sub(waiting.Started.Time).Abs() >= found.Delay // the clock may have been set back
}

func mayRetry(update state.Update) bool {
	return !IsSettled(update.Last) && update.Rollbacks == 0 && update.Last.Attempts < MaxUpdateAttempts
}

// IsSettled reports whether the last update, if there was one, has left the node with the config in force.
func IsSettled(last *bootstrap.Update) bool {
	return last == nil || last.State == bootstrap.UpdateDone || last.State == bootstrap.UpdateRolledBack
}

// IsReturn reports whether a config is in force, or has been. An update to it does not wait for update.spread.
func IsReturn(record state.Record, inForce, digest string) bool {
	return digest == inForce || slices.Contains(record.Earlier, digest)
}

// WasCutOff reports whether the last update never ended. Unless it is applied again now, it has failed.
func WasCutOff(update state.Update) bool {
	last := update.Last
	return last != nil && (last.State == bootstrap.UpdateRunning || last.State == bootstrap.UpdateRollingBack)
}

// Hold returns the updates after Idle or Wait.
func Hold(update state.Update, decision UpdateDecision, found Found, now bootstrap.Time) state.Update {
	update.Rejected = nil
	switch {
	case decision != Wait:
		update.Waiting = nil
	case update.Waiting == nil || update.Waiting.ConfigDigest != found.Digest:
		update.Waiting = &bootstrap.Update{State: bootstrap.UpdateWaiting, Started: now, ConfigDigest: found.Digest}
	}
	update.Waiting = withDocuments(update.Waiting, found)
	if update.Last != nil && update.Last.State != bootstrap.UpdateDone { // one that is done names those that it applied
		update.Last = withDocuments(update.Last, found)
	}
	return update
}

// withDocuments follows documents whose text has changed, while the config that they come to has not.
func withDocuments(update *bootstrap.Update, found Found) *bootstrap.Update {
	if update == nil || update.ConfigDigest != found.Digest || slices.Equal(update.Documents, found.Documents) {
		return update
	}
	changed := *update
	changed.Documents = found.Documents
	return &changed
}

// Reject returns the updates after a config that did not load. A wait for update.spread goes on.
func Reject(update state.Update, cause bootstrap.Event, read []bootstrap.Document) state.Update {
	update.Rejected = &bootstrap.Update{
		State:     bootstrap.UpdateFailed,
		Started:   cause.Datetime,
		Documents: read,
		Error:     &cause,
	}
	return update
}

// IsNewRejection reports whether a config that did not load is news. Only findings count by their text,
// since that of a network error changes with each try.
func IsNewRejection(update state.Update, cause bootstrap.Event) bool {
	if update.Rejected == nil || update.Rejected.Error == nil {
		return true
	}
	known := update.Rejected.Error
	if known.Detail.Reason != cause.Detail.Reason {
		return true
	}
	isFinding := cause.Detail.Reason == bootstrap.ConfigInvalid || cause.Detail.Reason == bootstrap.Untrusted
	return isFinding && known.Message != cause.Message
}

// BeginUpdate returns the record of an update that is under way. The config in force stays so until it succeeds.
func BeginUpdate(record state.Record, found Found, now bootstrap.Time) state.Record {
	attempt := bootstrap.Update{State: bootstrap.UpdateRunning, Started: now, ConfigDigest: found.Digest, Attempts: 1}
	attempt.Documents = found.Documents
	if last := record.Update.Last; last != nil {
		attempt.NotApplied = last.NotApplied
		if !found.Force && !isChange(record.Update, found) {
			attempt.Attempts += last.Attempts
		}
	}
	record.Update = state.Update{
		Attempted:     found.Digest,
		Last:          &attempt,
		RollsBack:     found.RollsBack,
		OverLeftovers: hasLeftovers(record.Update),
	}
	record.Earlier = withEarlier(record.Earlier, found.InForce)
	record.Busy = true
	return record
}

func withEarlier(earlier []string, digest string) []string {
	const kept = 8
	earlier = slices.DeleteFunc(slices.Clone(earlier), func(other string) bool { return other == digest })
	return append(earlier[max(0, len(earlier)-kept+1):], digest)
}

// finishUpdate leaves the node ready, whatever became of the update.
func finishUpdate(record state.Record, outcome Outcome) state.Record {
	attempt := *record.Update.Last
	if attempt.State == bootstrap.UpdateRollingBack {
		return finishRollback(record, outcome)
	}
	switch outcome.State {
	case bootstrap.Ready:
		attempt.State = bootstrap.UpdateDone
		attempt.NotApplied = outcome.NotApplied
		record.Applied = outcome.Config
		record.Generation++
	case bootstrap.Failed:
		attempt.State = bootstrap.UpdateFailed
		attempt.Error = outcome.Error
	default: // it was interrupted, and the next tick decides
	}
	record.Update.Last = &attempt
	return record
}
