// Package queue delivers a node's Status to its reporters: progress as it
// comes, and results through an outbox that outlives the process.
package queue

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/nodeboot/nodeboot/agent/internal/lifecycle"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/report"
)

// Queue delivers to all receivers. No receiver can slow another, or fail the node.
type Queue struct {
	journal *state.Journal
	log     *slog.Logger
	// afterCrash and inherited tell of an earlier process that may have left a request under way.
	afterCrash bool
	inherited  state.Outbox

	mu      sync.Mutex
	targets []report.Target
	feeds   map[string]*feed
}

// New returns a queue whose outbox is in the journal.
func New(journal *state.Journal, log *slog.Logger) *Queue {
	return &Queue{
		journal:    journal,
		log:        log,
		afterCrash: journal.Record().Busy,
		inherited:  journal.Outbox(),
		feeds:      map[string]*feed{},
	}
}

func (q *Queue) inheritsRequest(target report.Target) bool {
	earlier, queued := q.inherited.Queued[target.Key()]
	return q.afterCrash || queued && !earlier.Delivered
}

// SetReporters says who the receivers are from now on. Of two with one key, the later counts.
func (q *Queue) SetReporters(targets []report.Target) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.targets = nil
	for _, target := range slices.Backward(targets) {
		if !slices.ContainsFunc(q.targets, func(t report.Target) bool { return t.Key() == target.Key() }) {
			q.targets = append(q.targets, target)
		}
	}
}

// Progress sends a Status in the background, unless a newer one comes first.
func (q *Queue) Progress(ctx context.Context, status bootstrap.Status) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, target := range q.targets {
		// An update's progress has the state ready, which a lifecycle hook would take for a result.
		if target.FinalOnly || target.DedupKey != nil && !report.IsProgress(status) {
			continue
		}
		if q.feeds[target.Key()] == nil {
			q.feeds[target.Key()] = startFeed(ctx, target)
		}
		q.feeds[target.Key()].offer(status)
	}
}

// Enqueue returns the outbox in which a Status is queued for every receiver, in place of what was before.
// The caller writes both to the journal in one line. first marks the result of a node's first boot with a config.
func (q *Queue) Enqueue(status bootstrap.Status, first bool) *state.Outbox {
	q.mu.Lock()
	defer q.mu.Unlock()
	before := q.journal.Outbox()
	outbox := &state.Outbox{Queued: map[string]state.Report{}, Answered: before.Answered}
	for _, target := range q.targets {
		earlier, queued := before.Queued[target.Key()]
		switch {
		case !target.FirstOutcome:
			outbox.Queued[target.Key()] = state.Report{ResendUntil: earlier.ResendUntil}
		case first && lifecycle.IsReadyOrFailed(status.State) && !status.WillRetry():
			outbox.Queued[target.Key()] = state.Report{Status: &status}
		case queued:
			outbox.Queued[target.Key()] = earlier
		}
	}
	return outbox
}

// record saves what became of a delivery. A nil report is no longer queued.
func (q *Queue) record(key string, report *state.Report, answered string) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	before := q.journal.Outbox()
	outbox := state.Outbox{Queued: map[string]state.Report{}, Answered: map[string]string{}, Repeated: before.Repeated}
	maps.Copy(outbox.Queued, before.Queued)
	maps.Copy(outbox.Answered, before.Answered)
	delete(outbox.Queued, key)
	if report != nil {
		outbox.Queued[key] = *report
	}
	if answered != "" {
		outbox.Answered[key] = answered
	}
	if maps.Equal(outbox.Queued, before.Queued) && maps.Equal(outbox.Answered, before.Answered) {
		return nil
	}
	return q.journal.Append(state.Change{Outbox: &outbox})
}

// recordRepeat saves that a receiver has just been sent the last Status again.
func (q *Queue) recordRepeat(key string) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	outbox := q.journal.Outbox()
	repeated := map[string]bootstrap.Time{}
	maps.Copy(repeated, outbox.Repeated)
	repeated[key] = bootstrap.Now()
	outbox.Repeated = repeated
	return q.journal.Append(state.Change{Outbox: &outbox})
}
