package driver

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// deadline ends the work when the bootstrap has had its running time.
// The limit moves while the config is being read, since the config sets it.
type deadline struct {
	// since is when this process began to work, and spent is the time of those before it.
	since time.Time
	spent time.Duration
	// latest, if set, ends the work even before that.
	latest time.Time
	log    *slog.Logger
	// onTimeout may be nil.
	onTimeout func()

	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
}

// start returns the context for the work, as against the reports that follow it. It has no limit until set.
func (d *deadline) start(ctx context.Context) (work context.Context, stop func()) {
	ctx = retry.WithNotice(ctx, func(err error) { d.log.Warn(fmt.Sprintf("retrying: %v", err)) })
	d.ctx, d.cancel = context.WithCancelCause(ctx)
	return d.ctx, func() {
		d.clear()
		d.cancel(nil)
	}
}

func (d *deadline) clear() {
	if d.timer != nil {
		d.timer.Stop()
	}
}

func (d *deadline) set(timeout time.Duration) {
	d.clear()
	left := timeout - d.spent - time.Since(d.since)
	cause := bootstrap.Failf(bootstrap.DeadlineExceeded, "the bootstrap's timeout of %v ran out", timeout)
	if !d.latest.IsZero() && time.Until(d.latest) < left {
		left = time.Until(d.latest)
		cause = bootstrap.Failf(bootstrap.DeadlineExceeded, "the time until the machine ends ran out").
			WithHint("Put the scripts that matter most first, and give each a timeout.")
	}
	expire := func() {
		d.cancel(cause)
		if d.onTimeout != nil {
			d.onTimeout()
		}
	}
	if left <= 0 {
		expire()
		return
	}
	d.timer = time.AfterFunc(left, expire)
}

// explain adds the deadline to an error that it cut short.
func (d *deadline) explain(err error) error {
	if d.ctx == nil {
		return err
	}
	if cause, expired := errors.AsType[*bootstrap.Failure](context.Cause(d.ctx)); expired {
		return engine.TimedOut(err, cause)
	}
	return err
}
