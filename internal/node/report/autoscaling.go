package report

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

const (
	// heartbeatPause spares an API whose rate a whole account shares. A hook's timeout is at least 30 s.
	heartbeatPause = 8 * time.Second
	// earlyWindow is how long "no active lifecycle action" may mean that we are early, and not that there is none.
	earlyWindow = 5 * time.Minute

	inService = "InService"
)

// lifecycleHook keeps a launch lifecycle hook waiting, and then completes it.
type lifecycleHook struct {
	config.AutoScaling
	env Env

	mu            sync.Mutex
	client        *autoscaling.Client
	lastHeartbeat time.Time
}

// transition names the lifecycle transition that a Status would complete.
func (h *lifecycleHook) transition(ctx context.Context, status bootstrap.Status) (string, error) {
	switch status.State {
	case bootstrap.Warm:
		return "Warmed", nil // even if the target has changed since: that transition is for the next run to complete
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
func (h *lifecycleHook) dedupKey(ctx context.Context, status bootstrap.Status) (string, error) {
	transition, err := h.transition(ctx, status)
	if transition == inService {
		transition += " " + status.BootID
	}
	return transition, err
}

func (h *lifecycleHook) Send(ctx context.Context, status bootstrap.Status) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.connect(ctx); err != nil {
		return err
	}
	if IsProgress(status) {
		return h.heartbeat(ctx, status)
	}
	transition, err := h.transition(ctx, status)
	if err != nil {
		return err
	}
	if status.State == bootstrap.Ready && transition != inService {
		return ErrNotSent // a node that is leaving service has no launch to complete
	}
	result := "CONTINUE"
	if status.State == bootstrap.Failed {
		result = "ABANDON"
	}
	_, err = h.client.CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
		AutoScalingGroupName:  &h.Group,
		LifecycleHookName:     &h.Hook,
		InstanceId:            &status.InstanceID,
		LifecycleActionResult: aws.String(result),
	})
	err = transport.AWSError(err)
	if retry.Code(err) != "ValidationError" {
		return err
	}
	err = fmt.Errorf("%w: %w", ErrNotWaiting, err)
	if time.Since(status.Updated.Time) < earlyWindow {
		return retry.Transient(err)
	}
	return err
}

func (h *lifecycleHook) Reach(ctx context.Context) error {
	if err := h.connect(ctx); err != nil {
		return err
	}
	_, err := h.client.DescribeAccountLimits(ctx, nil)
	return ignoreRefusal(transport.AWSError(err))
}

func (h *lifecycleHook) heartbeat(ctx context.Context, status bootstrap.Status) error {
	if status.State == bootstrap.Running && time.Since(h.lastHeartbeat) < heartbeatPause {
		return ErrNotSent
	}
	_, err := h.client.RecordLifecycleActionHeartbeat(ctx, &autoscaling.RecordLifecycleActionHeartbeatInput{
		AutoScalingGroupName: &h.Group,
		LifecycleHookName:    &h.Hook,
		InstanceId:           &status.InstanceID,
	})
	err = transport.AWSError(err)
	mayBeLate := retry.IsDenied(err) && time.Since(status.Started.Time) < time.Minute
	if !retry.IsTransient(err) && !mayBeLate {
		h.lastHeartbeat = time.Now()
	}
	if retry.Code(err) == "ValidationError" && status.WillRetry() {
		return ErrNotSent // no hook waits for a later boot
	}
	return err
}

func (h *lifecycleHook) connect(ctx context.Context) (err error) {
	if h.Group == "" {
		if h.Group, err = h.env.Machine.Tag(ctx, "aws:autoscaling:groupName"); err != nil {
			err = fmt.Errorf("the config names no group, and the tag aws:autoscaling:groupName: %w", err)
			return bootstrap.AsFailure(err, bootstrap.ConfigInvalid).
				WithHint("Name the group in the reporter, or let the node read its tags.")
		}
	}
	if h.client == nil {
		cfg, err := h.env.Machine.RegionalAWS(ctx)
		if err != nil {
			return err
		}
		h.client = autoscaling.NewFromConfig(cfg)
	}
	return nil
}
