package report

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/state"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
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
	// Answered holds the last occasion that each receiver has had its answer to.
	Answered map[string]string `json:"answered,omitempty"`
}

// Queue delivers to all receivers. No receiver can slow another, or fail the node.
type Queue struct {
	// Quiet keeps a report that is still undeliverable out of the log, which has heard of it before.
	Quiet bool

	log  *slog.Logger
	file state.File[Outbox]

	mu       sync.Mutex
	outbox   Outbox
	targets  []Target
	feeds    map[string]*feed
	reminder *bootstrap.Status
}

// OpenQueue returns a queue that holds what file says is owed. With an error, the queue still works, in memory.
func OpenQueue(file state.File[Outbox], log *slog.Logger) (*Queue, error) {
	outbox, err := file.Load()
	if err != nil {
		file.Path = ""
	}
	if outbox.Answered == nil {
		outbox.Answered = map[string]string{}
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
		if target.finalOnly || target.occasion != nil && status.State != bootstrap.Running {
			continue
		}
		if q.feeds[target.key()] == nil {
			q.feeds[target.key()] = startFeed(ctx, target)
		}
		q.feeds[target.key()].offer(status)
	}
}

// Owe puts a final Status on disk for every receiver, in place of what was
// owed before. later says that it comes from a later boot or an update.
func (q *Queue) Owe(status bootstrap.Status, later bool) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	before := q.outbox.Owed
	q.outbox.Owed = map[string]bootstrap.Status{}
	for _, target := range q.targets {
		if !target.firstOutcome || !later && (status.State == bootstrap.Ready || status.State == bootstrap.Failed) {
			q.outbox.Owed[target.key()] = status
		} else if first, owed := before[target.key()]; owed {
			q.outbox.Owed[target.key()] = first
		}
	}
	if len(before)+len(q.outbox.Owed) == 0 {
		return nil
	}
	return q.file.Save(q.outbox)
}

// Remind offers the standing outcome to the receivers that may have a new occasion for it.
func (q *Queue) Remind(status bootstrap.Status) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.reminder = &status
}

// Flush ends the progress reports and tries for a while to deliver what is owed.
func (q *Queue) Flush(ctx context.Context) {
	q.mu.Lock()
	targets, feeds := q.targets, q.feeds
	q.feeds = map[string]*feed{}
	q.mu.Unlock()
	var stopping sync.WaitGroup
	defer stopping.Wait()
	for _, f := range feeds {
		stopping.Go(f.stop)
	}
	for _, last := range []bool{false, true} {
		var round sync.WaitGroup
		for _, target := range targets {
			if target.last == last {
				round.Go(func() {
					feeds[target.key()].stop()
					q.deliver(ctx, target)
				})
			}
		}
		round.Wait()
	}
}

func (q *Queue) deliver(ctx context.Context, target Target) {
	ctx, cancel := context.WithTimeout(retry.WithNotice(ctx, func(error) {}), flushTime)
	defer cancel()
	q.mu.Lock()
	status, owed := q.outbox.Owed[target.key()]
	lastAnswered := q.outbox.Answered[target.key()]
	q.mu.Unlock()
	if !owed && (q.reminder == nil || target.occasion == nil || target.firstOutcome) {
		return
	} else if !owed {
		status = *q.reminder
	}
	occasion, err := "", error(nil)
	if target.occasion != nil && status.State != bootstrap.Rebooting {
		if occasion, err = target.occasion(ctx, status); err == nil && occasion == lastAnswered {
			q.settle(target, occasion, owed)
			return
		}
	}
	if err == nil {
		err = retry.Do(ctx, flushTime, func() error { return attempt(ctx, target, status) })
	}
	switch {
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
	q.settle(target, cmp.Or(occasion, lastAnswered), true)
}

// settle records that nothing is owed to a receiver.
func (q *Queue) settle(target Target, answered string, changed bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if delete(q.outbox.Owed, target.key()); answered != "" {
		q.outbox.Answered[target.key()] = answered
	}
	if !changed {
		return
	}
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
	return status != 0 && status != http.StatusNotFound && !retry.IsTransient(err)
}
