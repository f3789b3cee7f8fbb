package admit

import (
	"cmp"
	"crypto/sha256"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// probeLabel marks the controller's pods. It is not that of a node's own pod check, which deletes those.
const probeLabel = "nodeboot-admission-probe"

// probeName is the same for all replicas, so that they share one pod. It differs for each boot and each image.
func probeName(node *corev1.Node, image string) string {
	sum := sha256.Sum256(fmt.Appendln(nil, node.UID, node.Status.NodeInfo.BootID, image))
	return fmt.Sprintf("nodeboot-probe-%x", sum[:10])
}

// newProbe returns a pod that the strictest Pod Security Standard allows. It goes with its Node.
func newProbe(node *corev1.Node, image string) *corev1.Pod {
	const nobody = 65534
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name:            probeName(node, image),
			Labels:          map[string]string{probeLabel: "true"},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}},
		},
		Spec: corev1.PodSpec{
			NodeName:                      node.Name,
			RestartPolicy:                 corev1.RestartPolicyNever,
			AutomountServiceAccountToken:  new(false),
			TerminationGracePeriodSeconds: new(int64(1)),
			Tolerations:                   []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			Containers: []corev1.Container{{
				Name:  "probe",
				Image: image,
				SecurityContext: &corev1.SecurityContext{
					RunAsNonRoot:             new(true),
					RunAsUser:                new(int64(nobody)),
					RunAsGroup:               new(int64(nobody)),
					AllowPrivilegeEscalation: new(false),
					Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
					SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
				},
			}},
		},
	}
}

// whyNotPassed describes a probe that is replaced.
func whyNotPassed(pod *corev1.Pod) string {
	for _, container := range pod.Status.ContainerStatuses {
		if end := container.State.Terminated; end != nil {
			return fmt.Sprintf("it exited with code %d (%s)", end.ExitCode, end.Reason)
		}
		if waiting := container.State.Waiting; waiting != nil {
			return waiting.Reason + ": " + waiting.Message
		}
	}
	return cmp.Or(pod.Status.Message, fmt.Sprintf("it is still %s after %v", pod.Status.Phase, probeTimeout))
}
