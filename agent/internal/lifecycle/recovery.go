package lifecycle

import (
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
)

// afterFailure plans the next try. The last one begins when the policy's time is over,
// so that its failure is what sends the final signals.
func afterFailure(record state.Record, outcome Outcome) state.Recovery {
	policy := outcome.Recovery
	if policy == (state.RecoveryPolicy{}) && !record.Loaded {
		policy = record.Recovery.Policy // the config that did not load may well have had it
	}
	if policy == (state.RecoveryPolicy{}) {
		return state.Recovery{}
	}
	since := record.Recovery.Since
	if since.IsZero() || since.After(outcome.At.Time) { // the clock may have been set back
		since = outcome.At
	}
	left := policy.For - outcome.At.Sub(since.Time)
	if left <= 0 {
		return state.Recovery{Policy: policy, PowerOffDue: policy.PowerOff && !record.EverReady}
	}
	retryAt := bootstrap.Time{Time: outcome.At.Add(min(policy.Every, left))}
	return state.Recovery{Policy: policy, Since: since, RetryAt: retryAt, Digest: outcome.Digest}
}

// WillRetry reports whether the timer is to try a node again on a boot.
func WillRetry(record state.Record, boot string) bool {
	return record.State == bootstrap.Failed && record.Boot == boot && !record.Recovery.RetryAt.IsZero()
}

// RetryIsDue reports whether the pause after a failure is over.
func RetryIsDue(recovery state.Recovery, now time.Time) bool {
	left := recovery.RetryAt.Sub(now)
	return left <= 0 || left > recovery.Policy.Every // the clock was set back
}

// RetryLoadsConfig reports whether the timer's next try takes the present config.
// A node that has been ready takes none on its own.
func RetryLoadsConfig(record state.Record) bool { return !record.EverReady || !record.Loaded }

// decideAfterFailure is for a tick on the boot of the failure.
func decideAfterFailure(record state.Record, request Request) Decision {
	switch {
	case record.Recovery.PowerOffDue && !record.EverReady:
		return PowerOff
	case request != TickToRetry || record.Recovery.RetryAt.IsZero():
		return Report
	case RetryLoadsConfig(record):
		return Fresh
	case record.RebootDue:
		return Reboot
	}
	return LaterBoot
}
