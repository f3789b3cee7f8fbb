// Package retry is the one policy for transient errors: which they are, and how
// long and how often to try again.
package retry

import (
	"cmp"
	"context"
	"math/rand/v2"
	"time"
)

const (
	// DefaultTimeout is how long a transient error is retried.
	DefaultTimeout = 2 * time.Minute

	firstPause = 100 * time.Millisecond
	maxPause   = 5 * time.Second
)

// Do calls try until it succeeds, fails permanently, or has failed for the whole timeout.
// The error is that of the last attempt that was not cut short by ctx, since
// that one says what was wrong.
func Do(ctx context.Context, timeout time.Duration, try func() error) error {
	var (
		backoff Backoff
		last    error
		// A denial has its own clock, since it may follow a long outage.
		failingSince, deniedSince time.Time
	)
	for {
		err := try()
		if ctx.Err() != nil && err != nil && last != nil {
			return last
		}
		if ctx.Err() != nil || err == nil {
			return err
		}
		failingSince = cmp.Or(failingSince, time.Now())
		since := failingSince
		if IsDenied(err) || IsExpiredToken(err) {
			deniedSince = cmp.Or(deniedSince, time.Now())
			since = deniedSince
		}
		limit, retried := budget(ctx, err, since, timeout)
		if !retried {
			return err
		}
		if last == nil {
			notify(ctx, err)
		}
		last = err
		if time.Since(since) >= limit || backoff.Wait(ctx) != nil {
			return err
		}
	}
}

// Value is Do for a call with a result.
func Value[T any](ctx context.Context, timeout time.Duration, try func() (T, error)) (T, error) {
	var value T
	err := Do(ctx, timeout, func() (err error) {
		value, err = try()
		return err
	})
	return value, err
}

// Poll calls check until it succeeds, returns a Permanent error, or ctx ends. It is
// for waiting on this machine, so it polls often, and retries any other error.
func Poll(ctx context.Context, check func() error) error {
	var last error
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		err := check()
		if err == nil || isMarkedPermanent(err) {
			return err
		}
		if ctx.Err() == nil || last == nil {
			last = err
		}
		if Sleep(ctx, pause) != nil {
			return last
		}
	}
}

// Backoff spaces attempts out, at random so that a fleet does not retry in step.
type Backoff struct{ ceiling time.Duration }

// Wait sleeps for the next pause, or until ctx ends.
func (b *Backoff) Wait(ctx context.Context) error {
	b.ceiling = min(max(2*b.ceiling, firstPause), maxPause)
	return Sleep(ctx, b.ceiling/4+rand.N(b.ceiling*3/4))
}

// Sleep waits for d, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

type noticeKey struct{}

// WithNotice makes every Do under ctx call notice with the first error that it retries.
func WithNotice(ctx context.Context, notice func(error)) context.Context {
	return context.WithValue(ctx, noticeKey{}, notice)
}

func notify(ctx context.Context, err error) {
	if notice, ok := ctx.Value(noticeKey{}).(func(error)); ok {
		notice(err)
	}
}
