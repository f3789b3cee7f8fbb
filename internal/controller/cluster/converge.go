package cluster

import (
	"cmp"
	"context"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/provider"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// showLag is how long a cloud may take to show a change that it has made.
const showLag = 2 * time.Minute

// move is the next change to ask of a cloud.
type move struct {
	// doing describes it, and tells it from the others of a step.
	doing  string
	change provider.Change
	// seen is the state that has led to it.
	seen provider.Condition
}

// converge looks and changes in turn. look returns neither a move nor an error when all is as it should be,
// and provider.Pending to wait. No move is made twice.
func converge(ctx context.Context, note func(string), look func(context.Context) (*move, error)) error {
	c := converger{note: note, made: map[string]time.Time{}}
	var waiting error
	for {
		err := c.turn(ctx, look)
		switch {
		case provider.IsPending(err):
			waiting = err
			c.noteOnce(err.Error())
		case err != nil && ctx.Err() != nil && waiting != nil:
			return waiting // it says more than a call that was cut short
		default:
			return err
		}
		if c.backoff.Wait(ctx) != nil {
			return waiting
		}
	}
}

type converger struct {
	note     func(string)
	lastNote string
	backoff  retry.Backoff
	// made has the time at which each move ended.
	made map[string]time.Time
	// operation is that of the move that is under way, which is described by doing.
	operation provider.Operation
	doing     string
	// conflictSince is when the cloud began to refuse the next move as out of date.
	conflictSince time.Time
}

func (c *converger) noteOnce(message string) {
	if message != c.lastNote {
		c.note(message)
	}
	c.lastNote = message
}

// turn goes on until there is something to wait for, or nothing left to do.
func (c *converger) turn(ctx context.Context, look func(context.Context) (*move, error)) error {
	for {
		if err := c.checkOperation(ctx); err != nil {
			return err
		}
		next, err := look(ctx)
		if next == nil || err != nil {
			return err
		}
		if ended, wasMade := c.made[next.doing]; wasMade {
			return notShown(*next, time.Since(ended))
		}
		c.operation, err = next.change(ctx)
		if err != nil {
			c.operation = nil
			return c.boundConflict(err)
		}
		c.conflictSince = time.Time{}
		c.doing = next.doing
		c.made[next.doing] = time.Now()
		c.backoff = retry.Backoff{}
		c.noteOnce(next.doing)
	}
}

// boundConflict ends the wait for a conflict that another look has not cleared up.
func (c *converger) boundConflict(err error) error {
	if !provider.IsConflict(err) {
		c.conflictSince = time.Time{}
		return err
	}
	c.conflictSince = cmp.Or(c.conflictSince, time.Now())
	if time.Since(c.conflictSince) < showLag {
		return err
	}
	return bootstrap.Failf(bootstrap.CloudRefused, "%s", err).
		WithHint("Check whether something else is changing the cluster, and run the command again.")
}

func (c *converger) checkOperation(ctx context.Context) error {
	if c.operation == nil {
		return nil
	}
	hasEnded, err := c.operation(ctx)
	if err != nil {
		return err
	}
	if !hasEnded {
		return provider.Pendingf(bootstrap.ClusterUnavailable, "the cloud is still %s", c.doing)
	}
	c.operation = nil
	c.made[c.doing] = time.Now()
	return nil
}

func notShown(again move, since time.Duration) error {
	if since < showLag {
		return provider.Pendingf(bootstrap.CloudRefused, "the cloud does not show the change yet")
	}
	seen := cmp.Or(again.seen.String(), string(again.seen.State))
	return bootstrap.Failf(provider.ReasonOf(seen, bootstrap.CloudRefused),
		"the cloud has accepted %s, and has not done it; the status is %s", again.doing, seen).
		WithHint("See in the cloud's own log of operations what became of it, and run the command again.")
}
