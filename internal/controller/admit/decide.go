package admit

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/nodeboot/nodeboot/internal/shared/kube"
)

// This file decides what becomes of a Node. It does no I/O.

// stage is how far a Node has come.
type stage string

const (
	// unmanaged has no condition of nodeboot's.
	unmanaged stage = "unmanaged"
	// waiting has no true one that counts.
	waiting stage = "waiting"
	failed  stage = "failed"
	// due lacks only the probe, the labels or the lifting of the taints.
	due      stage = "due"
	admitted stage = "admitted"
)

var stages = []stage{unmanaged, waiting, failed, due, admitted}

func conditionOf(node *corev1.Node, kind corev1.NodeConditionType) corev1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

func (o Options) stageOf(node *corev1.Node) stage {
	published := conditionOf(node, kube.Bootstrapped)
	switch {
	case published.Type == "":
		return unmanaged
	case published.Status == corev1.ConditionFalse && kube.IsFailure(published.Reason):
		return failed
	case !isBootstrapped(node) || node.DeletionTimestamp != nil:
		return waiting
	case o.wouldChange(node):
		return due
	}
	return admitted
}

// isBootstrapped wants a true condition of the present boot. A Node that is not Ready may have booted again unseen.
func isBootstrapped(node *corev1.Node) bool {
	published := conditionOf(node, kube.Bootstrapped)
	ready := conditionOf(node, corev1.NodeReady)
	if published.Status != corev1.ConditionTrue || ready.Status != corev1.ConditionTrue {
		return false
	}
	earlier, named := kube.IsFromEarlierBoot(published.Message, node.Status.NodeInfo.BootID)
	if named {
		return !earlier
	}
	// The first release names no boot. Its condition counts if the Node has been Ready ever since.
	return !published.LastHeartbeatTime.Before(&ready.LastTransitionTime)
}

func (o Options) isOurs(taint corev1.Taint) bool { return slices.Contains(o.Untaint, taint.Key) }

func (o Options) wouldChange(node *corev1.Node) bool {
	for key, want := range o.Labels {
		if value, has := node.Labels[key]; !has || value != want {
			return true
		}
	}
	return slices.ContainsFunc(node.Spec.Taints, o.isOurs)
}

const (
	// probeTimeout is how long a probe has, with the pull of its image.
	probeTimeout = 5 * time.Minute
	// probePause is how long after its creation a probe that has failed is replaced.
	probePause = time.Minute
)

// verdict is what a probe pod has shown.
type verdict string

const (
	undecided verdict = "undecided"
	passed    verdict = "passed"
	// replace is for one that has failed or taken too long, and has been left for long enough to be looked at.
	replace verdict = "replace"
)

// judgeProbe also returns when to look again at one that is undecided.
func judgeProbe(pod *corev1.Pod, now time.Time) (verdict, time.Duration) {
	limit := probeTimeout
	switch pod.Status.Phase {
	case corev1.PodSucceeded:
		return passed, 0
	case corev1.PodFailed:
		limit = probePause
	default:
	}
	if left := limit - now.Sub(pod.CreationTimestamp.Time); left > 0 {
		return undecided, left
	}
	return replace, 0
}
