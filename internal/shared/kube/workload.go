package kube

import (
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

// maxRestarts ends the wait for a crashing container, after about three minutes of the kubelet's back-off.
const maxRestarts = 5

// workload has the fields of the kinds that run pods, and of a CRD.
type workload struct {
	Metadata metadata
	Spec     struct {
		Replicas                *int
		ProgressDeadlineSeconds int
		Selector                *metav1.LabelSelector
		Template                struct{ Spec podSpec }
		UpdateStrategy          struct {
			Type          string
			RollingUpdate struct{ Partition int }
		}
		Group, Scope string
		Names        struct{ Kind, Plural string }
	}
	Status struct {
		ObservedGeneration                                          int64
		Replicas, UpdatedReplicas, ReadyReplicas, AvailableReplicas int
		DesiredNumberScheduled, UpdatedNumberScheduled              int
		NumberReady, NumberAvailable                                int
		Conditions                                                  conditions
	}
}

func (w workload) wantedReplicas() int {
	if w.Spec.Replicas == nil {
		return 1
	}
	return *w.Spec.Replicas
}

func (t target) isWorkload() bool {
	return slices.Contains([]string{
		"customresourcedefinitions.apiextensions.k8s.io",
		"deployments.apps", "statefulsets.apps", "daemonsets.apps", "jobs.batch",
	}, t.resource.GroupResource().String())
}

// rollout is the wait for one object.
type rollout struct {
	target
	client *Client
	stage  Stage
	// pods is the last that was seen of the object's pods, and nil before that.
	pods atomic.Pointer[[]pod]
	here daemonHere
	// wantsNoSurplus also waits for the replicas that are too many to go.
	wantsNoSurplus bool
	// stalledUntil is set for a Deployment that was past its deadline at the first look.
	stalledUntil time.Time
}

// wait waits for the object, and in parallel watches its pods for the reason why it does not come up.
func (r *rollout) wait(ctx context.Context) error {
	var (
		watchers sync.WaitGroup
		started  sync.Once
	)
	watching, stop := context.WithCancelCause(ctx)
	err := await(watching, r.client, r.api(r.client), named(r.GetName()), func(found []workload) error {
		if len(found) == 0 {
			return r.pending("has been deleted")
		}
		started.Do(func() {
			r.noteOldDeadline(found[0])
			watchers.Go(func() { r.watchPods(watching, found[0], stop) })
			if r.isForOneNode() {
				watchers.Go(func() { r.here.watchNode(watching, r.client, r.stage.Node) })
			}
		})
		return r.check(found[0])
	})
	if fatal, ok := errors.AsType[podFailure](context.Cause(watching)); ok && err != nil {
		err = fatal.error
	}
	stop(nil)
	watchers.Wait()
	if err == nil {
		return nil
	}
	failure := bootstrap.AsFailure(err, "")
	if failure.Reason != bootstrap.WorkloadFailed {
		return err
	}
	return explainWorkload(ctx, r.client, failure, r.GetNamespace(), r.GetName(), r.suspectPods())
}

// AwaitWorkload waits until a Deployment or a StatefulSet has the replicas that it is set to.
func AwaitWorkload(ctx context.Context, c *Client, o Object) error {
	targets, err := locate(ctx, c, []Object{o})
	if err != nil {
		return err
	}
	return (&rollout{target: targets[0], client: c, wantsNoSurplus: true}).wait(ctx)
}

// suspectPods returns the pods that are neither ready nor complete.
func (r *rollout) suspectPods() []pod {
	all := r.pods.Load()
	if all == nil {
		return nil
	}
	return suspectsAmong(*all)
}

func suspectsAmong(all []pod) []pod {
	return slices.DeleteFunc(all, func(p pod) bool { return p.ready() || p.Status.Phase == "Succeeded" })
}

// podFailure is a failure of a pod that ends the wait for its workload.
type podFailure struct{ error }

func (r *rollout) watchPods(ctx context.Context, w workload, stop context.CancelCauseFunc) {
	if w.Spec.Selector == nil {
		return
	}
	pulls := failingPulls{}
	which := metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(w.Spec.Selector)}
	_ = await(ctx, r.client, r.client.api.Resource(pods).Namespace(r.GetNamespace()), which, func(found []pod) error {
		r.pods.Store(&found)
		for _, p := range found {
			if err := r.checkPod(w, p, pulls); err != nil {
				stop(podFailure{err})
			}
		}
		return notYet{context.Canceled}
	})
}

