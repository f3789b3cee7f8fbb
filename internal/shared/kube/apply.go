package kube

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

const crdKind = "CustomResourceDefinition"

// Stage is objects that are applied together, and then awaited.
type Stage struct {
	Objects []Object
	// Node is where DaemonSets must be ready.
	Node string
	// Note reports what is applied and what is skipped.
	Note func(string)
}

// target is an object with the resource that it belongs to.
type target struct {
	Object
	resource schema.GroupVersionResource
}

func (t target) api(c *Client) dynamic.ResourceInterface {
	return c.api.Resource(t.resource).Namespace(t.GetNamespace())
}

// Apply checks that it may apply a whole stage, applies it server-side, and waits until it is up.
func (c *Client) Apply(ctx context.Context, stage Stage) error {
	targets, err := locate(ctx, c, stage.Objects)
	if err != nil {
		return err
	}
	if err := checkPermissions(ctx, c, targets); err != nil {
		return err
	}
	// The other objects may depend on the CRDs and Namespaces.
	var first, others []target
	for _, t := range targets {
		if t.GetKind() == crdKind || t.GetKind() == "Namespace" {
			first = append(first, t)
		} else {
			others = append(others, t)
		}
	}
	if err := applyAndAwait(ctx, c, first, stage); err != nil {
		return err
	}
	return applyAndAwait(ctx, c, others, stage)
}

// applyAndAwait applies the targets in order, and then waits for them in parallel.
func applyAndAwait(ctx context.Context, c *Client, targets []target, stage Stage) error {
	for _, t := range targets {
		if err := t.apply(ctx, c); err != nil {
			return fmt.Errorf("apply %s: %w", t, err)
		}
		stage.Note("applied " + t.String())
	}
	group, waiting := errgroup.WithContext(ctx)
	for _, t := range targets {
		if t.isAwaited() {
			r := &rollout{target: t, client: c, stage: stage}
			group.Go(func() error { return r.wait(waiting) })
		}
	}
	return group.Wait()
}

// isOnlyAName reports whether an object sets nothing but its kind and name.
func (t target) isOnlyAName() bool {
	const requiredKeys = 3 // apiVersion, kind and metadata
	return len(t.Object.Object) == requiredKeys && len(t.GetLabels()) == 0 && len(t.GetAnnotations()) == 0
}

// apply forces its fields, and all nodes are one field manager, so any number of them may do this at once.
func (t target) apply(ctx context.Context, c *Client) error {
	if t.isOnlyAName() {
		// If we owned no field, the API server would count each repeated apply as a change.
		t.SetAnnotations(map[string]string{"app.kubernetes.io/managed-by": "nodeboot"})
	}
	options := metav1.ApplyOptions{FieldManager: "nodeboot", Force: true}
	began := time.Now()
	return retry.Do(ctx, retry.DefaultTimeout, func() error {
		err := c.call(ctx, func(ctx context.Context) error {
			_, err := t.api(c).Apply(ctx, t.GetName(), &t.Unstructured, options)
			return err
		})
		switch status := retry.Status(err); {
		case status == http.StatusConflict, status == http.StatusNotFound && time.Since(began) < discoveryLag:
			return retry.Transient(err)
		case status == http.StatusInternalServerError && strings.Contains(err.Error(), "typed patch object"):
			return retry.Permanent(&bootstrap.Failure{Reason: bootstrap.ManifestInvalid, Err: err}) // an unknown field
		case status != 0 && !retry.IsTransient(err):
			return bootstrap.AsFailure(err, bootstrap.ManifestInvalid)
		}
		return err
	})
}
