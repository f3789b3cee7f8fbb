package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
)

// Within runs work until a time of its own, at which it fails with cause.
func Within(ctx context.Context, end time.Time, cause *bootstrap.Failure, work func(context.Context) error) error {
	ctx, cancel := context.WithDeadlineCause(ctx, end, cause)
	defer cancel()
	err := work(ctx)
	if err != nil && errors.Is(context.Cause(ctx), cause) {
		return TimedOut(err, cause)
	}
	return err
}

// TimedOut adds to an error that time ran out. An error that was being retried,
// or a thing that was awaited, keeps its own reason, which says more.
func TimedOut(err error, cause *bootstrap.Failure) error {
	switch {
	case errors.Is(err, cause.Err):
		return err
	case errors.Is(err, context.Canceled):
		return bootstrap.Failf(cause.Reason, "%w: %w", err, cause)
	}
	return fmt.Errorf("%w; then %s", err, cause.Error())
}
