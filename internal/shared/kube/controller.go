package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// This file is what a controller does with a node's Node, and the node itself may not.

// Sighting is what a Node's condition says of its bootstrap.
type Sighting struct {
	Node, Address string
	State         bootstrap.State
	// Reason is set for a failure.
	Reason  bootstrap.Reason
	Message string
}

// instanceSuffix ends the message of a condition. A Node's name and address may be those of an earlier instance.
func instanceSuffix(instanceID string) string { return " (instance " + instanceID + ")" }

// AwaitInstance watches for an instance's Node until it is bootstrapped or has failed.
// It calls seen for every sighting.
func (c *Client) AwaitInstance(ctx context.Context, instanceID string, seen func(Sighting)) error {
	return await(ctx, c, c.api.Resource(nodes), metav1.ListOptions{}, func(all []node) error {
		for _, n := range all {
			s, ours := n.sighting(instanceID)
			if !ours {
				continue
			}
			seen(s)
			if s.State != bootstrap.Running {
				return nil
			}
		}
		return notYet{bootstrap.Failf(bootstrap.NodeNotReady, "no Node of %s has %s=True", instanceID, Bootstrapped)}
	})
}

// sighting reads the Node's condition, and reports whether this instance has published it.
func (n node) sighting(instanceID string) (s Sighting, ours bool) {
	published := n.Status.Conditions.of(Bootstrapped)
	message, ours := strings.CutSuffix(published.Message, instanceSuffix(instanceID))
	if !ours {
		return Sighting{}, false
	}
	s = Sighting{Node: n.Metadata.Name, Address: n.internalIP(), Message: message}
	switch {
	case published.isTrue():
		s.State = bootstrap.Ready
	case published.Reason == bootstrapping:
		s.State = bootstrap.Running
	default:
		s.State = bootstrap.Failed
		s.Reason = bootstrap.Reason(published.Reason)
	}
	return s, true
}

// Admit sets labels on a Node, and removes the taints with these keys.
func (c *Client) Admit(ctx context.Context, name string, labels map[string]string, untaint []string) error {
	return retry.Do(ctx, retry.DefaultTimeout, func() error {
		n, err := c.getNode(ctx, name)
		if err != nil {
			return err
		}
		kept := slices.DeleteFunc(n.Spec.Taints, func(t taint) bool { return slices.Contains(untaint, t.Key) })
		// The version makes this fail if somebody else has just changed the taints.
		patch := encode(map[string]json.RawMessage{
			"metadata": encode(metadata{Version: n.Metadata.Version, Labels: labels}),
			"spec":     encode(map[string][]taint{"taints": kept}),
		})
		err = c.call(ctx, func(ctx context.Context) error {
			_, err := c.api.Resource(nodes).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
			return err
		})
		if retry.Status(err) == http.StatusConflict {
			return retry.Transient(err)
		}
		return err
	})
}

// DeleteNode deletes an instance's Node, if it has one. The name may come from the node's
// own report, so a Node that belongs to another machine is not deleted.
func (c *Client) DeleteNode(ctx context.Context, instanceID, name, address string) error {
	name = cmp.Or(name, instanceID)
	err := retry.Do(ctx, retry.DefaultTimeout, func() error {
		n, err := c.getNode(ctx, name)
		if err != nil {
			return err
		}
		if !shouldDeleteNode(n, instanceID, address) {
			return nil
		}
		return c.call(ctx, func(ctx context.Context) error {
			return c.api.Resource(nodes).Delete(ctx, name, metav1.DeleteOptions{})
		})
	})
	return ignoreStatus(http.StatusNotFound, err)
}

func (n node) internalIP() string {
	for _, address := range n.Status.Addresses {
		if address.Type == "InternalIP" {
			return address.Address
		}
	}
	return ""
}

// shouldDeleteNode reports whether a Node belongs to a terminated instance. If the Node has our condition,
// that alone decides. Otherwise its name, its provider id or its address must match. address may be empty.
func shouldDeleteNode(n node, instanceID, address string) bool {
	if message := n.Status.Conditions.of(Bootstrapped).Message; message != "" {
		return strings.HasSuffix(message, instanceSuffix(instanceID))
	}
	nameMatches := strings.Contains(n.Metadata.Name, instanceID)
	providerMatches := strings.HasSuffix(n.Spec.ProviderID, "/"+instanceID)
	addressMatches := address != "" && n.internalIP() == address
	return nameMatches || providerMatches || addressMatches
}
