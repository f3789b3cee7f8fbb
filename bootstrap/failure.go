package bootstrap

import (
	"errors"
	"fmt"
	"syscall"
)

// Failure is an error that knows its Reason.
type Failure struct {
	Reason Reason
	Err    error
	// Hint says what to do about this failure. If it is empty, the remedy of the Reason is used.
	Hint  string
	Cause Cause
}

// Failf returns a Failure whose message is formatted as by fmt.Errorf.
func Failf(reason Reason, format string, args ...any) *Failure {
	return &Failure{Reason: reason, Err: fmt.Errorf(format, args...)}
}

// WithHint sets the hint and returns f.
func (f *Failure) WithHint(hint string) *Failure {
	f.Hint = hint
	return f
}

// WithStderr sets the output that shows the cause and returns f.
func (f *Failure) WithStderr(tail string) *Failure {
	f.Cause.Stderr = tail
	return f
}

func (f *Failure) Error() string { return f.Err.Error() }

func (f *Failure) Unwrap() error { return f.Err }

// HasReason reports whether the outermost Failure that err wraps has a reason.
func HasReason(err error, reason Reason) bool {
	failure, ok := errors.AsType[*Failure](err)
	return ok && failure.Reason == reason
}

// AsFailure describes any error as a Failure with a hint. It keeps the whole
// message, and takes the rest from the outermost Failure that err wraps; where
// there is none the reason is fallback. A full disk is DiskFull wherever it shows.
func AsFailure(err error, fallback Reason) *Failure {
	failure := Failure{Reason: fallback}
	if inner, ok := errors.AsType[*Failure](err); ok {
		failure = *inner
	}
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		failure.Reason = DiskFull
		failure.Hint = ""
	}
	if failure.Hint == "" {
		failure.Hint = failure.Reason.Remedy()
	}
	failure.Err = err
	return &failure
}
