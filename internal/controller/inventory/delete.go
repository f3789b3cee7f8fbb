package inventory

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// wave orders the deletion: the later stage first, and in a stage what needs a controller before that controller.
// CRDs and then Namespaces come last, once all that we have in them has gone.
func (i Item) wave() int {
	switch i.kind.GroupResource() {
	case namespaces:
		return -2
	case crds:
		return -1
	}
	stage, err := strconv.ParseUint(i.Annotations[kube.StageAnnotation], 10, 16)
	if err != nil {
		return math.MaxInt // a pod of cluster run
	}
	// The finalizer of a volume waits for the pods of its stage, and that of a Service or an Ingress for a controller.
	isVolume := strings.HasPrefix(i.kind.Resource, "persistentvolume")
	if kube.IsCustomGroup(i.kind.Group) || len(i.Finalizers) > 0 && !isVolume {
		return 2*int(stage) + 1
	}
	return 2 * int(stage)
}

// InOrder returns items in the order in which they are deleted.
func InOrder(items []Item) []Item {
	return slices.SortedStableFunc(slices.Values(items), func(a, b Item) int { return cmp.Compare(b.wave(), a.wave()) })
}

// Delete deletes items wave by wave, and waits until each has gone. It looks into each container just before,
// and tells kept why one stays.
func (inv *Inventory) Delete(ctx context.Context, items []Item, deleted, kept func(string)) error {
	for rest := InOrder(items); len(rest) > 0; {
		var going []Item
		for wave := rest[0].wave(); len(rest) > 0 && rest[0].wave() == wave; rest = rest[1:] {
			why, err := inv.whyKeepNow(ctx, rest[0], items)
			if why != "" {
				kept(fmt.Sprintf("%s stays: %s", rest[0], why))
				continue
			}
			if err != nil {
				return err
			}
			if err := inv.delete(ctx, rest[0]); err != nil {
				return fmt.Errorf("delete %s: %w", rest[0], err)
			}
			going = append(going, rest[0])
		}
		for _, item := range going {
			if err := inv.awaitGone(ctx, item); err != nil {
				return err
			}
			deleted("deleted " + item.String())
		}
	}
	return nil
}

// whyKeepNow asks for the kinds again: the stages may have added some, and the waves before may have removed some.
func (inv *Inventory) whyKeepNow(ctx context.Context, item Item, going []Item) (string, error) {
	if !item.IsContainer() {
		return "", nil
	}
	why, err := retry.Value(ctx, customListTimeout, func() (string, error) {
		if err := inv.refresh(ctx); err != nil {
			return "", retry.Permanent(err)
		}
		why, err := inv.WhyKeep(ctx, item, going)
		return why, retry.Transient(err)
	})
	if err != nil {
		return "", bootstrap.Failf(bootstrap.DeletionBlocked, "%s stays, since what it holds is not known: %w", item, err).
			WithHint("Fix that, or check and delete it by hand, and run the command again.")
	}
	return why, nil
}

// delete goes by the UID, which spares an object that has taken the name since the list was shown.
func (inv *Inventory) delete(ctx context.Context, item Item) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &item.UID}}
	// A workload has gone only when its pods have. For a new custom kind, the collector would take half a minute.
	if item.kind.Group == "apps" || item.kind.Group == "batch" {
		options.PropagationPolicy = new(metav1.DeletePropagationForeground)
	}
	err := kube.Retry(ctx, inv.client, func(ctx context.Context) error {
		return inv.meta.Resource(item.kind.GroupVersionResource).Namespace(item.Namespace).Delete(ctx, item.Name, options)
	})
	if status := retry.Status(err); status == http.StatusNotFound || status == http.StatusConflict {
		return nil
	}
	return err
}

func (inv *Inventory) awaitGone(ctx context.Context, item Item) error {
	return retry.Poll(ctx, func() error {
		found, err := inv.get(ctx, item.kind, item.Namespace, item.Name)
		if err != nil && ctx.Err() == nil {
			return retry.Permanent(err)
		}
		if err != nil || len(found) == 0 || found[0].UID != item.UID {
			return err
		}
		why := "what is in it has not gone"
		if finalizers := found[0].Finalizers; len(finalizers) > 0 {
			why = "it waits for the finalizer " + strings.Join(finalizers, ", ")
		}
		return bootstrap.Failf(bootstrap.DeletionBlocked, "%s has not gone: %s", item, why)
	})
}
