package kube

import (
	"context"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

var leases = schema.GroupVersionResource{Group: "coordination.k8s.io", Version: "v1", Resource: "leases"}

// leasePause is the time between two looks at a lease. A node may get its own, but not watch it.
const leasePause = time.Second

type lease struct {
	Spec struct{ RenewTime string }
}

// AwaitHeartbeat waits until a Node's kubelet renews its lease, which it does every 10 s.
// A Node stays Ready for most of a minute after its kubelet has died, so only this shows that it lives now.
// Where the credentials show no lease, there is nothing to wait for.
func AwaitHeartbeat(ctx context.Context, c *Client, name string) error {
	var first string
	for {
		renewed, err := lastRenewal(ctx, c, name)
		switch status := retry.Status(err); {
		case status == http.StatusNotFound || status == http.StatusForbidden:
			return nil
		case err == nil && first == "":
			first = renewed
		case err == nil && renewed != first:
			return nil
		}
		if err == nil || ctx.Err() != nil && first != "" {
			err = bootstrap.Failf(bootstrap.NodeNotReady, "the kubelet of %s has sent no heartbeat since %s", name, first).
				WithHint("See why it has stopped with: journalctl -u kubelet")
		}
		if retry.Sleep(ctx, leasePause) != nil {
			return err
		}
	}
}

func lastRenewal(ctx context.Context, c *Client, name string) (string, error) {
	var found lease
	err := c.call(ctx, func(ctx context.Context) error {
		object, err := c.api.Resource(leases).Namespace("kube-node-lease").Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			found, err = decode[lease](object)
		}
		return err
	})
	return found.Spec.RenewTime, err
}
