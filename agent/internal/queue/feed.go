package queue

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/report"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// progressPause is the least time between two progress reports to one receiver.
const progressPause = time.Second

// feed sends progress to one receiver, one report at a time and always the newest.
type feed struct {
	target  report.Target
	started time.Time
	newest  chan bootstrap.Status
	// quit lets the report that is under way finish, and abort does not.
	quit    context.CancelFunc
	abort   context.CancelFunc
	stopped chan struct{}
	// unanswered is set once a report has had no reply, and so may still arrive.
	unanswered atomic.Bool
}

func startFeed(ctx context.Context, target report.Target) *feed {
	sending, abort := context.WithCancel(ctx)
	waiting, quit := context.WithCancel(sending)
	f := &feed{
		target:  target,
		started: time.Now(),
		newest:  make(chan bootstrap.Status, 1),
		quit:    quit,
		abort:   abort,
		stopped: make(chan struct{}),
	}
	go f.run(sending, waiting)
	return f
}

func (f *feed) run(sending, waiting context.Context) {
	defer close(f.stopped)
	for waiting.Err() == nil {
		select {
		case status := <-f.newest:
			f.deliver(sending, waiting, status)
		case <-waiting.Done():
		}
		_ = retry.Sleep(waiting, progressPause)
	}
}

// deliver retries only a heartbeat. Any other report that fails is replaced by the next.
func (f *feed) deliver(sending, waiting context.Context, status bootstrap.Status) {
	var backoff retry.Backoff
	for {
		err := send(sending, f.target, status)
		if mayStillArrive(err) {
			f.unanswered.Store(true)
		}
		mayPass := retry.IsTransient(err) || retry.IsDenied(err) && time.Since(f.started) < retry.AccessTimeout
		if !f.target.Heartbeats || !mayPass || backoff.Wait(waiting) != nil {
			return
		}
	}
}

// mayStillArrive reports whether the receiver could yet act on a request that ended with this error.
func mayStillArrive(err error) bool {
	answered := retry.Status(err) != 0
	return err != nil && !answered && !errors.Is(err, report.ErrNotSent)
}

// offer replaces the Status that waits. Only one goroutine may call it at a time.
func (f *feed) offer(status bootstrap.Status) {
	select {
	case <-f.newest:
	default:
	}
	f.newest <- status
}

// stop gives a report that is under way a while to finish. It reports whether one may still arrive.
// A nil feed has sent nothing.
func (f *feed) stop(ctx context.Context) (unanswered bool) {
	if f == nil {
		return false
	}
	defer f.abort()
	f.quit()
	select {
	case <-f.stopped:
		return f.unanswered.Load()
	case <-time.After(f.target.ProgressWait):
	case <-ctx.Done():
	}
	return true
}
