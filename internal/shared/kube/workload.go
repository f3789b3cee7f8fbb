package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeboot/nodeboot/bootstrap"
)

const (
	// maxRestarts ends the wait for a container that keeps crashing, after about three minutes of the kubelet's back-off.
	maxRestarts = 5
	// placementLag is how long the DaemonSet controller is given to notice this node.
	placementLag = 3 * time.Second
)

// workload has the fields of all the kinds that are awaited.
type workload struct {
	Metadata metadata
	Spec     struct {
		Replicas       *int
		Selector       *metav1.LabelSelector
		Template       struct{ Spec podSpec }
		UpdateStrategy struct {
			Type          string
			RollingUpdate struct{ Partition int }
		}
		Group, Scope string
		Names        struct{ Kind, Plural string }
	}
	Status struct {
		ObservedGeneration                                          int64
		Replicas, UpdatedReplicas, ReadyReplicas, AvailableReplicas int
		DesiredNumberScheduled                                      int
		Conditions                                                  conditions
	}
}

func (t target) isAwaited() bool {
	return slices.Contains([]string{
		"customresourcedefinitions.apiextensions.k8s.io", "deployments.apps", "statefulsets.apps", "daemonsets.apps", "jobs.batch",
	}, t.resource.GroupResource().String())
}

// rollout is the wait for one object.
type rollout struct {
	target
	stage Stage
	// pods is the last that was seen of the object's pods, and nil before that.
	pods atomic.Pointer[[]pod]
	// node is this node's Node, if there is one and the object is a DaemonSet.
	node        atomic.Pointer[[]node]
	absentSince time.Time
}

// awaitUp waits for an object, and beside that watches its pods for the reason why it does not come up.
func (c *Client) awaitUp(ctx context.Context, t target, stage Stage) error {
	if !t.isAwaited() {
		return nil
	}
	r := &rollout{target: t, stage: stage}
	var watchers sync.WaitGroup
	watching, stop := context.WithCancelCause(ctx)
	var started sync.Once
	err := await(watching, c, c.of(t), named(t.GetName()), func(found []workload) error {
		if len(found) == 0 {
			return notYet{bootstrap.Failf(bootstrap.WorkloadFailed, "%s has been deleted", t)}
		}
		started.Do(func() {
			watchers.Go(func() { c.watchPods(watching, r, found[0], stop) })
			watchers.Go(func() { c.watchOwnNode(watching, r) })
		})
		return r.judge(found[0])
	})
	if certain, ok := errors.AsType[podVerdict](context.Cause(watching)); ok && err != nil {
		err = certain.error
	}
	stop(nil)
	watchers.Wait()
	if failure := bootstrap.AsFailure(err, ""); err != nil && failure.Reason == bootstrap.WorkloadFailed {
		suspects := slices.DeleteFunc(*cmp.Or(r.pods.Load(), new([]pod)), func(p pod) bool { return p.ready() || p.Status.Phase == "Succeeded" })
		return c.explainWorkload(ctx, failure, t.GetNamespace(), t.GetName(), suspects)
	}
	return err
}

// podVerdict is what a workload's pods have made certain.
type podVerdict struct{ error }

func (c *Client) watchPods(ctx context.Context, r *rollout, w workload, stop context.CancelCauseFunc) {
	if w.Spec.Selector == nil {
		return
	}
	pulls := failingPulls{}
	which := metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(w.Spec.Selector)}
	_ = await(ctx, c, c.api.Resource(pods).Namespace(r.GetNamespace()), which, func(found []pod) error {
		r.pods.Store(&found)
		for _, p := range found {
			// The trouble of a pod that is being replaced, or of another node's, is not this rollout's.
			if !w.Spec.Template.Spec.imagesAreIn(p.Spec) || r.GetKind() == "DaemonSet" && !p.isFor(r.stage.Node) {
				continue
			}
			if err := pulls.check(p); err != nil {
				stop(podVerdict{fmt.Errorf("%s: %w", r.target, err)})
			} else if !p.ended() && slices.ContainsFunc(p.containers(), func(c container) bool {
				return c.RestartCount >= maxRestarts && c.State.Waiting.Reason == "CrashLoopBackOff"
			}) && r.GetKind() != "Job" {
				stop(podVerdict{bootstrap.Failf(bootstrap.WorkloadFailed, "%s keeps crashing", r.target)})
			}
		}
		return notYet{context.Canceled}
	})
}

