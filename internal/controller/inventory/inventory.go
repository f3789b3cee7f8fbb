// Package inventory finds the objects that a cluster file has made, and deletes them without harm to any other.
// It keeps no list: the objects carry the mark, so it needs no manifest, and a kill loses nothing.
package inventory

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/blocking"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// customListTimeout gives up on a custom kind, whose webhook or server may be down for good.
const customListTimeout = 10 * time.Second

// kind is a resource that can be listed and deleted.
type kind struct {
	schema.GroupVersionResource
	name       string
	namespaced bool
}

func (k kind) has(o kube.Object) bool {
	return o.GroupVersionKind().Group == k.Group && o.GetKind() == k.name
}

// Item is an object, without its content.
type Item struct {
	metav1.ObjectMeta
	kind kind
	// aliases are the kinds of other API groups that serve the same object.
	aliases []kind
}

func (i Item) String() string {
	if i.Namespace == "" {
		return i.kind.name + " " + i.Name
	}
	return i.kind.name + " " + i.Namespace + "/" + i.Name
}

// Is reports whether an object of a manifest names the item.
func (i Item) Is(o kube.Object) bool {
	sameKind := i.kind.has(o) || slices.ContainsFunc(i.aliases, func(k kind) bool { return k.has(o) })
	sameNamespace := !i.kind.namespaced || kube.NamespaceOrDefault(o) == i.Namespace
	return sameKind && sameNamespace && o.GetName() == i.Name
}

// IsRun reports whether the item is a pod of cluster run, which no manifest has.
func (i Item) IsRun() bool { return i.Annotations[kube.StageAnnotation] == kube.RunStage }

// Inventory is what one file has in one cluster.
type Inventory struct {
	client *kube.Client
	meta   metadata.Interface
	owner  kube.Owner
	kinds  []kind
	// silentGroups are API groups that do not say which kinds they have.
	silentGroups []string
}

// Open returns the inventory of an owner.
func Open(ctx context.Context, client *kube.Client, owner kube.Owner) (*Inventory, error) {
	meta, err := metadata.NewForConfig(kube.RESTConfig(client))
	if err != nil {
		return nil, err
	}
	inv := &Inventory{client: client, meta: meta, owner: owner}
	return inv, inv.refresh(ctx)
}

// refresh asks the cluster for its kinds.
func (inv *Inventory) refresh(ctx context.Context) error {
	server, err := discovery.NewDiscoveryClientForConfig(kube.RESTConfig(inv.client))
	if err != nil {
		return err
	}
	return kube.Retry(ctx, inv.client, func(ctx context.Context) error {
		lists, err := blocking.Call(ctx, 0, server.ServerPreferredResources) // it takes no context
		inv.kinds = kindsIn(lists)
		inv.silentGroups = nil
		if partial, ok := errors.AsType[*discovery.ErrGroupDiscoveryFailed](err); ok {
			inv.silentGroups = groupNames(partial)
			return nil
		}
		return err
	})
}

func groupNames(partial *discovery.ErrGroupDiscoveryFailed) []string {
	var names []string
	for version := range maps.Keys(partial.Groups) {
		names = append(names, version.String())
	}
	slices.Sort(names)
	return names
}

// kindsIn leaves out events, which are many, are served twice, and are nobody's to keep.
func kindsIn(lists []*metav1.APIResourceList) []kind {
	var kinds []kind
	for _, list := range lists {
		version, err := schema.ParseGroupVersion(list.GroupVersion)
		if err != nil {
			continue
		}
		for _, r := range list.APIResources {
			isEvent := r.Name == "events" && !kube.IsCustomGroup(version.Group)
			if slices.Contains(r.Verbs, "list") && slices.Contains(r.Verbs, "delete") && !isEvent {
				kinds = append(kinds, kind{version.WithResource(r.Name), r.Kind, r.Namespaced})
			}
		}
	}
	slices.SortFunc(kinds, func(a, b kind) int { return strings.Compare(a.String(), b.String()) })
	return kinds
}

