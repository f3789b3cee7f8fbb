package blocking

import (
	"sync/atomic"
	"time"
)

const (
	queueSize = 1024
	// stallTime is how long a call may take before the queue counts as stalled.
	stallTime = 2 * time.Second
	// closeTime bounds the wait for a reader that is slow but not stalled.
	closeTime = 10 * time.Second
)

// Queue makes calls in order on a goroutine of its own, for writes to a reader
// that may stall. While it is full and stalled, it drops further calls.
type Queue struct {
	calls   chan func()
	stalled atomic.Bool
	made    atomic.Int64
}

// NewQueue starts a Queue. It lasts as long as the process, or until Close has emptied it.
func NewQueue() *Queue {
	q := &Queue{calls: make(chan func(), queueSize)}
	go func() {
		for call := <-q.calls; call != nil; call = <-q.calls {
			call()
			q.made.Add(1)
			q.stalled.Store(false)
		}
	}()
	return q
}

// Add queues a call. It waits for room, unless the queue is stalled.
func (q *Queue) Add(call func()) {
	select {
	case q.calls <- call:
		return
	default:
	}
	if q.stalled.Load() {
		return
	}
	select {
	case q.calls <- call:
	case <-time.After(stallTime):
		q.stalled.Store(true)
	}
}

// Close waits for the queued calls, as long as they make progress.
func (q *Queue) Close() {
	emptied := make(chan struct{})
	q.Add(func() { close(emptied) })
	q.Add(nil)
	for began := time.Now(); !q.stalled.Load() && time.Since(began) < closeTime; {
		madeBefore := q.made.Load()
		select {
		case <-emptied:
			return
		case <-time.After(stallTime):
			q.stalled.Store(q.made.Load() == madeBefore)
		}
	}
}
