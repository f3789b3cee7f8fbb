package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/join"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

const defaultJoinTimeout = 5 * time.Minute

// errWarm ends a run that goes on when the instance leaves its warm pool.
var errWarm = errors.New("this instance is bound for a warm pool; it joins when it is put in service")

// warmSteps stops an instance of a warm pool before it joins, since it is about to be stopped.
func (n *node) warmSteps() []*step {
	if !slices.ContainsFunc(n.config().Report, func(r config.Reporter) bool { return r.AutoScaling != nil }) {
		return nil
	}
	return []*step{{
		identity: "in-service", name: "in-service", summary: "stop here if the instance is bound for a warm pool",
		reason: bootstrap.MetadataUnavailable,
		run: func(ctx context.Context, _ *attempt) error {
			target, err := n.machine.LifecycleTarget(ctx)
			if strings.HasPrefix(target, "Warmed:") {
				return errWarm
			}
			return err
		},
	}}
}

func (n *node) joinSteps() []*step {
	j := n.config().Join
	if j == nil {
		return nil
	}
	timeout := cmp.Or(j.Timeout, defaultJoinTimeout)
	inTime := func(ctx context.Context, work func(context.Context) error) error {
		return within(ctx, time.Now().Add(timeout), bootstrap.Failf(bootstrap.JoinFailed, "join.timeout of %v ran out", timeout), work)
	}
	s := &step{identity: j.Identity(), retries: j.Retries, reason: bootstrap.JoinFailed}
	var act func(join.Joiner, context.Context) error
	switch {
	case j.Kubeadm != nil:
		s.name, s.summary, act = "kubeadm", "join "+j.Kubeadm.Endpoint+" as "+n.config().Node.Name, func(j join.Joiner, ctx context.Context) error {
			_, err := j.WithKubeadm(ctx)
			return err
		}
	case j.EKS != nil:
		s.name, s.summary, s.everyBoot, act = "eks", "have nodeadm start the kubelet", true, join.Joiner.WithEKS
	default:
		s.name, s.summary, act = "command", "run "+quoted(j.Command), joinByCommand
	}
	s.run = func(ctx context.Context, a *attempt) error {
		return inTime(ctx, func(ctx context.Context) error { return act(n.joiner(a), ctx) })
	}
	if n.nodeKubeconfig() == "" {
		return []*step{s}
	}
	// A join can return before there is a Node, or succeed without ever making one.
	return []*step{s, {
		identity: "registered " + j.Identity(), name: "registered", summary: "wait for the Node " + n.config().Node.Name,
		reason: bootstrap.JoinFailed,
		run: func(ctx context.Context, a *attempt) error {
			return inTime(ctx, n.asNode(a, func(ctx context.Context, client *kube.Client) error {
				return client.AwaitNode(ctx, n.config().Node.Name)
			}))
		},
	}}
}

// joinByCommand runs the user's own program, which like a script is not confined to a root.
func joinByCommand(j join.Joiner, ctx context.Context) error { //nolint:revive // the shape of Joiner's own methods
	path, err := exec.LookPath(j.Command[0])
	if err != nil {
		return err
	}
	env := []string{"NODEBOOT_NODE_LABELS=" + join.Pairs(j.Labels), "NODEBOOT_NODE_TAINTS=" + join.Taints(j.Taints)}
	if err := j.Exec(ctx, actions.Command{Path: path, Args: j.Command[1:], Env: env}); err != nil {
		return fmt.Errorf("%s %w", j.Command[0], err)
	}
	return nil
}

func (n *node) joiner(a *attempt) join.Joiner {
	j := *cmp.Or(n.config().Join, new(config.Join))
	return join.Joiner{
		Join: j, Runner: a.runner(j.Env), Transport: n.transport, Reveal: n.reveal,
		Name: n.config().Node.Name, InstanceID: n.facts.ID, Cloud: string(n.machine.Kind),
	}
}

// asNode returns a wait that uses the node's credentials, and that ends early if its kubelet keeps crashing.
func (n *node) asNode(a *attempt, wait func(context.Context, *kube.Client) error) func(context.Context) error {
	return func(ctx context.Context) error {
		return join.Watching(ctx, func(ctx context.Context) error {
			// The kubelet writes them a moment after it has started.
			client, err := retry.Value(ctx, retry.DefaultTimeout, func() (*kube.Client, error) {
				client, err := kube.Open(n.nodeKubeconfig(), n.transport.Proxy)
				return client, retry.Transient(err)
			})
			if err != nil {
				return err
			}
			if n.config().Join == nil { // the credentials may be those of a machine outside the cluster
				if isNode, err := client.HasNode(ctx, n.config().Node.Name); !isNode {
					return err
				}
			}
			return wait(ctx, client)
		}, n.joiner(a).WatchKubelet)
	}
}

// publish shows a Status on the Node, once there are credentials for that.
func (n *node) publish(ctx context.Context, status bootstrap.Status) error {
	if client, err := kube.Open(n.nodeKubeconfig(), n.transport.Proxy); err == nil && n.facts.ID != "" && !join.Foreign(n.root, n.facts.ID) {
		return client.Publish(ctx, status)
	}
	return nil
}

// dropForeignJoin removes the credentials that came with an image made from a joined machine.
func (n *node) dropForeignJoin(ctx context.Context) error {
	if !join.Foreign(n.root, n.facts.ID) {
		return nil
	}
	n.log.Info("removing the join credentials of another instance")
	if err := join.Leave(ctx, program.Runner{Root: n.root}); err != nil {
		return bootstrap.AsFailure(err, bootstrap.JoinFailed)
	}
	return nil
}

// holdKubelet must come before the config phase ends, since that is what the gate waits for.
func (n *node) holdKubelet() error {
	if j := n.config().Join; j == nil || j.EKS == nil {
		return nil
	}
	return stateFailure(join.HoldNodeadm(n.root))
}

// MayStart is the ExecCondition of the units that start a kubelet, "kubelet" and "nodeadm".
// Where it cannot tell, it lets the unit start, so that it never strands a working node.
func MayStart(ctx context.Context, options Options, unit string) (bool, error) {
	n, err := newNode(options)
	if err != nil {
		return true, err
	}
	if unit == "kubelet" {
		ctx, cancel := context.WithTimeout(ctx, 20*time.Second)
		defer cancel()
		facts, err := n.machine.Facts(ctx)
		return err != nil || !join.Foreign(n.root, facts.ID), err
	}
	for {
		seen, _ := Observe(options.Root)
		if decided := seen.Settled() || !seen.EarlierBoot && seen.Phase != "" && seen.Phase != "config"; decided {
			// A config that could not be read may have had join.eks.
			return !join.NodeadmHeld(n.root) && (seen.State != bootstrap.Failed || seen.Phase != "config"), nil
		}
		if !seen.Live && !runIsComing(ctx, n.root) || retry.Sleep(ctx, 100*time.Millisecond) != nil {
			return !join.NodeadmHeld(n.root), nil
		}
	}
}
