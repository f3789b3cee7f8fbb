package kube

import (
	"context"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// Accepted makes a request as the node, to learn whether its credentials work.
func (c *Client) Accepted(ctx context.Context, name string) error {
	return ignoreStatus(http.StatusNotFound, c.findNode(ctx, name))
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

// HasNode reports whether these credentials show a Node of that name.
func (c *Client) HasNode(ctx context.Context, name string) (bool, error) {
	err := c.findNode(ctx, name)
	if err != nil && isHidden(err) {
		return false, nil
	}
	return err == nil, err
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
	return await(ctx, c, c.api.Resource(nodes), named(name), func(found []node) error {
		return checkNodeReady(found, name, bootID)
	})
}

func checkNodeReady(found []node, name, bootID string) error {
	var why string
	switch {
	case len(found) == 0:
		why = "does not exist"
	case found[0].Status.NodeInfo.BootID != bootID:
		why = "has not heard from its kubelet since this boot"
	case !found[0].Status.Conditions.of("Ready").isTrue():
		why = "is not Ready: " + found[0].Status.Conditions.of("Ready").String()
	default:
		return nil
	}
	return notYet{bootstrap.Failf(bootstrap.NodeNotReady, "the Node %s %s", name, why)}
}

// listNodes makes one attempt to list Nodes.
func listNodes(ctx context.Context, c *Client, which metav1.ListOptions) ([]node, error) {
	var list *unstructured.UnstructuredList
	err := c.call(ctx, func(ctx context.Context) (err error) {
		list, err = c.api.Resource(nodes).List(ctx, which)
		return err
	})
	if err != nil {
		return nil, err
	}
	return decodeAll[node](list)
}
