package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

const crdKind = "CustomResourceDefinition"

// Stage is objects that are applied together, and then awaited.
type Stage struct {
	Objects []Object
	// Node is where DaemonSets must be ready. Without it, they must be ready everywhere.
	Node string
	// Owner, if set, marks the objects that the stage creates, and gives them its Number.
	Owner  Owner
	Number int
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
	if err := checkPermissions(ctx, c, targets, stage.Owner); err != nil {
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
	var waits []func(context.Context) error
	cache := readinessCache{}
	for _, t := range targets {
		applied, err := applyOne(ctx, c, t, stage)
		if err != nil {
			return fmt.Errorf("apply %s: %w", t, err)
		}
		if t.skipsWait() {
			continue
		}
		if t.isWorkload() {
			waits = append(waits, (&rollout{target: t, client: c, stage: stage}).wait)
			continue
		}
		how, err := cache.of(ctx, c, t)
		if err != nil {
			return fmt.Errorf("%s: %w", t, err)
		}
		check := &readinessCheck{target: t, how: how, began: time.Now(), pulls: failingPulls{}}
		waits = append(waits, func(ctx context.Context) error { return check.wait(ctx, c, applied, stage) })
	}
	group, waiting := errgroup.WithContext(ctx)
	for _, wait := range waits {
		group.Go(func() error { return wait(waiting) })
	}
	return group.Wait()
}

func applyOne(ctx context.Context, c *Client, t target, stage Stage) (*unstructured.Unstructured, error) {
	if stage.Owner != "" {
		return applyOwned(ctx, c, t, stage)
	}
	if t.isOnlyAName() {
		// If we owned no field, the API server would count each repeated apply as a change.
		t.SetAnnotations(map[string]string{"app.kubernetes.io/managed-by": "nodeboot"})
	}
	applied, err := t.apply(ctx, c, "")
	if err == nil {
		stage.Note("applied " + t.String())
	}
	return applied, err
}

// isOnlyAName reports whether an object sets nothing but its kind and name.
func (t target) isOnlyAName() bool {
	const requiredKeys = 3 // apiVersion, kind and metadata
	return len(t.Object.Object) == requiredKeys && len(t.GetLabels()) == 0 && len(t.GetAnnotations()) == 0
}

// apply forces its fields, and all nodes are one field manager, so any number of them may do this at once.
func (t target) apply(ctx context.Context, c *Client, owner Owner) (applied *unstructured.Unstructured, err error) {
	options := metav1.ApplyOptions{FieldManager: owner.fieldManager(), Force: true}
	began := time.Now()
	err = retry.Do(ctx, retry.DefaultTimeout, func() error {
		err := c.call(ctx, func(ctx context.Context) (err error) {
			applied, err = t.api(c).Apply(ctx, t.GetName(), &t.Unstructured, options)
			return err
		})
		mayBeLag := time.Since(began) < discoveryLag
		switch status := retry.Status(err); {
		case status == http.StatusConflict, mayBeLag && (status == http.StatusNotFound || lacksServiceAccount(err)):
			return retry.Transient(bootstrap.AsFailure(err, bootstrap.ManifestInvalid))
		case isInvalid(err):
			return invalid(err)
		case status != 0 && !retry.IsTransient(err):
			return bootstrap.AsFailure(err, bootstrap.ManifestInvalid)
		}
		return err
	})
	return applied, err
}

// lacksServiceAccount recognises the refusal of a pod in a namespace that has only just been made.
func lacksServiceAccount(err error) bool {
	return retry.Status(err) == http.StatusForbidden && strings.Contains(err.Error(), "error looking up service account")
}

// isInvalid recognises the API server's own refusal of an object's form. An unknown field comes as an internal error.
func isInvalid(err error) bool {
	status := retry.Status(err)
	isRefused := status == http.StatusBadRequest || status == http.StatusUnprocessableEntity
	isMalformed := status == http.StatusInternalServerError &&
		(strings.Contains(err.Error(), "typed patch object") || strings.Contains(err.Error(), "failed to convert new object"))
	return isMalformed || isRefused && !isPolicyRefusal(err)
}

// invalid keeps the server's own words. For a field that cannot change, it leaves out the values that they quote:
// those are long, and the old one may be a secret that we no longer know.
func invalid(err error) error {
	if refusal, ok := errors.AsType[*transport.StatusError](err); ok {
		err = refusal
	}
	failure := &bootstrap.Failure{Reason: bootstrap.ManifestInvalid, Err: err}
	if match := cannotChange.FindStringSubmatch(err.Error()); match != nil {
		failure.Err = errors.New(match[1] + ": field is immutable")
		failure.Hint = "Give the object another name, or delete it first."
	}
	return retry.Permanent(failure)
}

var cannotChange = regexp.MustCompile(
	`(?s)^(.*?): (?:Invalid value: .*field is immutable|Forbidden: pod updates may not change)`)
