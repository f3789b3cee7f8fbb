package kube

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"
)

// placementLag is how long the DaemonSet controller is given to notice this node.
const placementLag = 3 * time.Second

// daemonHere is a node's wait for the pod that a DaemonSet has on it.
type daemonHere struct {
	// node is the last that was seen of its Node.
	node        atomic.Pointer[[]node]
	absentSince time.Time
}

func (d *daemonHere) watchNode(ctx context.Context, c *Client, name string) {
	// The error is ignored: without permission to see Nodes, only the check for the not-ready taint is lost.
	_ = await(ctx, c, c.api.Resource(nodes), named(name), func(found []node) error {
		d.node.Store(&found)
		return notYet{context.Canceled}
	})
}

// isReady reports whether a DaemonSet's current pod is ready on this node, or whether none is meant to run here.
// all is nil until its pods have been listed.
func (d *daemonHere) isReady(t target, w workload, all *[]pod, stage Stage) bool {
	if all == nil {
		return false
	}
	if i := slices.IndexFunc(*all, func(p pod) bool { return p.isFor(stage.Node) }); i >= 0 {
		p := (*all)[i]
		generation := w.Metadata.Annotations["deprecated.daemonset.template.generation"]
		current := p.Metadata.Labels["pod-template-generation"] == generation
		d.absentSince = time.Time{}
		return p.ready() && !p.ended() && (current || w.Spec.UpdateStrategy.Type == "OnDelete")
	}
	if d.nodeIsStarting() || len(*all) < w.Status.DesiredNumberScheduled || d.absentSince.IsZero() {
		d.absentSince = time.Now()
	}
	if time.Since(d.absentSince) < placementLag {
		return false
	}
	stage.Note(fmt.Sprintf("%s has no pod for %s, by its selector or tolerations", t, stage.Node))
	return true
}

// nodeIsStarting reports whether this node has the not-ready taint, which keeps most DaemonSets off it for now.
func (d *daemonHere) nodeIsStarting() bool {
	own := d.node.Load()
	if own == nil || len(*own) == 0 {
		return false
	}
	taints := (*own)[0].Spec.Taints
	return slices.ContainsFunc(taints, func(t taint) bool { return t.Key == "node.kubernetes.io/not-ready" })
}
