package kube

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

var selfReviews = schema.GroupVersionResource{
	Group: "authentication.k8s.io", Version: "v1", Resource: "selfsubjectreviews",
}

// OwnNode makes one attempt to learn the name under which this machine's kubelet registers. It is "" if nothing
// tells yet. A kubelet's credentials carry the name. Others may show a Node with the expected one, or this boot's id.
func OwnNode(ctx context.Context, c *Client, expected, bootID string) (string, error) {
	user, err := whoAmI(ctx, c)
	if !isHidden(err) {
		return "", err
	}
	if name, isKubelet := strings.CutPrefix(user, "system:node:"); isKubelet {
		return name, nil
	}
	_, err = c.getNode(ctx, expected)
	if err == nil {
		return expected, nil
	}
	if !isHidden(err) {
		return "", err
	}
	name, err := nodeOfBoot(ctx, c, bootID)
	if isHidden(err) {
		return name, nil
	}
	return "", err
}

// isHidden reports whether an error is none, or only says that there is nothing to see with these credentials.
func isHidden(err error) bool {
	return err == nil || retry.Status(err) == http.StatusNotFound || retry.Status(err) == http.StatusForbidden
}

func whoAmI(ctx context.Context, c *Client) (string, error) {
	request := json.RawMessage(`{"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}`)
	answer, err := create(ctx, c, c.api.Resource(selfReviews), request)
	if err != nil {
		return "", err
	}
	user, _, err := unstructured.NestedString(answer.Object, "status", "userInfo", "username")
	return user, err
}

func nodeOfBoot(ctx context.Context, c *Client, bootID string) (string, error) {
	all, err := listNodes(ctx, c, metav1.ListOptions{ResourceVersion: "0"}) // from the cache
	for _, n := range all {
		if n.Status.NodeInfo.BootID == bootID {
			return n.Metadata.Name, nil
		}
	}
	return "", err
}
