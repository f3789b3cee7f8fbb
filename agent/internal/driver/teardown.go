package driver

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/lifecycle"
	"github.com/nodeboot/nodeboot/agent/internal/queue"
	"github.com/nodeboot/nodeboot/agent/internal/status"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
)

const (
	// reportTime is kept back from the time that is left, to end the last script and to report.
	reportTime = 5 * time.Second
	// leastTeardownTime is what the scripts get however late a notice is, or however wrong the clock.
	leastTeardownTime = 10 * time.Second
)

// Teardown runs preterminate, once in a boot, and reports the node as terminated. It stops whatever else is at work.
func Teardown(ctx context.Context, sys System, notice cloud.Notice) (bootstrap.Status, error) {
	if sys.Host.InsideRun() {
		return bootstrap.Status{}, Usage(errors.New("a step cannot call nodeboot teardown, which would stop it"))
	}
	if hasNoState(sys) {
		return bootstrap.Status{}, status.ErrNoStatus
	}
	unlock, lockErr := sys.Host.Seize(ctx)
	if errors.Is(lockErr, ErrNotRoot) || ctx.Err() != nil {
		unlock()
		return bootstrap.Status{}, errors.Join(lockErr, context.Cause(ctx))
	}
	s, err := openSession(ctx, sys, Flags{}, lockErr)
	defer s.close(ctx, unlock)
	if err != nil {
		return s.lastStatus(), unchanged(err)
	}
	decision := s.decide(lifecycle.Teardown)
	if lifecycle.IsTeardown(decision) {
		return newTeardown(s, decision, notice).drive(ctx)
	}
	if !s.journal.Record().State.IsTornDown() {
		return s.lastStatus(), status.ErrNoStatus
	}
	// A second notice may have a hook waiting.
	return s.replay(ctx, queue.FlushOptions{Reoffer: true}), nil
}

// newTeardown prepares a teardown, or the rest of one. It writes nothing.
func newTeardown(s *session, decision lifecycle.Decision, notice cloud.Notice) *job {
	j := newJob(s, decision)
	record := j.before
	record.Update = j.record.Update
	record.EarlierBoot = j.record.EarlierBoot
	j.record = lifecycle.BeginTeardown(record, bootstrap.Termination{
		Reason:   notice.Reason,
		Started:  bootstrap.Now(),
		Deadline: bootstrap.Time{Time: notice.Deadline},
		Failure:  s.lastStatus().Failure(),
	}, s.boot)
	if end := j.record.Termination.Deadline; !end.IsZero() {
		j.deadline.latest = time.Now().Add(max(time.Until(end.Time)-reportTime, leastTeardownTime))
	}
	return j
}

// setWatching has the watcher run exactly where the config in force needs it.
func setWatching(ctx context.Context, j *job) {
	wanted := j.env.Config.NeedsTeardown()
	mayBeRunning := j.before.Boot == j.session.boot
	hasLoaded := j.execution != nil // else the config may lack the very part that wants it
	if !wanted && (!mayBeRunning || !hasLoaded) {
		return
	}
	err := j.session.sys.Host.SetWatching(ctx, wanted)
	if err != nil && wanted {
		j.session.sys.Log.Warn(fmt.Sprintf("no teardown will come by itself, unless you start nodeboot watch: %v", err))
	}
}
