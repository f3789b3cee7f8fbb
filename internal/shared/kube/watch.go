package kube

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"

	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// refusalPatience lets an API server that has just restarted load its access rules.
const refusalPatience = 15 * time.Second

// notYet is a judge's word that the wait goes on. It says what is awaited, and is the error if time runs out.
type notYet struct{ error }

func (n notYet) Unwrap() error { return n.error }

func goesOn(verdict error) bool {
	_, ok := errors.AsType[notYet](verdict)
	return ok
}

func named(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: "metadata.name=" + name}
}

// await watches some objects until judge returns nil, or an error other than
// notYet. judge sees them all, on every change and once a second. The wait
// outlasts an API server that goes away.
func await[T any](ctx context.Context, c *Client, resource dynamic.ResourceInterface, which metav1.ListOptions, judge func([]T) error) error {
	w := watcher[T]{client: c, resource: resource, which: which, judge: judge, verdict: notYet{context.Canceled}}
	for healthy := time.Now(); ; {
		fault := w.follow(ctx)
		if !goesOn(w.verdict) {
			return w.verdict
		}
		if ctx.Err() == nil {
			w.fault = fault
		}
		if fault == nil || retry.IsTransient(fault) || retry.Status(fault) == http.StatusGone {
			healthy = time.Now()
		} else if time.Since(healthy) > refusalPatience {
			return fault
		}
		if retry.Sleep(ctx, 100*time.Millisecond+rand.N(time.Second)) != nil {
			return w.lastWord(ctx)
		}
	}
}

type watcher[T any] struct {
	client   *Client
	resource dynamic.ResourceInterface
	which    metav1.ListOptions
	judge    func([]T) error

	objects map[string]T
	verdict error
	fault   error // why the API server is not being followed just now
}

func (w *watcher[T]) lastWord(ctx context.Context) error {
	if w.fault != nil {
		return w.fault
	} else if w.objects == nil {
		return context.Cause(ctx)
	}
	return errors.Unwrap(w.verdict)
}

// follow lists and then watches, until there is a verdict or the watch breaks.
func (w *watcher[T]) follow(ctx context.Context) error {
	var list *unstructured.UnstructuredList
	if err := w.client.call(ctx, func(ctx context.Context) (err error) {
		list, err = w.resource.List(ctx, w.which)
		return err
	}); err != nil {
		return err
	}
	w.objects, w.fault = map[string]T{}, nil
	for _, item := range list.Items {
		if err := w.store(&item); err != nil {
			return err
		}
	}
	if w.decided() {
		return nil
	}
	which := w.which
	which.ResourceVersion = list.GetResourceVersion()
	changes, err := w.resource.Watch(ctx, which)
	if err != nil {
		return w.client.explain(err)
	}
	defer changes.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Second):
		case change, open := <-changes.ResultChan():
			if object, ok := change.Object.(*unstructured.Unstructured); !open {
				return nil
			} else if change.Type == watch.Error || !ok {
				return w.client.explain(apierrors.FromObject(change.Object))
			} else if change.Type == watch.Deleted {
				delete(w.objects, object.GetNamespace()+"/"+object.GetName())
			} else if err := w.store(object); err != nil {
				return err
			}
		}
		if w.decided() {
			return nil
		}
	}
}

func (w *watcher[T]) store(object *unstructured.Unstructured) (err error) {
	w.objects[object.GetNamespace()+"/"+object.GetName()], err = decode[T](object)
	return err
}

func (w *watcher[T]) decided() bool {
	objects := make([]T, 0, len(w.objects))
	for _, name := range slices.Sorted(maps.Keys(w.objects)) {
		objects = append(objects, w.objects[name])
	}
	w.verdict = w.judge(objects)
	return !goesOn(w.verdict)
}
