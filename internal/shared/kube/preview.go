package kube

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// Effect is what applying an object would do.
type Effect string

// The effects.
const (
	Creates  Effect = "create"
	Changes  Effect = "change"
	NoEffect Effect = ""
	// UnknownEffect is that of an object which cannot be tried before earlier ones have been applied.
	UnknownEffect Effect = "apply"
)

// Previewer has the API server try objects without storing them.
type Previewer struct {
	client *Client
	owner  Owner
	known  discovered
	// untried has the kinds whose server or webhook has not answered. An earlier stage may repair that.
	untried map[schema.GroupKind]bool
}

// NewPreviewer is for the objects of an owner's manifests.
func NewPreviewer(c *Client, owner Owner) *Previewer {
	return &Previewer{client: c, owner: owner, known: discovered{}, untried: map[schema.GroupKind]bool{}}
}

// Try returns an error only for a mistake that no earlier object can mend. What it cannot find out is UnknownEffect.
func (p *Previewer) Try(ctx context.Context, o Object, stage int) (Effect, error) {
	kind := o.GroupVersionKind().GroupKind()
	if p.untried[kind] {
		return UnknownEffect, nil
	}
	t, before, err := p.known.find(ctx, p.client, Object{*o.DeepCopy()})
	switch {
	case errors.Is(err, errNoSuchKind) && isBuiltIn(kind.Group):
		return UnknownEffect, fmt.Errorf("%s: %w", o, err)
	case errors.Is(err, errNoSuchKind), before != nil && before.GetDeletionTimestamp() != nil:
		return Creates, nil
	case err != nil:
		p.untried[kind] = true
		return UnknownEffect, nil //nolint:nilerr // its stage will say, if it still fails then
	}
	p.owner.claim(t, before, stage)
	if t.isOnlyAName() {
		return NoEffect, nil
	}
	var after *unstructured.Unstructured
	options := metav1.ApplyOptions{FieldManager: p.owner.fieldManager(), Force: true, DryRun: []string{metav1.DryRunAll}}
	err = p.client.call(ctx, func(ctx context.Context) (err error) {
		after, err = t.api(p.client).Apply(ctx, t.GetName(), &t.Unstructured, options)
		return err
	})
	if isBeyondRepair(kind, err) {
		return UnknownEffect, fmt.Errorf("%s: %w", t, invalid(err))
	}
	p.untried[kind] = retry.IsTransient(err) && !isInvalid(err)
	return effectOf(before, after), nil
}

// isBeyondRepair reports whether a refusal would stand after any earlier stage. One may change the schema of a
// custom kind, give a pod other defaults, or free a port or an address.
func isBeyondRepair(kind schema.GroupKind, err error) bool {
	if !isInvalid(err) || !isBuiltIn(kind.Group) || strings.Contains(err.Error(), "already allocated") {
		return false
	}
	return kind.Kind != "Pod" || retry.Status(err) != http.StatusUnprocessableEntity
}

// builtInGroups cannot come with a CRD, as others under k8s.io do.
var builtInGroups = []string{
	"admissionregistration.k8s.io", "apiextensions.k8s.io", "apiregistration.k8s.io", "certificates.k8s.io",
	"coordination.k8s.io", "discovery.k8s.io", "flowcontrol.apiserver.k8s.io", "networking.k8s.io", "node.k8s.io",
	"rbac.authorization.k8s.io", "resource.k8s.io", "scheduling.k8s.io", "storage.k8s.io",
}

func isBuiltIn(group string) bool {
	return !strings.Contains(group, ".") || slices.Contains(builtInGroups, group)
}

// effectOf takes nil for an object that does not exist, or could not be tried.
func effectOf(before, after *unstructured.Unstructured) Effect {
	switch {
	case before == nil:
		return Creates
	case after == nil:
		return UnknownEffect
	}
	for _, object := range []*unstructured.Unstructured{before, after} {
		object.SetManagedFields(nil)
		object.SetResourceVersion("")
		delete(object.Object, "status")
	}
	if reflect.DeepEqual(before.Object, after.Object) {
		return NoEffect
	}
	return Changes
}
