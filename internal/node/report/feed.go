package report

import (
	"context"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
)

// progressPause is the least time between two progress reports to one receiver.
const progressPause = time.Second

// feed sends progress to one receiver, one report at a time and always the newest.
type feed struct {
	newest      chan bootstrap.Status
	quit, abort context.CancelFunc
	stopped     chan struct{}
	patience    time.Duration
}

func startFeed(ctx context.Context, target Target) *feed {
	sending, abort := context.WithCancel(ctx)
	waiting, quit := context.WithCancel(sending)
	f := &feed{make(chan bootstrap.Status, 1), quit, abort, make(chan struct{}), target.patience}
	go func() {
		defer close(f.stopped)
		for waiting.Err() == nil {
			select {
			case status := <-f.newest:
				_ = attempt(sending, target, status) // the next one makes up for it
			case <-waiting.Done():
			}
			select {
			case <-time.After(progressPause):
			case <-waiting.Done():
			}
		}
	}()
	return f
}

// offer replaces the Status that waits. Only one goroutine may call it at a time.
func (f *feed) offer(status bootstrap.Status) {
	select {
	case <-f.newest:
	default:
	}
	f.newest <- status
}

// stop lets a report that is under way finish, within the receiver's patience. A nil feed has none.
func (f *feed) stop() {
	if f == nil {
		return
	}
	defer f.abort()
	f.quit()
	select {
	case <-f.stopped:
	case <-time.After(f.patience):
	}
}
