package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/fleet"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

const (
	// rivalWindow is how long after a launch another caller's instance may take to show.
	rivalWindow = time.Minute
	rivalPause  = 3 * time.Second
	// endTimeout bounds the termination of an instance and the deletion of its Node.
	endTimeout = time.Minute
)

// Run takes one run id from nothing to a node that is ready, or to the reason why there is none.
type Run struct {
	Launcher Launcher
	Waiter   fleet.Waiter
	Spec     Spec
	// Timeout is how long each instance is waited for.
	Timeout time.Duration
	// TimeoutIsGuess is set if the config's own timeout is not known.
	TimeoutIsGuess bool
	// ReportsElsewhere is set if the config's reporters are not among what the Waiter watches.
	ReportsElsewhere bool
	Keep             bool
	// OnFailure is given the node's own failure, before its instance is terminated.
	OnFailure func(bootstrap.Event)
}

// waited is an instance, and how the wait for it ended.
type waited struct {
	instance Instance
	outcome  fleet.Outcome
	err      error
}

// Do finds or launches the run's instance, and waits for it. One that EC2 takes back is launched again elsewhere.
// The Outcome is empty if there was nothing to wait for.
func (r Run) Do(ctx context.Context) (fleet.Outcome, error) {
	var lost []Instance
	for {
		instance, err := r.findOrLaunch(ctx, lost)
		if err != nil {
			return fleet.Outcome{}, err
		}
		w := r.follow(ctx, instance, lost)
		if w.outcome.Error != nil {
			r.OnFailure(*w.outcome.Error)
		}
		outcome, err := r.finish(ctx, w)
		w.instance.Gone = lostForCapacity(w.err)
		if w.instance.Gone == nil {
			return outcome, err
		}
		r.Launcher.Note(err.Error())
		lost = append(lost, w.instance)
	}
}

func (r Run) findOrLaunch(ctx context.Context, lost []Instance) (Instance, error) {
	found, err := r.runningBut(ctx, lost)
	if err != nil {
		return Instance{}, err
	}
	if len(found) == 0 {
		return r.Launcher.launch(ctx, r.Spec, lost)
	}
	return found[0], nil
}

// runningBut leaves out some instances, which a search by tag may show as running for a while after their end.
func (r Run) runningBut(ctx context.Context, known []Instance) ([]Instance, error) {
	found, err := r.Launcher.running(ctx, r.Spec)
	return slices.DeleteFunc(found, func(i Instance) bool {
		return slices.ContainsFunc(known, func(k Instance) bool { return k.ID == i.ID })
	}), err
}

// follow waits for an instance, and goes on to another of the same run if that takes its place.
func (r Run) follow(ctx context.Context, instance Instance, left []Instance) waited {
	for {
		w, rival := r.wait(ctx, instance, left)
		left = append(slices.Clone(left), instance)
		if errors.Is(w.err, errSuperseded) {
			_, err := r.finish(ctx, w)
			r.Launcher.Note(err.Error())
			instance = rival
			continue
		}
		_, isGone := errors.AsType[*fleet.Gone](w.err)
		if w.err != nil && !isGone {
			return w
		}
		others := r.others(ctx, left)
		if w.err == nil || len(others) == 0 {
			r.warnOf(others)
			return w
		}
		instance = others[0]
	}
}

// others makes a short search for more instances of the run. One that fails finds none.
func (r Run) others(ctx context.Context, known []Instance) []Instance {
	ctx, cancel := context.WithTimeout(ctx, 2*rivalPause)
	defer cancel()
	found, _ := r.runningBut(ctx, known)
	return found
}

func (r Run) warnOf(others []Instance) {
	for _, other := range others {
		r.Launcher.Note(fmt.Sprintf("warning: %s has the same run id; to end it: nodebootctl terminate %[1]s", other.ID))
	}
}