func (c *Client) watchOwnNode(ctx context.Context, r *rollout) {
	if r.GetKind() == "DaemonSet" { // credentials that may not see Nodes only lose a refinement
		_ = await(ctx, c, c.api.Resource(nodes), named(r.stage.Node), func(found []node) error {
			r.node.Store(&found)
			return notYet{context.Canceled}
		})
	}
}

func (r *rollout) judge(w workload) error {
	waiting := func(format string, args ...any) error {
		return notYet{bootstrap.Failf(bootstrap.WorkloadFailed, "%s %s", r.target, fmt.Sprintf(format, args...))}
	}
	status, want := w.Status, *cmp.Or(w.Spec.Replicas, new(1))
	switch kind := r.GetKind(); {
	case kind == crdKind && !status.Conditions.of("Established").holds():
		return waiting("is not established: %s", status.Conditions.of("NamesAccepted"))
	case kind == "Job" && status.Conditions.of("Failed").holds():
		return bootstrap.Failf(bootstrap.WorkloadFailed, "%s has failed: %s", r.target, status.Conditions.of("Failed"))
	case kind == "Job" && !status.Conditions.of("Complete").holds():
		return waiting("is not complete")
	case kind == crdKind || kind == "Job":
		return nil
	case status.ObservedGeneration < w.Metadata.Generation:
		return waiting("has not been seen by its controller")
	case kind == "DaemonSet":
		if !r.readyHere(w) {
			return waiting("is not ready on %s", r.stage.Node)
		}
	case kind == "Deployment" && (status.UpdatedReplicas < want || status.Replicas > status.UpdatedReplicas || status.AvailableReplicas < want):
		return waiting("has %d of %d replicas up to date and available", min(status.UpdatedReplicas, status.AvailableReplicas), want)
	case kind == "StatefulSet" && (status.ReadyReplicas < want ||
		w.Spec.UpdateStrategy.Type != "OnDelete" && status.UpdatedReplicas < want-w.Spec.UpdateStrategy.RollingUpdate.Partition):
		return waiting("has %d of %d replicas up to date and ready", min(status.UpdatedReplicas, status.ReadyReplicas), want)
	}
	return nil
}

// readyHere reports whether a DaemonSet's current pod is ready on this node, or whether none is meant to run here.
func (r *rollout) readyHere(w workload) bool {
	all := r.pods.Load()
	if all == nil {
		return false
	}
	if i := slices.IndexFunc(*all, func(p pod) bool { return p.isFor(r.stage.Node) }); i >= 0 {
		p := (*all)[i]
		current := p.Metadata.Labels["pod-template-generation"] == w.Metadata.Annotations["deprecated.daemonset.template.generation"]
		r.absentSince = time.Time{}
		return p.ready() && !p.ended() && (current || w.Spec.UpdateStrategy.Type == "OnDelete")
	}
	// A node that is not yet Ready has a taint that keeps most DaemonSets off it, for now.
	own := *cmp.Or(r.node.Load(), new([]node))
	starting := len(own) > 0 && slices.ContainsFunc(own[0].Spec.Taints, func(t taint) bool { return t.Key == "node.kubernetes.io/not-ready" })
	if starting || len(*all) < w.Status.DesiredNumberScheduled || r.absentSince.IsZero() {
		r.absentSince = time.Now()
	}
	if time.Since(r.absentSince) < placementLag {
		return false
	}
	r.stage.Note(fmt.Sprintf("%s has no pod for %s, by its selector or tolerations", r.target, r.stage.Node))
	return true
}
