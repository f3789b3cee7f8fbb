package cluster

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
)

var workloadKinds = map[string]string{"deployment": "Deployment", "statefulset": "StatefulSet"}

// replicated is what a Deployment and a StatefulSet share.
type replicated struct {
	Spec struct {
		Replicas int                    `json:"replicas"`
		Template corev1.PodTemplateSpec `json:"template"`
	} `json:"spec"`
}

func named(apiVersion, kind, namespace, name string) kube.Object {
	var o kube.Object
	o.SetAPIVersion(apiVersion)
	o.SetKind(kind)
	o.SetNamespace(namespace)
	o.SetName(name)
	return o
}

// getAs returns nil for an object that does not exist.
func getAs[T any](ctx context.Context, client *kube.Client, o kube.Object) (*T, error) {
	live, err := kube.Get(ctx, client, o)
	if live == nil || err != nil {
		return nil, err
	}
	typed := new(T)
	return typed, runtime.DefaultUnstructuredConverter.FromUnstructured(live.Object, typed)
}

func planScalingWorkload(ctx context.Context, p *Plan, target Target) error {
	client, err := p.cluster.Client(ctx)
	if err != nil {
		return err
	}
	object := named("apps/v1", workloadKinds[target.Kind], target.Namespace, target.Name)
	workload, err := getAs[replicated](ctx, client, object)
	if err != nil {
		return err
	}
	if workload == nil {
		return bootstrap.Failf(bootstrap.WorkloadFailed, "it does not exist").WithHint("Check its kind, namespace and name.")
	}
	if target.Size > max(workload.Spec.Replicas, 1) {
		if err := checkVolumes(ctx, client, target.Namespace, workload.Spec.Template.Spec.Volumes); err != nil {
			return err
		}
	}
	if err := hideSecretsIn(ctx, p.cluster, client, target.Namespace); err != nil {
		return err
	}
	p.steps.add(target.String(), stageTimeout, func(ctx context.Context, note func(string)) error {
		if err := setReplicas(ctx, client, target); err != nil {
			return err
		}
		note(fmt.Sprintf("set the replicas from %d to %d", workload.Spec.Replicas, target.Size))
		return kube.AwaitWorkload(ctx, client, object)
	})
	return nil
}

// checkVolumes refuses a claim that replicas cannot share. Those of a StatefulSet's templates are one to a replica.
func checkVolumes(ctx context.Context, client *kube.Client, namespace string, volumes []corev1.Volume) error {
	for _, volume := range volumes {
		source := volume.PersistentVolumeClaim
		if source == nil {
			continue
		}
		object := named("v1", "PersistentVolumeClaim", namespace, source.ClaimName)
		claim, err := getAs[corev1.PersistentVolumeClaim](ctx, client, object)
		if err != nil {
			return err
		}
		if claim != nil && !canBeShared(*claim, source.ReadOnly) {
			return bootstrap.Failf(bootstrap.WorkloadFailed,
				"its claim %s is %s, which allows one replica", claim.Name, accessModes(*claim)).
				WithHint("Use a ReadWriteMany volume, or a StatefulSet with volumeClaimTemplates.")
		}
	}
	return nil
}

// accessModes prefers those of the bound volume, which may be more than were asked for.
func accessModes(claim corev1.PersistentVolumeClaim) []corev1.PersistentVolumeAccessMode {
	if len(claim.Status.AccessModes) > 0 {
		return claim.Status.AccessModes
	}
	return claim.Spec.AccessModes
}

// canBeShared does not count on ReadWriteOnce, which replicas share only while they happen to be on one node.
func canBeShared(claim corev1.PersistentVolumeClaim, readOnly bool) bool {
	modes := accessModes(claim)
	isNeverWritten := readOnly || !slices.Contains(modes, corev1.ReadWriteOnce)
	return slices.Contains(modes, corev1.ReadWriteMany) || slices.Contains(modes, corev1.ReadOnlyMany) && isNeverWritten
}

func setReplicas(ctx context.Context, client *kube.Client, target Target) error {
	api, err := dynamic.NewForConfig(kube.RESTConfig(client))
	if err != nil {
		return err
	}
	resource := api.Resource(schema.GroupVersionResource{Group: "apps", Version: "v1", Resource: target.Kind + "s"})
	patch := fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, target.Size)
	return kube.Retry(ctx, client, func(ctx context.Context) error {
		_, err := resource.Namespace(target.Namespace).
			Patch(ctx, target.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "scale")
		return err
	})
}
