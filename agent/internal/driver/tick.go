package driver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/lifecycle"
	"github.com/nodeboot/nodeboot/agent/internal/loader"
	"github.com/nodeboot/nodeboot/agent/internal/queue"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/lock"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

const (
	// tickRetryTimeout is short, since the next tick is the retry.
	tickRetryTimeout = 5 * time.Second
	// tickTimeout bounds each thing that a tick finds out before it acts.
	tickTimeout = 45 * time.Second
)

// The errors of Tick that have been logged already, or that need no words.
var (
	ErrUpdateFailed = errors.New("the update failed")
	ErrUnfinished   = errors.New("the work is not finished")
)

// Tick sends the queued reports, applies a changed config to a ready node, and tries a failed one again.
// One that has nothing to do writes and logs nothing.
func Tick(ctx context.Context, sys System, flags Flags) error {
	if hasNoState(sys) {
		return nil
	}
	unlock, lockErr := sys.Host.TryLock()
	if errors.Is(lockErr, lock.ErrLocked) {
		if flags.isAsked() {
			sys.Log.Warn("another nodeboot is running; try again when it has ended")
		}
		return ErrUnfinished
	}
	if errors.Is(lockErr, ErrNotRoot) {
		return lockErr
	}
	opening, cancel := context.WithTimeout(ctx, tickTimeout)
	defer cancel()
	s, err := openSession(opening, sys, flags, lockErr)
	defer s.close(ctx, unlock)
	if errors.Is(err, ErrUsage) {
		return err
	}
	if err != nil {
		logOnce(sys, err)
		return ErrUpdateFailed
	}
	t := &tick{session: s}
	err = t.run(ctx)
	t.powerOffIfDue(ctx)
	return err
}

func hasNoState(sys System) bool {
	names, err := sys.Disk.List(sys.Root.Path(layout.StateDir))
	return err == nil && len(names) == 0
}

// logOnce logs why a tick cannot work, unless the one before has. A nil error ends that.
func logOnce(sys System, cause error) {
	mark := sys.Root.Path(layout.TickMark)
	_, err := sys.Disk.Read(mark)
	logged := !errors.Is(err, fs.ErrNotExist)
	switch {
	case cause == nil && logged:
		_ = sys.Disk.Remove(mark) // at worst the next error is not logged
	case cause != nil && !logged:
		_ = sys.Disk.Write(mark, nil, 0o600) // at worst this one is logged again
		sys.Log.Error(fmt.Sprintf("cannot look for an update: %v", cause))
	}
}

// tick is one call of nodeboot update.
type tick struct {
	session *session
	inForce *loader.Snapshot
	// hasNews is set once there is a new Status to report.
	hasNews bool
}

func (t *tick) run(ctx context.Context) error {
	s := t.session
	decision := s.decide(t.request(ctx))
	if lifecycle.IsRun(decision) {
		j := newJob(s, decision)
		j.record.ByTick = true
		status, _ := j.drive(ctx) // only a retry by hand has errors
		return errorFor(status.State == bootstrap.Ready, status.State == bootstrap.Failed)
	}
	if decision == lifecycle.FinishTeardown {
		status, _ := newTeardown(s, decision, cloud.Notice{}).drive(ctx) // only a retry has errors
		return errorFor(status.State == bootstrap.Terminated, false)
	}
	unusable := t.restore(ctx)
	isRefused := bootstrap.HasReason(unusable, bootstrap.Untrusted)
	if !isRefused {
		logOnce(s.sys, unusable)
	}
	s.reconcile()
	t.reportToNewReporters()

	ready := decision == lifecycle.Update
	var err error
	switch {
	case ready && isRefused:
		err = t.reject(nil, unusable)
	case ready && unusable != nil:
		err = ErrUpdateFailed
	case ready:
		var hasReported bool
		if hasReported, err = t.update(ctx); hasReported {
			return err
		}
	case s.flags.isAsked():
		s.sys.Log.Warn("only a node that is ready takes an update; see nodeboot status")
	}
	_, systemdIsBehind := s.unitMark()
	mayMoveOn := ready || s.journal.Record().State == bootstrap.Terminated // in Auto Scaling's lifecycle
	s.report(ctx, ready && systemdIsBehind, queue.FlushOptions{Quiet: !t.hasNews, Reoffer: mayMoveOn, Repeat: true})
	syncBeforeExit(s, false)
	return err
}

