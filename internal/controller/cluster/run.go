package cluster

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
)

// Job is a pod to run.
type Job struct {
	// Name and Text are those of its manifest.
	Name string
	Text []byte
	// Expand has $(...) replaced, as in a stage after the last.
	Expand bool
	Limits config.PodCheck
	// Line gets each line of its log, redacted. container is empty if the pod has only one.
	Line func(container, line string)
}

// PodRun checks a job, and connects to the cluster.
func (c *Cluster) PodRun(ctx context.Context, job Job) (kube.PodRun, error) {
	var earlier []kube.Object
	if job.Expand {
		stages, err := readStages(ctx, c, toName)
		if err != nil {
			return kube.PodRun{}, err
		}
		earlier = objectsOf(stages)
	}
	source := manifest{name: job.Name, text: job.Text, expand: job.Expand}
	objects, err := parseManifest(c, source, readReference(ctx, c, earlier))
	if err != nil {
		return kube.PodRun{}, err
	}
	if err := prepareJob(objects); err != nil {
		return kube.PodRun{}, bootstrap.Failf(bootstrap.ManifestInvalid, "%s: %w", job.Name, err).
			WithHint("cluster run takes one Pod that is meant to end. Anything else belongs under manifests.")
	}
	client, err := c.Client(ctx)
	if err != nil {
		return kube.PodRun{}, err
	}
	if err := hideSecretsIn(ctx, c, client, kube.NamespaceOrDefault(objects[0])); err != nil {
		return kube.PodRun{}, err
	}
	isAlone := countContainers(objects[0]) == 1
	return kube.PodRun{
		Client: client,
		Owner:  c.owner(),
		Pod:    objects[0],
		Limits: job.Limits,
		Note:   func(message string) { c.options.Log.Info(message) },
		Line: func(container, line string) {
			if isAlone {
				container = ""
			}
			job.Line(container, c.options.Redactor.String(line))
		},
	}, nil
}

// prepareJob sets restartPolicy. With any other than Never, the kubelet would hide a failure by starting again.
func prepareJob(objects []kube.Object) error {
	pod := objects[0]
	if len(objects) > 1 || pod.GetKind() != "Pod" || pod.GetAPIVersion() != "v1" {
		return errors.New("it must hold one Pod, and nothing else")
	}
	if policy, _, _ := unstructured.NestedString(pod.Object, "spec", "restartPolicy"); policy != "" && policy != "Never" {
		return fmt.Errorf("restartPolicy is %s: leave it out, and give --retries", policy)
	}
	return unstructured.SetNestedField(pod.Object, "Never", "spec", "restartPolicy")
}

func countContainers(pod kube.Object) int {
	main, _, _ := unstructured.NestedSlice(pod.Object, "spec", "containers")
	initial, _, _ := unstructured.NestedSlice(pod.Object, "spec", "initContainers")
	return len(main) + len(initial)
}
