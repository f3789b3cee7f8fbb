package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/report"
	"github.com/nodeboot/nodeboot/internal/shared/blocking"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

const (
	// flushTimeout is how long one process tries to deliver a report.
	flushTimeout = 10 * time.Second
	// sendTimeout leaves room for a second attempt after a receiver that never answers.
	sendTimeout = 6 * time.Second
	// stopTimeout is what is left for reports once the process has been told to stop.
	stopTimeout = 2 * time.Second
	// resendWindow is how long a request without a reply may still be acted on.
	resendWindow = 2 * time.Minute
)

// FlushOptions are for a tick.
type FlushOptions struct {
	// Quiet keeps a report that still cannot be delivered out of the log, which has said so before.
	Quiet bool
	// Reoffer offers the last Status to the receivers whose dedup key may have changed since.
	Reoffer bool
	// Repeat sends the last Status again to the receivers that want that from time to time.
	Repeat bool
}

// Flush ends the progress reports, and tries for a while to deliver what is queued.
// If ctx has ended, each receiver still gets one short attempt.
func (q *Queue) Flush(ctx context.Context, options FlushOptions) {
	stopping := ctx.Err() != nil
	ctx, cancel := outlast(ctx, stopTimeout)
	defer cancel()
	ctx = retry.WithNotice(ctx, func(error) {})
	if !options.Quiet {
		ctx = retry.WithGrace(ctx, time.Now().Add(2*flushTimeout))
	}

	q.mu.Lock()
	targets := q.targets
	feeds := q.feeds
	q.feeds = map[string]*feed{}
	q.mu.Unlock()

	var first, all sync.WaitGroup
	for _, target := range targets {
		if !target.Last {
			first.Add(1)
		}
	}
	for _, target := range targets {
		d := delivery{queue: q, target: target, options: options, stopping: stopping}
		progress := feeds[target.Key()]
		delete(feeds, target.Key())
		all.Go(func() {
			d.unanswered = progress.stop(ctx) || q.inheritsRequest(target)
			if target.Last {
				first.Wait()
			} else {
				defer first.Done()
			}
			d.run(ctx)
		})
	}
	for _, withoutTarget := range feeds {
		withoutTarget.abort()
	}
	all.Wait()
}

