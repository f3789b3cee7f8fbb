package report

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
)

// This file says which Status is the answer to which lifecycle hook.

const inService = "InService"

// launchHook waits for the node to be ready, warm or failed.
type launchHook struct{ *lifecycleHook }

// transition names the lifecycle transition that a Status would complete.
func (h launchHook) transition(ctx context.Context, status bootstrap.Status) (string, error) {
	switch status.State {
	case bootstrap.Warm:
		return "Warmed", nil // even if the target has changed since: that transition is for the next run to complete
	case bootstrap.Terminated:
		return "Terminated", nil
	case bootstrap.Failed:
		// ABANDON is the answer to every launch, and the metadata service may be why the node has failed.
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		target, _ := h.env.Machine.LifecycleTarget(ctx)
		return transitionTo(target), nil
	default:
		target, err := h.env.Machine.LifecycleTarget(ctx)
		return transitionTo(target), err
	}
}

// transitionTo cuts a target state such as Warmed:Stopped down to its first word.
func transitionTo(target string) string {
	transition, _, _ := strings.Cut(cmp.Or(target, inService), ":")
	return transition
}

// dedupKey has a launch answered on every boot, since an instance that
// went back into a warm pool and out again looks like one that has rebooted.
func (h launchHook) dedupKey(ctx context.Context, status bootstrap.Status) (string, error) {
	transition, err := h.transition(ctx, status)
	if transition == inService {
		transition += " " + status.BootID
	}
	return transition, err
}

func (h launchHook) Send(ctx context.Context, status bootstrap.Status) error {
	if status.State.IsTornDown() {
		return ErrNotSent
	}
	if IsProgress(status) {
		return h.heartbeat(ctx, status)
	}
	transition, err := h.transition(ctx, status)
	switch {
	case err != nil:
		return err
	case status.State == bootstrap.Ready && transition != inService:
		return ErrNotSent // a node that is leaving service has no launch to complete
	case status.State == bootstrap.Failed:
		return h.complete(ctx, status, "ABANDON")
	}
	return h.complete(ctx, status, "CONTINUE")
}

// terminationHook waits for the teardown. Auto Scaling also has it wait for an instance
// that goes back into a warm pool, which needs none.
type terminationHook struct{ *lifecycleHook }

// awaited returns the target state if the hook is waiting for this Status, and else "".
func (h terminationHook) awaited(ctx context.Context, status bootstrap.Status) (string, error) {
	if status.State != bootstrap.Terminated && status.State != bootstrap.Ready {
		return "", nil
	}
	target, err := h.env.Machine.LifecycleTarget(ctx)
	isTornDown := status.State == bootstrap.Terminated && cloud.IsTerminatedTarget(target)
	isParked := status.State == bootstrap.Ready && cloud.IsWarmTarget(target)
	if isTornDown || isParked {
		return target, nil
	}
	return "", err
}

func (h terminationHook) dedupKey(ctx context.Context, status bootstrap.Status) (string, error) {
	target, err := h.awaited(ctx, status)
	return cmp.Or(target, inService), err
}

func (h terminationHook) Send(ctx context.Context, status bootstrap.Status) error {
	if status.State == bootstrap.Terminating && status.Termination.Reason == bootstrap.ScaleIn {
		return h.heartbeat(ctx, status)
	}
	target, err := h.awaited(ctx, status)
	if target == "" {
		return cmp.Or(err, ErrNotSent)
	}
	return h.complete(ctx, status, "CONTINUE")
}
