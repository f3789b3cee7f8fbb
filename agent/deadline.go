package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// deadline ends the work when the bootstrap has had its running time. The
// limit moves while the config is being read, since the config sets it.
type deadline struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	spent  func() time.Duration
	timer  *time.Timer
}

// withDeadline returns the context for work, as against the reports that follow it.
func (n *node) withDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx = retry.WithNotice(ctx, func(err error) { n.log.Warn(fmt.Sprintf("retrying: %v", err)) })
	ctx, cancel := context.WithCancelCause(ctx)
	n.deadline = deadline{ctx: ctx, cancel: cancel, spent: func() time.Duration { return time.Since(n.born) }}
	return ctx, func() { cancel(nil) }
}

func (d *deadline) set(timeout time.Duration) {
	if d.cancel == nil {
		return
	}
	if d.timer != nil {
		d.timer.Stop()
	}
	cause, cancel := bootstrap.Failf(bootstrap.DeadlineExceeded, "the bootstrap's timeout of %v ran out", timeout), d.cancel
	if left := timeout - d.spent(); left > 0 {
		d.timer = time.AfterFunc(left, func() { cancel(cause) })
	} else {
		cancel(cause)
	}
}

// explain adds the deadline to an error that it cut short.
func (d *deadline) explain(err error) error {
	if d.ctx == nil {
		return err
	}
	if cause, expired := errors.AsType[*bootstrap.Failure](context.Cause(d.ctx)); expired {
		return cutShort(err, cause)
	}
	return err
}

// within runs work until a time of its own, at which it fails with cause.
func within(ctx context.Context, end time.Time, cause *bootstrap.Failure, work func(context.Context) error) error {
	ctx, cancel := context.WithDeadlineCause(ctx, end, cause)
	defer cancel()
	err := work(ctx)
	if err != nil && errors.Is(context.Cause(ctx), cause) {
		return cutShort(err, cause)
	}
	return err
}

// cutShort says that time ran out on some work. A fault that was being retried,
// or a thing that was awaited, keeps its own reason, which says more.
func cutShort(err error, cause *bootstrap.Failure) error {
	switch {
	case errors.Is(err, cause.Err):
		return err
	case errors.Is(err, context.Canceled):
		return bootstrap.Failf(cause.Reason, "%w: %w", err, cause)
	}
	return fmt.Errorf("%w; then %s", err, cause.Error())
}
