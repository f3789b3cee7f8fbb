package retry

import (
	"context"
	"errors"
	"time"
)

// AccessTimeout is how long credentials that are denied or expired are tried again, where they are at all.
const AccessTimeout = 10 * time.Second

type denied struct{ error }

func (d denied) Unwrap() error { return d.error }

// Denied marks a cloud's refusal of the machine's identity. That is permanent,
// except that a new role or policy takes some seconds to reach every service.
func Denied(err error) error { return denied{err} }

// IsDenied reports whether an error is marked by Denied.
func IsDenied(err error) bool {
	_, ok := errors.AsType[denied](err)
	return ok
}

type graceKey struct{}

// WithGrace makes every Do under ctx retry a Denied error that it first sees before a time, for AccessTimeout.
func WithGrace(ctx context.Context, until time.Time) context.Context {
	return context.WithValue(ctx, graceKey{}, until)
}

// budget returns for how long an error is retried that was first seen at a time, and whether it is at all.
func budget(ctx context.Context, err error, seen time.Time, timeout time.Duration) (time.Duration, bool) {
	graceEnds, _ := ctx.Value(graceKey{}).(time.Time)
	switch {
	case IsTransient(err) && IsExpiredToken(err):
		return min(timeout, AccessTimeout), true
	case IsTransient(err):
		return timeout, true
	case IsDenied(err) && !isMarkedPermanent(err) && seen.Before(graceEnds):
		return min(timeout, AccessTimeout), true
	}
	return 0, false
}
