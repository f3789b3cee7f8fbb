package driver

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/internal/lifecycle"
	"github.com/nodeboot/nodeboot/agent/internal/loader"
	"github.com/nodeboot/nodeboot/agent/internal/queue"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/agent/internal/steps"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// finish records the outcome and reports it. Only then does it wait for the disk, and reboot if that is due.
func (j *job) finish(ctx context.Context, result engine.Result, err error) bootstrap.Status {
	s := j.session
	j.deadline.clear()
	reached := stateAfter(result, err, ctx.Err() != nil)
	if reached == bootstrap.Ready && lifecycle.IsTeardown(j.decision) {
		reached = bootstrap.Terminated
	}
	record := j.record // which the journal lacks if it could not be written
	switch {
	case j.hasBegun():
		j.stopPublishing()
		record = s.journal.Record()
	case reached == bootstrap.Running:
		s.sys.Log.Warn("interrupted before anything had begun")
		return bootstrap.Status{State: bootstrap.Running}
	}
	status := j.conclude(ctx, record, reached, err)
	if j.execution != nil {
		j.execution.cleanUp(reached, status)
	}
	// A machine that is shutting down already would refuse the reboot. If it is not, the next run asks again.
	if status.State != bootstrap.Rebooting || s.sys.Host.PretendsReboots() || ctx.Err() != nil {
		return status
	}
	if err := s.sys.Host.Reboot(ctx); err != nil && ctx.Err() == nil {
		return j.conclude(ctx, s.journal.Record(), bootstrap.Failed, err)
	}
	return status
}

// stateAfter says what the end of the work means. Work that was interrupted is still Running.
func stateAfter(result engine.Result, err error, interrupted bool) bootstrap.State {
	switch {
	case err != nil && interrupted:
		return bootstrap.Running
	case errors.Is(err, loader.ErrUnconfigured):
		return bootstrap.Unconfigured
	case err != nil:
		return bootstrap.Failed
	case result == engine.Reboot:
		return bootstrap.Rebooting
	case result == engine.Paused:
		return bootstrap.Warm
	}
	return bootstrap.Ready
}

// conclude records an outcome, announces it and reports it.
func (j *job) conclude(
	ctx context.Context, record state.Record, reached bootstrap.State, cause error,
) bootstrap.Status {
	s := j.session
	isUpdate := j.decision == lifecycle.Update
	outcome, unsaved := j.outcome(record, reached, cause)
	finished := lifecycle.Finish(record, j.decision, outcome)
	status := s.observer.Status(finished)
	if finished.State == bootstrap.Failed {
		status.Error = outcome.Error
	}
	if reached == bootstrap.Ready {
		status.ConfigDigest = outcome.Digest
	}
	if unsaved == nil {
		unsaved = s.commit(finished, status, lifecycle.IsFirstOutcome(record, j.decision, reached))
	}
	if unsaved != nil && reached == bootstrap.Ready {
		// A node that cannot record its success would look interrupted for ever.
		return j.conclude(ctx, record, bootstrap.Failed, unsaved)
	}
	if isUpdate && reached == bootstrap.Ready {
		setWatching(ctx, j)
	}
	announce(j, outcome, cause)
	if status.WillRetry() {
		s.announcer.Retry(status.RetryAt)
	} else if status.State == bootstrap.Failed && finished.Recovery.Policy != (state.RecoveryPolicy{}) {
		s.sys.Log.Warn("that was the last try, since recovery.for is over; to start over: nodeboot run --retry")
	}
	s.report(ctx, reached == bootstrap.Ready && !isUpdate, queue.FlushOptions{})
	return status
}

// outcome describes the end of the work. A successful update saves its config, which is the only error.
func (j *job) outcome(record state.Record, reached bootstrap.State, cause error) (lifecycle.Outcome, error) {
	s := j.session
	outcome := lifecycle.Outcome{State: reached, At: bootstrap.Now()}
	if reached == bootstrap.Failed {
		outcome.Error = new(s.observer.Fail(j.deadline.explain(cause)))
		outcome.Recovery = recoveryPolicy(j)
	}
	if j.execution != nil {
		outcome.Digest = j.env.Digest()
	}
	if reached != bootstrap.Ready {
		return outcome, nil
	}
	outcome.NotApplied = j.notApplied(record)
	if j.decision != lifecycle.Update || j.isRollback() {
		return outcome, nil
	}
	s.use(j.env.Snapshot, j.change.inForce)
	outcome.Config = j.configs.AddConfig(*j.change.saved)
	record.Applied = outcome.Config
	return outcome, state.Failure(s.store.SaveConfigs(j.configs, record))
}

// notApplied leaves out the steps that a failed update has left unfinished, since its own state tells of those.
func (j *job) notApplied(record state.Record) []string {
	keys := steps.NotApplied(j.env, record.Settings)
	if lifecycle.IsSettled(record.Update.Last) || j.decision == lifecycle.Update {
		keys = append(keys, j.steps.Lacking(j.session.journal.Steps())...)
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func announce(j *job, outcome lifecycle.Outcome, cause error) {
	s := j.session
	switch outcome.State {
	case bootstrap.Ready:
		announceSuccess(j, outcome.NotApplied)
	case bootstrap.Failed:
		s.announcer.Failure(*outcome.Error, lifecycle.IsRun(j.decision))
	case bootstrap.Terminated:
		s.announcer.Success("terminated", "torn down; the machine may end", s.journal.Spent())
	case bootstrap.Running, bootstrap.Terminating:
		s.announcer.Interruption()
	case bootstrap.Unconfigured:
		s.announcer.Event("unconfigured", cause.Error())
	case bootstrap.Warm:
		s.announcer.Event("warm", "this instance is bound for a warm pool; it joins when it is put in service")
	case bootstrap.Rebooting:
		message := "a reboot is due; the bootstrap goes on afterwards"
		if s.sys.Host.PretendsReboots() {
			message = "a reboot is due; under a root, the next run counts as the next boot"
		}
		s.announcer.Event("rebooting", message)
	}
}

func announceSuccess(j *job, notApplied []string) {
	s := j.session
	keys := strings.Join(notApplied, ", ")
	switch {
	case keys != "" && j.decision == lifecycle.Fresh:
		s.sys.Log.Warn("not applied: " + keys + "; this needs a new instance")
	case keys != "":
		s.sys.Log.Warn("not applied: " + keys + "; this needs nodeboot run --retry, or a new instance")
	}
	spent := s.journal.Spent()
	switch {
	case j.isRollback():
		s.announcer.Success("rolled-back", "the update is rolled back, and is not tried again", spent)
	case j.decision == lifecycle.Update:
		s.announcer.Success("updated", "the changed config is applied", spent)
	default:
		s.announcer.Success("ready", "ready in "+printable.Duration(spent), spent)
	}
}