// update applies a changed config, or rolls the last one back. Either is a job, which reports for itself.
func (t *tick) update(ctx context.Context) (hasReported bool, err error) {
	if t.rollbackIsDue() && !t.session.flags.Force {
		return true, t.rollBack(ctx)
	}
	next, err := t.lookForChange(ctx)
	switch {
	case next != nil:
		return true, t.apply(ctx, *next)
	case ctx.Err() == nil && lifecycle.NeedsRollback(t.session.journal.Record().Update):
		return true, t.rollBack(ctx)
	}
	return false, err
}

// restore finds the config in force and its reporters. It returns only an error that no update could fix.
func (t *tick) restore(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, tickTimeout)
	defer cancel()
	t.inForce, err = t.session.restore(ctx, nil)
	t.session.use(t.inForce)
	if err == nil {
		t.removeStaleMetrics()
	}
	if err == nil || bootstrap.HasReason(err, bootstrap.StateUnusable) || bootstrap.HasReason(err, bootstrap.Untrusted) {
		return err
	}
	t.session.sys.Log.Debug(fmt.Sprintf("the saved config: %v", err))
	return nil
}

// removeStaleMetrics removes the files of the reporters that the config in force does not have.
func (t *tick) removeStaleMetrics() {
	sys := t.session.sys
	if err := RemoveMetricsFiles(sys, metricsPathsOf(t.inForce.Config)); err != nil {
		sys.Log.Debug(fmt.Sprintf("cannot remove the metrics of an earlier config: %v", err))
	}
}

// reportToNewReporters queues the Status again once a tag has turned up, since a reporter was off without it.
func (t *tick) reportToNewReporters() {
	s := t.session
	record := s.journal.Record()
	hasResult := lifecycle.IsReadyOrFailed(record.State) || record.State == bootstrap.Warm
	isSettled := hasResult && record.Boot == s.boot && !record.Busy
	if !isSettled || maps.Equal(s.loader.Tags(), record.Tags) {
		return
	}
	// A receiver that takes one signal has had none either. A node that has been ready never signals a failure.
	maySignal := record.State == bootstrap.Ready || !record.EverReady
	_ = s.commit(record, s.observer.Restamp(s.lastStatus(), record), maySignal) // it is logged
	t.hasNews = true
}

func errorFor(succeeded, failed bool) error {
	switch {
	case succeeded:
		return nil
	case failed:
		return ErrUpdateFailed
	}
	return ErrUnfinished
}

func (t *tick) request(ctx context.Context) lifecycle.Request {
	record := t.session.journal.Record()
	if lifecycle.WillRetry(record, t.session.boot) && t.isTimeToRetry(ctx) {
		return lifecycle.TickToRetry
	}
	if record.State != bootstrap.Warm {
		return lifecycle.Tick
	}
	// An instance that a warm pool has kept running or hibernated has not booted again.
	ctx, cancel := context.WithTimeout(ctx, tickTimeout)
	defer cancel()
	if target, _ := t.session.sys.Metadata.LifecycleTarget(ctx); target == "InService" { // else the next tick asks again
		return lifecycle.TickInService
	}
	return lifecycle.Tick
}

func (t *tick) apply(ctx context.Context, next change) error {
	status, _ := newUpdate(t.session, next).drive(ctx) // only a retry has errors
	if t.rollbackIsDue() && ctx.Err() == nil {
		return t.rollBack(ctx)
	}
	if status.Update == nil {
		return ErrUnfinished
	}
	return errorFor(status.Update.State == bootstrap.UpdateDone, status.Update.State == bootstrap.UpdateFailed)
}

func (t *tick) rollbackIsDue() bool {
	return lifecycle.RollbackIsDue(t.session.journal.Record().Update)
}

// rollBack returns ErrUpdateFailed even if all goes well, since the update has failed.
func (t *tick) rollBack(ctx context.Context) error {
	j := newRollback(t.session, t.inForce)
	keepFailedLog(j)
	_, _ = j.drive(ctx) // only a retry has errors
	return errorFor(false, !lifecycle.WasCutOff(t.session.journal.Record().Update))
}