// wait waits for one instance. If that ends with errSuperseded, rival is the instance that takes its place.
func (r Run) wait(ctx context.Context, instance Instance, left []Instance) (w waited, rival Instance) {
	w.instance = instance
	w.outcome.InstanceID = instance.ID
	r.Launcher.Note(r.introduce(instance))
	if instance.Ours {
		rival = r.rivalOf(ctx, instance, left)
	}
	if rival.ID != "" {
		w.err = errSuperseded
		return w, rival
	}
	ctx, cancel := fleet.WithTimeout(ctx, r.Timeout)
	defer cancel()
	ctx, supersede := context.WithCancelCause(ctx)
	var search sync.WaitGroup
	if instance.Ours {
		search.Go(func() {
			rival = r.awaitRival(ctx, instance, left)
			if rival.ID != "" {
				supersede(errSuperseded)
			}
		})
	}
	w.outcome, w.err = r.Waiter.Wait(ctx, instance.ID)
	w.outcome.Address = cmp.Or(instance.IP, w.outcome.Address)
	supersede(nil)
	search.Wait()
	return w, rival
}

// introduce says which instance is waited for, and how one that was found differs from what was asked.
func (r Run) introduce(i Instance) string {
	if i.Ours {
		return fmt.Sprintf("launched %s, waiting for up to %v", i.ID, r.Timeout)
	}
	text := fmt.Sprintf("found %s, which was launched earlier for this run, waiting for up to %v", i.ID, r.Timeout)
	if i.Type != "" && i.Type != r.Spec.Type {
		text += fmt.Sprintf("; its type is %s, not %s", i.Type, r.Spec.Type)
	}
	if i.Image != "" && i.Image != r.Spec.Image {
		text += fmt.Sprintf("; its image is %s, not %s", i.Image, r.Spec.Image)
	}
	return text
}

// rivalOf returns an older instance of the same run, or none. Of two callers, only one can find such an instance.
func (r Run) rivalOf(ctx context.Context, ours Instance, left []Instance) Instance {
	others := r.others(ctx, append(slices.Clone(left), ours))
	if len(others) > 0 && byAge(others[0], ours) < 0 {
		return others[0]
	}
	return Instance{}
}

func (r Run) awaitRival(ctx context.Context, ours Instance, left []Instance) Instance {
	ctx, cancel := context.WithTimeout(ctx, rivalWindow)
	defer cancel()
	for retry.Sleep(ctx, rivalPause) == nil {
		if rival := r.rivalOf(ctx, ours, left); rival.ID != "" {
			return rival
		}
	}
	return Instance{}
}

// finish acts on the decision about an instance. It returns how the wait has ended, with what became of the instance.
func (r Run) finish(ctx context.Context, w waited) (fleet.Outcome, error) {
	outcome := w.outcome
	heard := outcome.State != ""
	decision := DecideTermination(WaitResult{
		Err:              w.err,
		Ours:             w.instance.Ours,
		WasReady:         outcome.WasReady,
		Unreadable:       outcome.Unreadable != nil,
		ReportsElsewhere: r.ReportsElsewhere && !heard,
		MayHaveTime:      r.TimeoutIsGuess && heard,
		Interrupted:      ctx.Err() != nil,
		Keep:             r.Keep,
	})
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endTimeout)
	defer cancel()
	id := w.instance.ID
	switch decision {
	case KeepReady, KeepRequested:
		return outcome, w.err
	case Terminate:
		r.Launcher.Note("terminating " + id)
		if err := r.Launcher.Terminate(ctx, id); err != nil {
			return outcome, errors.Join(w.err, fmt.Errorf("%s is still running: %w", id, err))
		}
		outcome.Gone = "terminated"
		return outcome, errors.Join(w.err, r.deleteNode(ctx, outcome))
	case DeleteNode:
		return outcome, errors.Join(w.err, r.deleteNode(ctx, outcome))
	case KeepInterrupted:
		return outcome, fmt.Errorf("interrupted: %s was not terminated, and the same run id finds it again", id)
	case KeepUnreadable:
		return outcome, fmt.Errorf("%w; %s was not terminated: %w", w.err, id, outcome.Unreadable)
	default:
		return outcome, fmt.Errorf("%w; %s was not terminated: %s", w.err, id, decision)
	}
}

func (r Run) deleteNode(ctx context.Context, outcome fleet.Outcome) error {
	if r.Waiter.Cluster == nil {
		return nil
	}
	if err := r.Waiter.Cluster.DeleteNode(ctx, outcome.InstanceID, outcome.NodeName, outcome.Address); err != nil {
		return fmt.Errorf("delete the Node of %s: %w", outcome.InstanceID, err)
	}
	return nil
}
