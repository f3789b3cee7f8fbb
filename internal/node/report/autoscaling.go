package report

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

const (
	// heartbeatPause spares an API whose rate a whole account shares. A hook's timeout is at least 30 s.
	heartbeatPause = 8 * time.Second
	// earlyWindow is how long "no active lifecycle action" may mean that we are early, and not that there is none.
	earlyWindow = 5 * time.Minute
)

// lifecycleHook is the calls that keep a hook of Auto Scaling waiting, and complete it.
type lifecycleHook struct {
	Group, Hook string
	env         Env

	mu            sync.Mutex
	client        *autoscaling.Client
	lastHeartbeat time.Time
}

func (h *lifecycleHook) complete(ctx context.Context, status bootstrap.Status, result string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.connect(ctx); err != nil {
		return err
	}
	_, err := h.client.CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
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
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.connect(ctx); err != nil {
		return err
	}
	isAtWork := status.State == bootstrap.Running || status.State == bootstrap.Terminating
	if isAtWork && time.Since(h.lastHeartbeat) < heartbeatPause {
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
