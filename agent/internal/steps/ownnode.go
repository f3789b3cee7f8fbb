package steps

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/internal/node/join"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// This file is how steps wait on this machine's own Node. Only kubeadm is told its name: nodeadm and others choose it.

// nodeName returns the name of this machine's Node, as far as it is known.
func (e *Env) nodeName() string {
	if e.KubeletName == nil {
		return e.Config.Node.Name
	}
	return cmp.Or(e.KubeletName(), e.Config.Node.Name)
}

// nodeWait waits for something of the Node with a name.
type nodeWait func(ctx context.Context, client *kube.Client, name string) error

// asNode waits with the node's credentials, and ends early if its kubelet keeps crashing.
func asNode(ctx context.Context, a *attempt, wait nodeWait) error {
	work := func(ctx context.Context) error {
		// The kubelet writes the credentials a moment after it has started.
		client, err := retry.Value(ctx, retry.DefaultTimeout, func() (*kube.Client, error) {
			client, err := kube.Open(a.env.NodeKubeconfig(), a.env.Transport.Proxy)
			return client, retry.Transient(err)
		})
		if err != nil {
			return err
		}
		return ownNode{attempt: a, client: client}.await(ctx, wait)
	}
	return join.Watching(ctx, work, a.joiner().WatchKubelet)
}

type ownNode struct {
	attempt *attempt
	client  *kube.Client
}

var errRenamed = errors.New("the kubelet has another name")

func (n ownNode) await(ctx context.Context, wait nodeWait) error {
	env := n.attempt.env
	known, err := n.learnName(ctx)
	if err != nil {
		return err
	}
	if env.Config.Join == nil { // the credentials may be those of a machine outside the cluster
		if isNode, err := n.client.HasNode(ctx, env.nodeName()); !isNode {
			return err
		}
	}
	work := func(ctx context.Context) error { return wait(ctx, n.client, env.nodeName()) }
	if known {
		return work(ctx)
	}
	err = join.Watching(ctx, work, n.watchName)
	if errors.Is(err, errRenamed) {
		return work(ctx)
	}
	return err
}

// learnName asks the cluster once, and records the answer. Its only error is one of the state.
func (n ownNode) learnName(ctx context.Context) (known bool, err error) {
	env := n.attempt.env
	name, _ := kube.OwnNode(ctx, n.client, env.nodeName(), env.BootID) // the wait itself reports what is wrong
	if name == "" || name == env.nodeName() {
		return name != "", nil
	}
	n.attempt.note("the kubelet's name for this node is " + name)
	if name == env.Config.Node.Name {
		name = ""
	}
	return true, state.Failure(env.KeepKubeletName(name))
}

// watchName returns errRenamed if the name turns out to be another, and nil when it is confirmed or ctx ends.
func (n ownNode) watchName(ctx context.Context) error {
	const maxPause = 30 * time.Second // each look may list all Nodes, and a whole group may be joining
	before := n.attempt.env.nodeName()
	for pause := time.Second; retry.Sleep(ctx, pause) == nil; pause = min(2*pause, maxPause) {
		known, err := n.learnName(ctx)
		switch {
		case err != nil:
			return err
		case n.attempt.env.nodeName() != before:
			return errRenamed
		case known:
			return nil
		}
	}
	return nil
}
