package report

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/retry"
	"github.com/nodeboot/nodeboot/internal/state"
)

const (
	// flushTime is how long one process tries to deliver what is owed.
	flushTime = 10 * time.Second
	// attemptTime leaves room for a second attempt after a receiver that never answers.
	attemptTime = 6 * time.Second
)

// Outbox is the part of a Queue that is on disk.
type Outbox struct {
	// Owed holds the last final Status for each receiver that has not had it.
	Owed map[string]bootstrap.Status `json:"owed,omitempty"`
}

// Queue delivers to all receivers. No receiver can slow another, or fail the node.
type Queue struct {
	// Quiet keeps a report that is still undeliverable out of the log, which has heard of it before.
	Quiet bool

	log  *slog.Logger
	file state.File[Outbox]

	mu      sync.Mutex
	outbox  Outbox
	targets []Target
	feeds   map[string]*feed
}

// OpenQueue returns a queue that holds what file says is owed. With an error, the queue still works, in memory.
func OpenQueue(file state.File[Outbox], log *slog.Logger) (*Queue, error) {
	outbox, err := file.Load()
	if err != nil {
		file.Path = ""
	}
	if outbox.Owed == nil {
		outbox.Owed = map[string]bootstrap.Status{}
	}
	return &Queue{log: log, file: file, outbox: outbox, feeds: map[string]*feed{}}, err
}

// SetTargets says who the receivers are from now on. One that is named twice is told once.
func (q *Queue) SetTargets(targets []Target) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.targets = nil
	for _, target := range slices.Backward(targets) {
		if !slices.ContainsFunc(q.targets, func(t Target) bool { return t.key() == target.key() }) {
			q.targets = append(q.targets, target)
		}
	}
}

// Progress sends a Status in the background, unless a newer one comes first.
func (q *Queue) Progress(ctx context.Context, status bootstrap.Status) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, target := range q.targets {
		if q.feeds[target.key()] == nil {
			q.feeds[target.key()] = startFeed(ctx, target)
		}
		q.feeds[target.key()].offer(status)
	}
}

// Owe puts a final Status on disk for every receiver, in place of what was owed before.
func (q *Queue) Owe(status bootstrap.Status) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.targets) == 0 && len(q.outbox.Owed) == 0 {
		return nil
	}
	clear(q.outbox.Owed)
	for _, target := range q.targets {
		q.outbox.Owed[target.key()] = status
	}
	return q.file.Save(q.outbox)
}

// Flush ends the progress reports and tries for a while to deliver what is owed.
func (q *Queue) Flush(ctx context.Context) {
	ctx, cancel := context.WithTimeout(retry.WithNotice(ctx, func(error) {}), flushTime)
	defer cancel()
	q.mu.Lock()
	targets, feeds := q.targets, q.feeds
	q.feeds = map[string]*feed{}
	q.mu.Unlock()
	var all sync.WaitGroup
	for _, f := range feeds {
		all.Go(f.stop)
	}
	for _, target := range targets {
		all.Go(func() {
			feeds[target.key()].stop()
			q.deliver(ctx, target)
		})
	}
	all.Wait()
}

func (q *Queue) deliver(ctx context.Context, target Target) {
	q.mu.Lock()
	status, owed := q.outbox.Owed[target.key()]
	q.mu.Unlock()
	if !owed {
		return
	}
	switch err := retry.Do(ctx, flushTime, func() error { return attempt(ctx, target, status) }); {
	case err == nil:
		q.log.Info(fmt.Sprintf("reported %s to %s", status.State, target.Name))
	case refusedForGood(err):
		q.log.Warn(fmt.Sprintf("%s refused the report: %v", target.Name, err))
	case q.Quiet:
		return
	default:
		q.log.Warn(fmt.Sprintf("cannot report to %s, so the report stays queued: %v", target.Name, err))
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	delete(q.outbox.Owed, target.key())
	if err := q.file.Save(q.outbox); err != nil {
		q.log.Warn(fmt.Sprintf("the report may be sent again: %v", err))
	}
}

func attempt(ctx context.Context, target Target, status bootstrap.Status) error {
	ctx, cancel := context.WithTimeout(ctx, attemptTime)
	defer cancel()
	return target.Send(ctx, status)
}

// refusedForGood spares 404, which a proxy answers while the controller behind it is being deployed.
func refusedForGood(err error) bool {
	status := retry.Status(err)
	return status != 0 && status != http.StatusNotFound && !retry.Passing(err)
}