// checkPod returns an error if a pod shows that the rollout cannot succeed.
func (r *rollout) checkPod(w workload, p pod, pulls failingPulls) error {
	beingReplaced := !w.Spec.Template.Spec.imagesAreIn(p.Spec)
	onAnotherNode := r.isForOneNode() && !p.isFor(r.stage.Node)
	if beingReplaced || onAnotherNode {
		return nil
	}
	if err := pulls.check(p); err != nil {
		return fmt.Errorf("%s: %w", r.target, err)
	}
	if r.GetKind() != "Job" && p.isCrashLooping() {
		return bootstrap.Failf(bootstrap.WorkloadFailed, "%s keeps crashing", r.target)
	}
	return nil
}

func (r *rollout) isForOneNode() bool { return r.GetKind() == "DaemonSet" && r.stage.Node != "" }

// pending continues the wait, with the object's current state as the error for a timeout.
func (t target) pending(format string, args ...any) error {
	return notYet{bootstrap.Failf(bootstrap.WorkloadFailed, "%s %s", t, fmt.Sprintf(format, args...))}
}

// check returns nil if the object is up, notYet if it may still come up, and otherwise its failure.
func (r *rollout) check(w workload) error {
	switch kind := r.GetKind(); {
	case kind == crdKind:
		return r.checkCRD(w)
	case kind == "Job":
		return r.checkJob(w)
	case w.Status.ObservedGeneration < w.Metadata.Generation:
		return r.pending("has not been seen by its controller")
	case kind == "DaemonSet":
		return r.checkDaemonSet(w)
	case kind == "Deployment":
		return r.checkDeployment(w)
	case kind == "StatefulSet":
		return r.checkStatefulSet(w)
	}
	return nil
}

func (r *rollout) checkCRD(w workload) error {
	if !w.Status.Conditions.of("Established").isTrue() {
		return r.pending("is not established: %s", w.Status.Conditions.of("NamesAccepted"))
	}
	return nil
}

func (r *rollout) checkJob(w workload) error {
	if failed := w.Status.Conditions.of("Failed"); failed.isTrue() {
		return bootstrap.Failf(bootstrap.WorkloadFailed, "%s has failed: %s", r.target, failed)
	}
	if !w.Status.Conditions.of("Complete").isTrue() {
		return r.pending("is not complete")
	}
	return nil
}

func (r *rollout) checkDaemonSet(w workload) error {
	if r.isForOneNode() {
		if !r.here.isReady(r.target, w, r.pods.Load(), r.stage) {
			return r.pending("is not ready on %s", r.stage.Node)
		}
		return nil
	}
	done := w.Status.NumberAvailable
	if w.Spec.UpdateStrategy.Type != "OnDelete" {
		done = min(done, w.Status.UpdatedNumberScheduled)
	}
	if want := w.Status.DesiredNumberScheduled; done < want {
		return r.pending("is up to date and available on %d of %d nodes", done, want)
	}
	return nil
}

func (w workload) isPastDeadline() bool {
	return w.Status.Conditions.of("Progressing").Reason == "ProgressDeadlineExceeded"
}

// noteOldDeadline gives a Deployment its whole deadline again, since the cause may just have been fixed.
func (r *rollout) noteOldDeadline(w workload) {
	if w.isPastDeadline() {
		r.stalledUntil = time.Now().Add(time.Duration(w.Spec.ProgressDeadlineSeconds) * time.Second)
	}
}

func (r *rollout) checkDeployment(w workload) error {
	want := w.wantedReplicas()
	old := max(w.Status.Replicas-w.Status.UpdatedReplicas, 0)
	done := min(w.Status.UpdatedReplicas, max(w.Status.AvailableReplicas-old, 0))
	hasSurplus := r.wantsNoSurplus && w.Status.Replicas > want
	if done >= want && old == 0 && !hasSurplus {
		return nil
	}
	state := fmt.Sprintf("has %d of %d replicas up to date and available", done, want)
	if old > 0 {
		state += fmt.Sprintf(", and %d of an earlier version", old)
	}
	if w.isPastDeadline() && time.Now().After(r.stalledUntil) {
		return bootstrap.Failf(bootstrap.WorkloadFailed, "%s is past its progress deadline, and %s", r.target, state)
	}
	return r.pending("%s", state)
}

func (r *rollout) checkStatefulSet(w workload) error {
	want := w.wantedReplicas()
	strategy := w.Spec.UpdateStrategy
	updated := strategy.Type == "OnDelete" || w.Status.UpdatedReplicas >= want-strategy.RollingUpdate.Partition
	hasSurplus := r.wantsNoSurplus && w.Status.Replicas > want
	if w.Status.ReadyReplicas < want || hasSurplus || !updated {
		done := min(w.Status.UpdatedReplicas, w.Status.ReadyReplicas)
		return r.pending("has %d of %d replicas up to date and ready", done, want)
	}
	return nil
}
