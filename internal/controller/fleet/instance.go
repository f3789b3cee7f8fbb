package fleet

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// This file is what the cloud says of a node's machine, which a Status cannot: that it is gone.

const (
	instancePause = 3 * time.Second
	// confirmTimeout bounds the look at the machine that comes between a ready node and the result.
	confirmTimeout = 5 * time.Second
	// throttledTimeout takes its place while EC2 answers, but only to ask for a retry.
	throttledTimeout = 30 * time.Second
	// unknownWhenNew is how long EC2 may not know a new instance.
	unknownWhenNew = time.Minute
	// knownWhenTerminated is about how long EC2 still shows a terminated instance.
	knownWhenTerminated = time.Hour
)

// ErrUnknown says that EC2 does not know an instance.
var ErrUnknown = errors.New("EC2 does not know the instance")

// Gone is the error for an instance that is neither pending nor running.
type Gone struct {
	InstanceID string
	// State is EC2's, such as stopped. Code and Message are its reason, if it gives one.
	State, Code, Message string
}

func (g *Gone) Error() string {
	text := fmt.Sprintf("the instance is gone: %s is %s: %s", g.InstanceID, g.State, g.Message)
	return strings.TrimSuffix(text, ": ")
}

// IsTerminated reports whether the instance can never run again.
func (g *Gone) IsTerminated() bool { return g.State == "terminated" || g.State == "shutting-down" }

// isGone reports whether an error of Waiter.Look is an answer, and not a failure to get one.
func isGone(err error) bool {
	_, gone := errors.AsType[*Gone](err)
	return gone
}

// watchInstance returns an error once the instance is gone, and nil when ctx ends or EC2 refuses to say.
func (w Waiter) watchInstance(ctx context.Context, instanceID string) error {
	began := time.Now()
	for ctx.Err() == nil {
		err := w.Look(ctx, instanceID)
		switch {
		case isGone(err):
			return err
		case errors.Is(err, ErrUnknown):
			if time.Since(began) > unknownWhenNew {
				return fmt.Errorf("%w %s", err, instanceID)
			}
		case err != nil && !retry.IsTransient(err) && ctx.Err() == nil:
			w.Note(fmt.Sprintf("cannot tell whether the instance is running: %v", err))
			return nil
		}
		_ = retry.Sleep(ctx, instancePause) // the loop checks ctx
	}
	return nil
}

// confirmRunning returns an error if the instance of a ready node is gone, since its last report outlives it.
// reported is the time of that report, if it is known.
func (w Waiter) confirmRunning(ctx context.Context, instanceID string, reported time.Time) error {
	err := w.lookFor(context.WithoutCancel(ctx), instanceID, confirmTimeout)
	if retry.IsTransient(err) && retry.Status(err) != 0 {
		err = w.lookFor(ctx, instanceID, throttledTimeout)
	}
	// An instance that has just reported and is unknown is in another account or region.
	forgotten := errors.Is(err, ErrUnknown) && !reported.IsZero() && time.Since(reported) > knownWhenTerminated
	switch {
	case isGone(err):
		return err
	case forgotten:
		return fmt.Errorf("%w %s: it was terminated, or is in another region", err, instanceID)
	case retry.IsTransient(err):
		w.Note(fmt.Sprintf("warning: cannot confirm that the instance is still running: %v", err))
	}
	return nil
}

// lookFor is Look with retries.
func (w Waiter) lookFor(ctx context.Context, instanceID string, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return retry.Do(ctx, timeout, func() error { return w.Look(ctx, instanceID) })
}
