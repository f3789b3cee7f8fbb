package kube

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// Bootstrapped is the type of the condition that a node publishes.
const Bootstrapped = "NodeBootstrapped"

// Its reasons while the bootstrap is running, and from a teardown on.
const (
	bootstrapping = "Bootstrapping"
	terminating   = "Terminating"
)

// A condition has no fields of our own, so its message holds what a controller must know.
const (
	// finishedOnBoot is followed by the boot's id. The first release has named none.
	finishedOnBoot = "all steps have finished on boot "
	// willRetry follows the message of a failure.
	willRetry = "; the node will try again"
)

// ErrNoNode says that the Node has not registered yet.
var ErrNoNode = errors.New("there is no such Node")

// Publish shows a Status as the Node's condition and as an Event. Neither gets a
// script's output. It makes one attempt, and returns ErrNoNode while there is no Node.
func (c *Client) Publish(ctx context.Context, status bootstrap.Status) error {
	shown := conditionFor(status)
	// A bare PATCH: a node may not GET its own status.
	patch := encode(map[string]map[string]conditions{"status": {"conditions": {shown}}})
	err := c.call(ctx, func(ctx context.Context) error {
		_, err := c.api.Resource(nodes).
			Patch(ctx, status.NodeName, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
		return err
	})
	if retry.Status(err) == http.StatusNotFound {
		return ErrNoNode
	}
	if err != nil {
		return err
	}
	_, err = create(ctx, c, c.api.Resource(events).Namespace("default"), eventFor(status, shown))
	return ignoreStatus(http.StatusConflict, err)
}

func conditionFor(status bootstrap.Status) condition {
	now := status.Updated.Truncate(time.Second)
	shown := condition{
		Type:       Bootstrapped,
		Status:     "False",
		Reason:     bootstrapping,
		Message:    "in phase " + status.Phase,
		Heartbeat:  now,
		Transition: status.Started.Truncate(time.Second),
	}
	switch {
	case status.State == bootstrap.Ready:
		shown.Status = "True"
		shown.Reason = "Bootstrapped"
		shown.Message = finishedOnBoot + status.BootID
		shown.Transition = now
	case status.Termination != nil:
		shown.Reason = terminating
		shown.Message = string(status.State) + " for " + string(status.Termination.Reason)
		shown.Transition = status.Termination.Started.Truncate(time.Second)
	case status.Error != nil:
		shown.Reason = string(status.Error.Detail.Reason)
		shown.Message = status.Error.Message
	}
	if status.WillRetry() {
		shown.Message += willRetry
	}
	if status.State == bootstrap.Ready && status.Update != nil && status.Update.Started.After(status.Started.Time) {
		shown.Transition = time.Time{} // an update is not a transition
	}
	shown.Message += instanceSuffix(status.InstanceID)
	return shown
}

func eventFor(status bootstrap.Status, shown condition) event {
	eventType := "Normal"
	if status.State != bootstrap.Ready && status.Error != nil {
		eventType = "Warning"
	}
	// The name is derived from the content, so a retry creates no duplicate.
	id := sha256.Sum256(fmt.Append(nil, status.BootID, status.Started.UnixMilli(), shown.Reason, shown.Message))
	return event{
		APIVersion: "v1",
		Kind:       "Event",
		Metadata:   metadata{Name: fmt.Sprintf("%.200s.%x", status.NodeName, id[:8])},
		// kubectl describe finds a Node's Events by its name in place of its UID.
		About:   reference{Kind: "Node", Name: status.NodeName, UID: status.NodeName},
		Type:    eventType,
		Reason:  shown.Reason,
		Message: shown.Message,
		Source:  map[string]string{"component": "nodeboot", "host": status.NodeName},
		First:   shown.Heartbeat,
		Last:    shown.Heartbeat,
		Count:   1,
	}
}
