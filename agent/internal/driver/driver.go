// Package driver carries out what package lifecycle decides. A run, an update, a rollback,
// a teardown and a dry run all take one way: lock, decide, load, plan, check the flags,
// begin, execute, finish, report. A dry run stops before "begin".
package driver

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/lifecycle"
	"github.com/nodeboot/nodeboot/agent/internal/queue"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/lock"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// Flags are those of the command line.
type Flags struct {
	// Sources, if there are any, replace those that the node remembers.
	Sources state.Sources
	Retry   bool
	From    string
	Force   bool
}

// isAsked reports whether a person, and not the timer, has asked for an update.
func (f Flags) isAsked() bool { return f.Force || len(f.Sources) > 0 }

// ErrUsage is wrapped by errors in the flags.
var ErrUsage = errors.New("wrong usage")

type usageError struct{ error }

func (usageError) Is(target error) bool { return target == ErrUsage }

// Usage marks an error as one in the flags.
func Usage(err error) error { return usageError{err} }

const lockPoll = 25 * time.Millisecond

// Run bootstraps the machine, or goes on where an earlier run stopped.
// A failed bootstrap is a Status and no error. With an error, nothing has changed.
func Run(ctx context.Context, sys System, flags Flags) (bootstrap.Status, error) {
	unlock, lockErr := waitForLock(ctx, sys)
	if errors.Is(lockErr, ErrUsage) || errors.Is(lockErr, ErrNotRoot) || lockErr != nil && ctx.Err() != nil {
		return bootstrap.Status{State: bootstrap.Running}, lockErr
	}
	s, err := openSession(ctx, sys, flags, lockErr)
	defer s.close(ctx, unlock)
	if err != nil {
		return failToOpen(ctx, s, err)
	}
	decision := s.decide(s.runRequest())
	if decision == lifecycle.Replay {
		return s.replay(ctx, queue.FlushOptions{}), nil
	}
	return newJob(s, decision).drive(ctx)
}

// drive is the whole way of a job. With an error, nothing has changed.
func (j *job) drive(ctx context.Context) (bootstrap.Status, error) {
	work, stop := j.deadline.start(retry.WithGrace(ctx, j.graceEnds()))
	defer stop()

	err := j.enterConfigPhase(work)
	if err == nil {
		err = j.load(work)
	}
	if err == nil {
		err = j.plan(work)
	}
	if err == nil {
		err = j.begin(work)
	}
	if err != nil && j.leavesNodeAlone(err) {
		return j.session.lastStatus(), unchanged(j.deadline.explain(err))
	}
	if err != nil {
		j.beginFailure(work, err)
		return j.finish(ctx, engine.Failed, err), nil
	}
	result, err := j.execution.run(work, j.selection)
	if err == nil && j.decision == lifecycle.Update {
		err = j.steps.CheckLaterBoots(work, j.env)
	}
	return j.finish(ctx, result, err), nil
}

// graceEnds returns the time until which a denial may only mean that the instance's role is new.
func (j *job) graceEnds() time.Time {
	isFirstBoot := j.before.State == "" || j.before.State == bootstrap.Running && j.before.Boot == j.session.boot
	if !isFirstBoot || j.before.EverReady {
		return time.Time{}
	}
	return j.record.Started.Add(time.Minute)
}

// leavesNodeAlone reports whether an error before the first step is the user's, and not the node's.
func (j *job) leavesNodeAlone(err error) bool {
	isRetry := j.decision == lifecycle.Fresh && lifecycle.LoadsFirst(j.before, j.decision)
	return errors.Is(err, ErrUsage) || isRetry && !j.hasBegun()
}

// unchanged says of an error that it has left the node alone.
func unchanged(err error) error {
	if errors.Is(err, ErrUsage) {
		return err
	}
	return fmt.Errorf("the node stays as it is: %w", err)
}

// waitForLock returns when this process is the only one at work. unlock is never nil.
func waitForLock(ctx context.Context, sys System) (unlock func(), err error) {
	for waited := false; ; waited = true {
		unlock, err = sys.Host.TryLock()
		if !errors.Is(err, lock.ErrLocked) {
			return unlock, err
		}
		if !waited && sys.Host.InsideRun() {
			return unlock, Usage(errors.New("a step cannot call nodeboot run: the run that it belongs to is waiting for it"))
		}
		if !waited {
			sys.Log.Info("waiting for the run that is at work")
		}
		if err := retry.Sleep(ctx, lockPoll); err != nil {
			return unlock, err
		}
	}
}
