package report

import (
	"context"
	"errors"
	"fmt"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/join"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

// nodeCondition shows the Status on the Node, once there are credentials for that.
type nodeCondition struct {
	kubeconfig string
	root       layout.Root
	transport  *transport.Transport
}

// Kubernetes returns the receiver that every Kubernetes node has without naming it.
func Kubernetes(kubeconfig string, root layout.Root, t *transport.Transport) Target {
	return Target{
		Reporter:     nodeCondition{kubeconfig, root, t},
		Name:         "Kubernetes",
		Identity:     "Kubernetes",
		ProgressWait: orderedWait,
		Overwrites:   true,
	}
}

func (n nodeCondition) Send(ctx context.Context, status bootstrap.Status) error {
	if status.InstanceID == "" || join.Foreign(n.root, status.InstanceID) {
		return ErrNotSent
	}
	client, err := kube.Open(n.kubeconfig, n.transport.Proxy)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	err = client.Publish(ctx, status)
	if errors.Is(err, kube.ErrNoNode) {
		return ErrNotSent
	}
	return err
}

// Reach leaves the API server to the checks of the join.
func (nodeCondition) Reach(context.Context) error { return nil }
