package admit

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeboot/nodeboot/internal/shared/kube"
)

var noon = time.Date(2026, 1, 5, 12, 0, 0, 0, time.UTC)

func TestHowFarANodeHasCome(t *testing.T) {
	const ready, published = 0, 1
	options := Options{Untaint: []string{"starting"}, Labels: map[string]string{"admitted": ""}}
	firstRelease := func(n *corev1.Node) {
		n.Status.Conditions[published].Message = "all steps have finished (instance i-1)"
	}
	fails := func(reason string) func(*corev1.Node) {
		return func(n *corev1.Node) {
			n.Status.Conditions[published].Status = corev1.ConditionFalse
			n.Status.Conditions[published].Reason = reason
		}
	}
	for name, tc := range map[string]struct {
		change func(*corev1.Node)
		want   stage
	}{
		"tainted":              {func(*corev1.Node) {}, due},
		"with another taint":   {func(n *corev1.Node) { n.Spec.Taints[0].Key = "other" }, admitted},
		"without its label":    {func(n *corev1.Node) { n.Spec.Taints, n.Labels = nil, nil }, due},
		"without a condition":  {func(n *corev1.Node) { n.Status.Conditions = n.Status.Conditions[:published] }, unmanaged},
		"bootstrapping":        {fails("Bootstrapping"), waiting},
		"torn down":            {fails("Terminating"), waiting},
		"failed":               {fails("ScriptFailed"), failed},
		"on a later boot":      {func(n *corev1.Node) { n.Status.NodeInfo.BootID = "second" }, waiting},
		"unreachable":          {func(n *corev1.Node) { n.Status.Conditions[ready].Status = "Unknown" }, waiting},
		"being deleted":        {func(n *corev1.Node) { n.DeletionTimestamp = new(metav1.Now()) }, waiting},
		"of the first release": {firstRelease, due},
		"of that, and Ready anew": {func(n *corev1.Node) {
			firstRelease(n)
			n.Status.Conditions[ready].LastTransitionTime = metav1.NewTime(noon.Add(time.Hour))
		}, waiting},
	} {
		node := new(corev1.Node)
		node.Labels = map[string]string{"admitted": "", "other": "x"}
		node.Spec.Taints = []corev1.Taint{{Key: "starting"}}
		node.Status.NodeInfo.BootID = "first"
		node.Status.Conditions = []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(noon)},
			{
				Type:              kube.Bootstrapped,
				Status:            corev1.ConditionTrue,
				Message:           "all steps have finished on boot first (instance i-1)",
				LastHeartbeatTime: metav1.NewTime(noon),
			},
		}
		tc.change(node)
		if got := options.stageOf(options.trimmed(node)); got != tc.want {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}
}

func TestWhatAProbeHasShown(t *testing.T) {
	for _, tc := range []struct {
		phase corev1.PodPhase
		age   time.Duration
		want  verdict
		again time.Duration
	}{
		{corev1.PodSucceeded, time.Hour, passed, 0},
		{corev1.PodPending, time.Minute, undecided, 4 * time.Minute},
		{corev1.PodRunning, 5 * time.Minute, replace, 0},
		{corev1.PodFailed, 10 * time.Second, undecided, 50 * time.Second},
		{corev1.PodFailed, time.Minute, replace, 0},
	} {
		pod := new(corev1.Pod)
		pod.CreationTimestamp = metav1.NewTime(noon)
		pod.Status.Phase = tc.phase
		if got, again := judgeProbe(pod, noon.Add(tc.age)); got != tc.want || again != tc.again {
			t.Errorf("%s after %v: got %s for %v, want %s for %v", tc.phase, tc.age, got, again, tc.want, tc.again)
		}
	}
}
