package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/retry"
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

// expired returns the failure, if the time has run out.
func (d *deadline) expired() (*bootstrap.Failure, bool) {
	if d.ctx == nil {
		return nil, false
	}
	return errors.AsType[*bootstrap.Failure](context.Cause(d.ctx))
}

// explain adds the deadline to an error that it cut short. A fault that was
// being retried keeps its own reason, which says more than that time ran out.
func (d *deadline) explain(err error) error {
	cause, ok := d.expired()
	switch {
	case !ok || errors.Is(err, cause.Err):
		return err
	case errors.Is(err, context.Canceled):
		return bootstrap.Failf(cause.Reason, "%w: %w", err, cause)
	}
	return fmt.Errorf("%w; then %s", err, cause.Error())
}
