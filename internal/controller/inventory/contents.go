package inventory

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeboot/nodeboot/internal/shared/kube"
)

// This file keeps a Namespace or a CRD from taking other people's objects with it.

var (
	namespaces = schema.GroupResource{Resource: "namespaces"}
	crds       = schema.GroupResource{Group: "apiextensions.k8s.io", Resource: "customresourcedefinitions"}
)

// IsContainer reports whether deleting the item deletes all that is in it, or all of its kind.
func (i Item) IsContainer() bool {
	return i.kind.GroupResource() == namespaces || i.kind.GroupResource() == crds
}

// WhyKeep says why an item must stay although the others go. It returns "" if it can go too.
// With an error, what it holds is not known, and may be anybody's.
func (inv *Inventory) WhyKeep(ctx context.Context, item Item, going []Item) (string, error) {
	if !item.IsContainer() || item.DeletionTimestamp != nil {
		return "", nil
	}
	contents, err := inv.contents(ctx, item)
	if err != nil {
		return "", err
	}
	lineage := lineage{going: map[types.UID]bool{}, owner: inv.ownerOf(ctx)}
	for _, other := range going {
		lineage.going[other.UID] = true
	}
	var staying []Item
	for _, inner := range contents {
		if !isMadeByKubernetes(inner, inv.owner) && !lineage.goes(inner) {
			staying = append(staying, inner)
		}
	}
	switch len(staying) {
	case 0:
		return "", nil
	case 1:
		return fmt.Sprintf("%s would go with it", staying[0]), nil
	}
	return fmt.Sprintf("%s and %d more would go with it", staying[0], len(staying)-1), nil
}

func (inv *Inventory) contents(ctx context.Context, container Item) ([]Item, error) {
	isNamespace := container.kind.GroupResource() == namespaces
	if isNamespace && len(inv.silentGroups) > 0 {
		return nil, fmt.Errorf("the API %s does not answer", inv.silentGroups[0])
	}
	namespace := ""
	if isNamespace {
		namespace = container.Name
	}
	kinds := slices.DeleteFunc(slices.Clone(inv.kinds), func(k kind) bool {
		if isNamespace {
			return !k.namespaced
		}
		return k.GroupResource().String() != container.Name
	})
	if len(kinds) == 0 {
		return nil, fmt.Errorf("the cluster does not serve %s", container.Name)
	}
	var all []Item
	for _, k := range kinds {
		items, err := inv.list(ctx, k, namespace, "")
		if err != nil {
			return nil, fmt.Errorf("list %s: %w", k.GroupResource(), err)
		}
		all = append(all, items...)
	}
	return all, nil
}

// isMadeByKubernetes recognises what appears in a namespace by itself, has no owner, and holds nobody's data.
func isMadeByKubernetes(item Item, owner kube.Owner) bool {
	switch item.kind.GroupResource().String() {
	case "serviceaccounts":
		return item.Name == "default"
	case "configmaps":
		return item.Name == "kube-root-ca.crt"
	case "endpoints": // they have the labels of their Service
		return item.Labels[kube.ManagedLabel] == string(owner)
	case "leases.coordination.k8s.io":
		return true
	}
	return false
}

// lineage follows objects to their owners, as the garbage collector does.
type lineage struct {
	// going has the answer for each object that has been looked at.
	going map[types.UID]bool
	// owner returns nil for one that has gone, and an error if that is not known.
	owner func(ref metav1.OwnerReference, namespace string) (*Item, error)
}

// goes reports whether an item is to be deleted, is being deleted, or has only owners that go.
func (l lineage) goes(item Item) bool {
	if goes, isKnown := l.going[item.UID]; isKnown {
		return goes
	}
	if item.DeletionTimestamp != nil {
		return true
	}
	l.going[item.UID] = false // which ends a cycle of owners
	for _, ref := range item.OwnerReferences {
		if !l.ownerGoes(ref, item.Namespace) {
			return false
		}
	}
	l.going[item.UID] = len(item.OwnerReferences) > 0
	return l.going[item.UID]
}

func (l lineage) ownerGoes(ref metav1.OwnerReference, namespace string) bool {
	if goes, isKnown := l.going[ref.UID]; isKnown {
		return goes
	}
	owner, err := l.owner(ref, namespace)
	return err == nil && (owner == nil || l.goes(*owner))
}

func (inv *Inventory) ownerOf(ctx context.Context) func(metav1.OwnerReference, string) (*Item, error) {
	return func(ref metav1.OwnerReference, namespace string) (*Item, error) {
		group := schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).Group
		i := slices.IndexFunc(inv.kinds, func(k kind) bool { return k.Group == group && k.name == ref.Kind })
		if i < 0 {
			return nil, fmt.Errorf("the cluster has no kind %s", ref.Kind)
		}
		found, err := inv.get(ctx, inv.kinds[i], namespace, ref.Name)
		if len(found) == 0 || found[0].UID != ref.UID {
			return nil, err
		}
		return &found[0], nil
	}
}
