package kube

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// lookupTimeout keeps a kind whose server is down from holding up the stages.
const lookupTimeout = 30 * time.Second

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
	// changing has the kinds whose CRDs are applied too. The schema that the server has now says nothing of them.
	changing   discovered
	unreadable map[schema.GroupKind]bool
}

// NewPreviewer is for some of the objects of an owner's manifests.
func NewPreviewer(c *Client, owner Owner, all []Object) Previewer {
	return Previewer{
		client:     c,
		owner:      owner,
		known:      discovered{},
		changing:   customResources(all),
		unreadable: map[schema.GroupKind]bool{},
	}
}

// Try returns an error for a mistake in the object itself, and not for what an earlier object may still mend.
func (p Previewer) Try(ctx context.Context, o Object, stage int) (Effect, error) {
	o = Object{*o.DeepCopy()}
	kind := o.GroupVersionKind()
	if p.unreadable[kind.GroupKind()] {
		return UnknownEffect, nil
	}
	lookup, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	t, err := p.known.target(lookup, p.client, o, 0)
	canBeAdded := strings.Contains(kind.Group, ".") // a CRD or an aggregated API needs such a group
	if err != nil && !canBeAdded {
		return UnknownEffect, fmt.Errorf("%s: %w", o, err)
	}
	if errors.Is(err, errNoSuchKind) {
		return Creates, nil
	}
	var before *unstructured.Unstructured
	if err == nil {
		before, err = getObject(lookup, p.client, t.api(p.client), t.GetName())
	}
	if err != nil {
		p.unreadable[kind.GroupKind()] = true // an earlier stage may repair its server, or grant the permission
		return UnknownEffect, context.Cause(ctx)
	}
	return p.tryOver(ctx, t, before, stage)
}

// tryOver takes nil for an object that does not exist.
func (p Previewer) tryOver(ctx context.Context, t target, before *unstructured.Unstructured, stage int) (Effect, error) {
	if before != nil && before.GetDeletionTimestamp() != nil {
		return Creates, nil
	}
	p.owner.claim(t, before, stage)
	if t.isOnlyAName() {
		return NoEffect, nil
	}
	var after *unstructured.Unstructured
	options := metav1.ApplyOptions{FieldManager: p.owner.fieldManager(), Force: true, DryRun: []string{metav1.DryRunAll}}
	err := p.client.call(ctx, func(ctx context.Context) (err error) {
		after, err = t.api(p.client).Apply(ctx, t.GetName(), &t.Unstructured, options)
		return err
	})
	if _, mayChange := p.changing[t.GroupVersionKind().GroupKind()]; isInvalid(err) && !mayChange {
		return UnknownEffect, fmt.Errorf("%s: %w", t, invalid(err))
	}
	return effectOf(before, after), context.Cause(ctx)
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
