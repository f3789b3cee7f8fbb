package driver

import (
	"context"
	"errors"
	"fmt"

	"github.com/nodeboot/nodeboot/agent/internal/lifecycle"
	"github.com/nodeboot/nodeboot/agent/internal/loader"
	"github.com/nodeboot/nodeboot/agent/internal/queue"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/agent/internal/steps"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// ending is the last stage of a job: it records the outcome, reports it, and only then waits for the disk.
type ending struct{ *job }

// finish returns the Status with which the job has ended.
func (j *job) finish(ctx context.Context, result engine.Result, err error) bootstrap.Status {
	j.deadline.clear()
	outcome := stateAfter(result, err, ctx.Err() != nil)
	if j.stopPublishing != nil {
		j.stopPublishing()
	} else if outcome == bootstrap.Running {
		j.sys.Log.Warn("interrupted before anything had begun")
		return bootstrap.Status{State: bootstrap.Running}
	}
	e := ending{j}
	status := e.conclude(ctx, outcome, err)
	e.cleanUp(outcome, status)
	if status.State != bootstrap.Rebooting || j.sys.Host.PretendsReboots() {
		return status
	}
	if err := j.sys.Host.Reboot(ctx); err != nil {
		return e.conclude(ctx, bootstrap.Failed, err)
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
func (e ending) conclude(ctx context.Context, reached bootstrap.State, cause error) bootstrap.Status {
	record := e.store.Record()
	if e.stopPublishing == nil { // the state could not be written, so it does not show this job
		record = e.record
	}
	outcome, unsaved := e.outcome(reached, cause)
	finished := lifecycle.Finish(record, e.decision, outcome)
	status := e.observer.Status(finished)
	if e.decision != lifecycle.Update {
		status.Error = outcome.Error
	} else if reached == bootstrap.Ready {
		status.ConfigDigest = outcome.Digest
	}
	if unsaved == nil {
		unsaved = e.commit(finished, status, e.decision != lifecycle.Update && !record.Complete)
	}
	if unsaved != nil && reached == bootstrap.Ready {
		// A node that cannot record its success would look interrupted for ever.
		_ = e.store.Append(state.Change{Record: &record})
		return e.conclude(ctx, bootstrap.Failed, unsaved)
	}
	e.announceOutcome(outcome, cause)
	e.report(ctx, reached == bootstrap.Ready && e.decision != lifecycle.Update, queue.FlushOptions{})
	return status
}

// outcome describes the end of the work. A successful update saves its config, which is the only error.
func (e ending) outcome(reached bootstrap.State, cause error) (lifecycle.Outcome, error) {
	outcome := lifecycle.Outcome{State: reached}
	if reached == bootstrap.Failed {
		outcome.Error = new(e.observer.Fail(e.deadline.explain(cause)))
	}
	if reached != bootstrap.Ready {
		return outcome, nil
	}
	outcome.Digest = e.snapshot.Digest()
	outcome.NotApplied = steps.NotApplied(e.env, e.store.Record().Settings)
	if e.decision != lifecycle.Update {
		return outcome, nil
	}
	// The reporters that the update has removed hear of its end too.
	e.use(e.change.inForce, e.snapshot)
	next := e.store.Record()
	next.Applied = e.configs.AddConfig(e.change.saved)
	outcome.Config = next.Applied
	return outcome, stateFailure(e.store.SaveConfigs(e.configs, next))
}

func (e ending) announceOutcome(outcome lifecycle.Outcome, cause error) {
	switch outcome.State {
	case bootstrap.Ready:
		e.warnOfNotApplied(outcome.NotApplied)
		spent := e.store.Spent()
		if e.decision == lifecycle.Update {
			e.observer.AnnounceSuccess("updated", "the changed config is applied", spent)
		} else {
			e.observer.AnnounceSuccess("ready", "ready in "+printable.Duration(spent), spent)
		}
	case bootstrap.Failed:
		e.observer.AnnounceFailure(*outcome.Error, e.decision != lifecycle.Update)
	case bootstrap.Running:
		e.observer.AnnounceInterruption()
	case bootstrap.Unconfigured:
		e.observer.Announce("unconfigured", cause.Error())
	case bootstrap.Warm:
		e.observer.Announce("warm", "this instance is bound for a warm pool; it joins when it is put in service")
	case bootstrap.Rebooting:
		message := "a reboot is due; the bootstrap goes on afterwards"
		if e.sys.Host.PretendsReboots() {
			message = "a reboot is due; under a root, the next run counts as the next boot"
		}
		e.observer.Announce("rebooting", message)
	}
}

// cleanUp comes after the report: it waits for background work and for the disk, and removes what is of no more use.
func (e ending) cleanUp(outcome bootstrap.State, status bootstrap.Status) {
	if e.execution == nil {
		return
	}
	e.execution.engine.Wait()
	e.execution.syncer.stop()
	files := e.execution.files
	goesOn := outcome != bootstrap.Ready && outcome != bootstrap.Failed
	if !goesOn {
		files.prune(false)
	}
	if !syncBeforeExit(e.session, goesOn) {
		return
	}
	if goesOn {
		files.promoteDownloads()
	}
	// Only now has every file of this config been written.
	updateFailed := status.Update != nil && status.Update.State != bootstrap.UpdateDone
	if outcome != bootstrap.Ready || status.State != bootstrap.Ready || updateFailed {
		return
	}
	configs := e.store.Configs()
	configs.Secrets = configs.Secrets.Overwritten(e.snapshot.Config)
	if err := e.store.SaveConfigs(configs, e.store.Record()); err != nil {
		e.sys.Log.Debug(fmt.Sprintf("cannot forget the files that hold no secret any more: %v", err))
	}
}