// outlast returns a context that ends a while after its parent.
func outlast(parent context.Context, by time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(parent))
	go func() {
		select {
		case <-parent.Done():
			_ = retry.Sleep(ctx, by)
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
}

// delivery is one flush to one receiver.
type delivery struct {
	queue   *Queue
	target  report.Target
	options FlushOptions
	// stopping is set if the process has been told to stop.
	stopping bool
	// unanswered is set if an earlier request may still arrive after ours.
	unanswered bool
	// isRepeat is set if the receiver has had this answer on an earlier boot.
	isRepeat bool
}

func (d *delivery) run(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	queued, isQueued := d.queue.journal.Outbox().Queued[d.target.Key()]
	reoffered := d.options.Reoffer && d.target.DedupKey != nil && !d.target.FirstOutcome
	status := queued.Status
	if status == nil {
		status = d.queue.journal.Status()
	}
	if status == nil {
		return
	}
	if !isQueued && !reoffered {
		d.repeat(ctx, *status)
		return
	}
	began := bootstrap.Now()
	dedupKey, err := d.deliver(ctx, *status)
	settled := d.logResult(err, *status, queued.Delivered)
	if !settled {
		dedupKey = ""
	}
	var remains *state.Report
	if isQueued {
		remains = d.stillQueued(queued, settled, began)
	}
	if err := d.queue.record(d.target.Key(), remains, dedupKey); err != nil {
		d.queue.log.Warn(fmt.Sprintf("the report may be sent again: %v", err))
	}
}

// repeat makes one attempt to send a Status that the receiver has had, if that is due. The next tick is the retry.
func (d *delivery) repeat(ctx context.Context, status bootstrap.Status) {
	lastSent := cmp.Or(d.queue.journal.Outbox().Repeated[d.target.Key()], status.Updated)
	isOld := d.target.RepeatAfter > 0 && time.Since(lastSent.Time).Abs() >= d.target.RepeatAfter
	isWanted := d.target.OnEveryTick != nil && d.target.OnEveryTick(status)
	if !d.options.Repeat || !isOld && !isWanted {
		return
	}
	err := send(ctx, d.target, status)
	if isOld && (err == nil || isRefusal(err)) {
		err = errors.Join(err, d.queue.recordRepeat(d.target.Key()))
	}
	if err != nil {
		d.queue.log.Debug(fmt.Sprintf("cannot repeat the report to %s: %v", d.target.Name, err))
	}
}

// deliver sends a Status, unless the receiver has had its answer to the same dedup key.
func (d *delivery) deliver(ctx context.Context, status bootstrap.Status) (dedupKey string, err error) {
	if d.target.DedupKey != nil && !report.IsProgress(status) {
		if dedupKey, err = d.target.DedupKey(ctx, status); err != nil {
			return "", err
		}
		if dedupKey == d.lastAnswer() {
			return dedupKey, report.ErrNotSent
		}
	}
	d.isRepeat = dedupKey != "" && subjectOf(dedupKey) == subjectOf(d.lastAnswer())
	var notWaiting error
	err = retry.Do(ctx, d.retryTimeout(), func() error {
		err := send(ctx, d.target, status)
		if mayStillArrive(err) {
			d.unanswered = true
		}
		if d.isRepeat && errors.Is(err, report.ErrNotWaiting) { // as after any reboot: the ticks are the retry
			notWaiting = err
			return nil
		}
		return err
	})
	return dedupKey, cmp.Or(err, notWaiting)
}

// retryTimeout is 0 for a report that gets one attempt. The next tick is then its retry.
func (d *delivery) retryTimeout() time.Duration {
	sharesRate := d.options.Quiet && d.target.Heartbeats // with the ticks of a whole account
	if d.stopping || sharesRate {
		return 0
	}
	return flushTimeout
}

// subjectOf returns a dedup key without the boot that it may end in.
func subjectOf(dedupKey string) string {
	subject, _, _ := strings.Cut(dedupKey, " ")
	return subject
}

// lastAnswer returns the dedup key of the last result that the receiver was given, or "".
func (d *delivery) lastAnswer() string { return d.queue.journal.Outbox().Answered[d.target.Key()] }

// logResult says what became of a report, and returns whether there is no point in trying again.
func (d *delivery) logResult(err error, status bootstrap.Status, isResend bool) (settled bool) {
	log := d.queue.log
	name := d.target.Name
	switch {
	case errors.Is(err, report.ErrNotSent):
		log.Debug(fmt.Sprintf("nothing to report to %s", name))
	case err == nil && isResend:
		log.Debug(fmt.Sprintf("reported %s to %s again", status.State, name))
	case err == nil:
		log.Info(fmt.Sprintf("reported %s to %s", status.State, name))
	case errors.Is(err, report.ErrNotWaiting) && d.isRepeat: // as after any reboot
		log.Debug(fmt.Sprintf("%s: %v", name, err))
		return isRefusal(err)
	case isRefusal(err):
		log.Warn(fmt.Sprintf("%s refused the report: %v", name, err))
	case d.target.Removed || !d.queue.journal.Writable():
		log.Warn(fmt.Sprintf("cannot report to %s, and the report cannot be kept for later: %v", name, err))
	case d.options.Quiet:
		log.Debug(fmt.Sprintf("still cannot report to %s: %v", name, err))
		return false
	default:
		log.Warn(fmt.Sprintf("cannot report to %s, so the report stays queued: %v", name, err))
		return false
	}
	return true
}

// stillQueued returns what stays of a queued report after a delivery that began at some time.
func (d *delivery) stillQueued(queued state.Report, settled bool, began bootstrap.Time) *state.Report {
	if d.unanswered && d.target.Overwrites {
		queued.ResendUntil = bootstrap.Time{Time: bootstrap.Now().Add(resendWindow)}
	}
	if !settled {
		return &queued
	}
	// More than the window is left only if the clock was set back.
	if left := queued.ResendUntil.Sub(began.Time); left <= 0 || left > 2*resendWindow {
		return nil
	}
	queued.Delivered = true
	return &queued
}

func send(ctx context.Context, target report.Target, status bootstrap.Status) error {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	return blocking.Do(ctx, time.Second, func() error { return target.Send(ctx, status) })
}

// isRefusal spares 404, which a proxy answers while the controller behind it is being deployed.
// It also spares a denial of the machine's role, which may be late, or be fixed.
func isRefusal(err error) bool {
	status := retry.Status(err)
	return status != 0 && status != http.StatusNotFound && !retry.IsTransient(err) && !retry.IsDenied(err)
}
