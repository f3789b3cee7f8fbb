package kube

import (
	"context"
	"crypto/sha256"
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

// bootstrapping is its reason while the node is at work.
const bootstrapping = "Bootstrapping"

// Accepted makes a request as the node, to learn whether its credentials work.
func (c *Client) Accepted(ctx context.Context, name string) error {
	return unless(http.StatusNotFound, c.findNode(ctx, name))
}

func (c *Client) findNode(ctx context.Context, name string) error {
	_, err := retry.Value(ctx, retry.DefaultTimeout, func() (node, error) { return c.getNode(ctx, name) })
	return err
}

func (c *Client) getNode(ctx context.Context, name string) (n node, err error) {
	err = c.call(ctx, func(ctx context.Context) error {
		object, err := c.api.Resource(nodes).Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			n, err = decode[node](object)
		}
		return err
	})
	return n, err
}

func unless(status int, err error) error {
	if retry.Status(err) == status {
		return nil
	}
	return err
}

// HasNode reports whether these credentials show a Node of that name.
func (c *Client) HasNode(ctx context.Context, name string) (bool, error) {
	err := c.findNode(ctx, name)
	return err == nil, unless(http.StatusForbidden, unless(http.StatusNotFound, err))
}

// AwaitNode waits until the Node exists.
func (c *Client) AwaitNode(ctx context.Context, name string) error {
	return await(ctx, c, c.api.Resource(nodes), named(name), func(found []node) error {
		if len(found) == 0 {
			return notYet{bootstrap.Failf(bootstrap.JoinFailed, "no Node named %s has registered", name)}
		}
		return nil
	})
}

// AwaitReady waits until the Node is Ready on this boot.
func (c *Client) AwaitReady(ctx context.Context, name, bootID string) error {
	return await(ctx, c, c.api.Resource(nodes), named(name), func(found []node) error { return judgeNode(found, name, bootID) })
}

func judgeNode(found []node, name, bootID string) error {
	var why string
	switch {
	case len(found) == 0:
		why = "does not exist"
	case found[0].Status.NodeInfo.BootID != bootID:
		why = "has not heard from its kubelet since this boot"
	case !found[0].Status.Conditions.of("Ready").holds():
		why = "is not Ready: " + found[0].Status.Conditions.of("Ready").String()
	default:
		return nil
	}
	return notYet{bootstrap.Failf(bootstrap.NodeNotReady, "the Node %s %s", name, why)}
}

// Publish shows a Status as the Node's condition and as an Event. It makes one
// attempt, and does nothing while there is no Node. Neither gets a script's output.
func (c *Client) Publish(ctx context.Context, status bootstrap.Status) error {
	now := status.Updated.Truncate(time.Second)
	shown, kind := condition{Bootstrapped, "False", bootstrapping, "in phase " + status.Phase, now, status.Started.Truncate(time.Second)}, "Normal"
	if status.State == bootstrap.Ready {
		shown = condition{Bootstrapped, "True", "Bootstrapped", "all steps have finished", now, now}
	} else if status.Error != nil {
		shown.Reason, shown.Message, kind = string(status.Error.Detail.Reason), status.Error.Message, "Warning"
	}
	if status.Update != nil && status.Update.Started.After(status.Started.Time) {
		shown.Transition = time.Time{} // an update changes nothing here
	}
	shown.Message += signature(status.InstanceID)
	// A bare PATCH: a node may not GET its own status.
	patch := encode(map[string]map[string]conditions{"status": {"conditions": {shown}}})
	if err := c.call(ctx, func(ctx context.Context) error {
		_, err := c.api.Resource(nodes).Patch(ctx, status.NodeName, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
		return err
	}); err != nil {
		return unless(http.StatusNotFound, err)
	}
	// The name makes a repeat harmless. kubectl describe finds a Node's Events by its name in place of its UID.
	id := sha256.Sum256(fmt.Append(nil, status.BootID, status.Started.UnixMilli(), shown.Reason, shown.Message))
	_, err := create(ctx, c, c.api.Resource(events).Namespace("default"), event{
		APIVersion: "v1", Kind: "Event", Metadata: metadata{Name: fmt.Sprintf("%.200s.%x", status.NodeName, id[:8])},
		About: reference{"Node", status.NodeName, status.NodeName}, Type: kind, Reason: shown.Reason, Message: shown.Message,
		Source: map[string]string{"component": "nodeboot", "host": status.NodeName}, First: now, Last: now, Count: 1,
	})
	return unless(http.StatusConflict, err)
}