// list returns nothing for a kind that has gone since Open.
func (inv *Inventory) list(ctx context.Context, k kind, namespace, selector string) ([]Item, error) {
	if kube.IsCustomGroup(k.Group) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, customListTimeout)
		defer cancel()
	}
	var items []Item
	err := kube.Retry(ctx, inv.client, func(ctx context.Context) error {
		in := inv.meta.Resource(k.GroupVersionResource).Namespace(namespace)
		found, err := in.List(ctx, metav1.ListOptions{LabelSelector: selector})
		if err != nil {
			return err
		}
		for _, object := range found.Items {
			items = append(items, Item{ObjectMeta: object.ObjectMeta, kind: k})
		}
		return nil
	})
	if retry.Status(err) == http.StatusNotFound {
		return nil, nil
	}
	return items, err
}

// get returns no item for an object that does not exist.
func (inv *Inventory) get(ctx context.Context, k kind, namespace, name string) (items []Item, err error) {
	if !k.namespaced {
		namespace = ""
	}
	err = kube.Retry(ctx, inv.client, func(ctx context.Context) error {
		object, err := inv.meta.Resource(k.GroupVersionResource).Namespace(namespace).Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			items = []Item{{ObjectMeta: object.ObjectMeta, kind: k}}
		}
		return err
	})
	if retry.Status(err) == http.StatusNotFound {
		return nil, nil
	}
	return items, err
}

// Owned is what was found.
type Owned struct {
	Items []Item
	// Unlisted names the kinds of which there may be more.
	Unlisted []string
}

// Owned lists what the file has made. manifests is called only if some kind cannot be listed in all namespaces.
// An object of the manifests that cannot be read is an error.
func (inv *Inventory) Owned(ctx context.Context, manifests func() ([]kube.Object, error)) (Owned, error) {
	owned := Owned{Unlisted: slices.Clone(inv.silentGroups)}
	if err := inv.checkSilentGroups(manifests); err != nil {
		return Owned{}, err
	}
	for _, k := range inv.kinds {
		items, err := inv.list(ctx, k, "", inv.owner.Selector())
		isDenied := retry.Status(err) == http.StatusForbidden
		if isDenied || err != nil && ctx.Err() == nil && kube.IsCustomGroup(k.Group) {
			owned.Unlisted = append(owned.Unlisted, k.GroupResource().String())
			items, err = inv.findByManifests(ctx, k, manifests, isDenied)
		}
		if err != nil {
			return Owned{}, fmt.Errorf("list %s: %w", k.GroupResource(), err)
		}
		for _, item := range items {
			if inv.owner.Made(&item) {
				owned.add(item)
			}
		}
	}
	return owned, nil
}

func (o *Owned) add(item Item) {
	if i := slices.IndexFunc(o.Items, func(other Item) bool { return other.UID == item.UID }); i >= 0 {
		o.Items[i].aliases = append(o.Items[i].aliases, item.kind)
	} else {
		o.Items = append(o.Items, item)
	}
}

// checkSilentGroups can do without the manifests: such a group is mostly that of metrics, which has no objects.
func (inv *Inventory) checkSilentGroups(manifests func() ([]kube.Object, error)) error {
	if len(inv.silentGroups) == 0 {
		return nil
	}
	objects, _ := manifests()
	for _, o := range objects {
		if slices.Contains(inv.silentGroups, o.GetAPIVersion()) {
			return bootstrap.Failf(bootstrap.DeletionBlocked, "%s: the API %s does not answer", o, o.GetAPIVersion()).
				WithHint("Repair its server. If the object was never created, take it out of the manifests.")
		}
	}
	return nil
}

// findByManifests gets the objects of a kind by name. With byNamespace it first tries to list their namespaces,
// for credentials that are held to those.
func (inv *Inventory) findByManifests(
	ctx context.Context, k kind, manifests func() ([]kube.Object, error), byNamespace bool,
) ([]Item, error) {
	objects, err := manifests()
	if err != nil {
		return nil, fmt.Errorf("that fails, so the manifests must say what to look for: %w", err)
	}
	var items []Item
	listed := map[string]bool{}
	for _, o := range objects {
		namespace := kube.NamespaceOrDefault(o)
		if _, tried := listed[namespace]; !tried && k.namespaced && byNamespace {
			found, err := inv.list(ctx, k, namespace, inv.owner.Selector())
			listed[namespace] = err == nil
			items = append(items, found...)
		}
		if listed[namespace] || !k.has(o) {
			continue
		}
		found, err := inv.get(ctx, k, namespace, o.GetName())
		if err != nil {
			return nil, err
		}
		items = append(items, found...)
	}
	return items, nil
}
