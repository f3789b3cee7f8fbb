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

// signature ends the message of a condition. A Node's name and address may be those of an earlier instance.
func signature(instanceID string) string { return " (instance " + instanceID + ")" }

// AwaitInstance watches for an instance's Node until it is bootstrapped or has failed. seen is told of every sighting.
func (c *Client) AwaitInstance(ctx context.Context, instanceID string, seen func(Sighting)) error {
	return await(ctx, c, c.api.Resource(nodes), metav1.ListOptions{}, func(all []node) error {
		for _, n := range all {
			said := n.Status.Conditions.of(Bootstrapped)
			message, ours := strings.CutSuffix(said.Message, signature(instanceID))
			if !ours {
				continue
			}
			s := Sighting{Node: n.Metadata.Name, Address: n.internalIP(), State: bootstrap.Running, Message: message}
			if said.holds() {
				s.State = bootstrap.Ready
			} else if said.Reason != bootstrapping {
				s.State, s.Reason = bootstrap.Failed, bootstrap.Reason(said.Reason)
			}
			if seen(s); s.State != bootstrap.Running {
				return nil
			}
		}
		return notYet{bootstrap.Failf(bootstrap.NodeNotReady, "no Node of %s has %s=True", instanceID, Bootstrapped)}
	})
}

// Admit sets labels on a Node, and lifts the taints with these keys.
func (c *Client) Admit(ctx context.Context, name string, labels map[string]string, untaint []string) error {
	return retry.Do(ctx, retry.DefaultTimeout, func() error {
		n, err := c.getNode(ctx, name)
		if err != nil {
			return err
		}
		kept := slices.DeleteFunc(n.Spec.Taints, func(t taint) bool { return slices.Contains(untaint, t.Key) })
		// The version makes this fail if somebody else has just changed the taints.
		patch := encode(map[string]json.RawMessage{
			"metadata": encode(metadata{Version: n.Metadata.Version, Labels: labels}), "spec": encode(map[string][]taint{"taints": kept}),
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

// DeleteNode deletes an instance's Node, if it has one. The name may be the node's own word,
// so a Node that is another machine's is left alone.
func (c *Client) DeleteNode(ctx context.Context, instanceID, name, address string) error {
	name = cmp.Or(name, instanceID)
	return unless(http.StatusNotFound, retry.Do(ctx, retry.DefaultTimeout, func() error {
		n, err := c.getNode(ctx, name)
		if err != nil || !n.belongsTo(instanceID, address) {
			return err
		}
		return c.call(ctx, func(ctx context.Context) error {
			return c.api.Resource(nodes).Delete(ctx, name, metav1.DeleteOptions{})
		})
	}))
}

func (n node) internalIP() string {
	for _, address := range n.Status.Addresses {
		if address.Type == "InternalIP" {
			return address.Address
		}
	}
	return ""
}

func (n node) belongsTo(instanceID, address string) bool {
	if said := n.Status.Conditions.of(Bootstrapped).Message; said != "" {
		return strings.HasSuffix(said, signature(instanceID))
	}
	return strings.Contains(n.Metadata.Name, instanceID) || strings.HasSuffix(n.Spec.ProviderID, "/"+instanceID) || address != "" && n.internalIP() == address
}
