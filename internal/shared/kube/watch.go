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

// deniedRetryTimeout lets an API server that has just restarted load its access rules.
const deniedRetryTimeout = 15 * time.Second

// notYet is a check's result when the wait must continue. It says what is awaited, and is the error after a timeout.
type notYet struct{ error }

func (n notYet) Unwrap() error { return n.error }

func isNotYet(err error) bool {
	_, ok := errors.AsType[notYet](err)
	return ok
}

func named(name string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: "metadata.name=" + name}
}

// await watches some objects until check returns nil, or an error other than
// notYet. check sees them all, on every change and once a second. The wait
// continues while the API server is down.
func await[T any](
	ctx context.Context, c *Client, resource dynamic.ResourceInterface, which metav1.ListOptions, check func([]T) error,
) error {
	w := watcher[T]{client: c, resource: resource, which: which, check: check, result: notYet{context.Canceled}}
	lastHealthy := time.Now()
	for {
		err := w.listAndWatch(ctx)
		if !isNotYet(w.result) {
			return w.result
		}
		if ctx.Err() == nil {
			w.apiErr = err
		}
		if err == nil || retry.IsTransient(err) || retry.Status(err) == http.StatusGone {
			lastHealthy = time.Now()
		} else if time.Since(lastHealthy) > deniedRetryTimeout {
			return err
		}
		if retry.Sleep(ctx, 100*time.Millisecond+rand.N(time.Second)) != nil {
			return w.timeoutError(ctx)
		}
	}
}

type watcher[T any] struct {
	client   *Client
	resource dynamic.ResourceInterface
	which    metav1.ListOptions
	check    func([]T) error

	objects map[string]T
	result  error // of the last check
	apiErr  error // why the last list or watch failed, until a list succeeds
}

// timeoutError says what the wait was blocked on when ctx ended.
func (w *watcher[T]) timeoutError(ctx context.Context) error {
	switch {
	case w.apiErr != nil:
		return w.apiErr
	case w.objects == nil:
		return context.Cause(ctx)
	}
	return errors.Unwrap(w.result)
}

// listAndWatch returns when the check is done, the watch breaks, or ctx ends.
func (w *watcher[T]) listAndWatch(ctx context.Context) error {
	var list *unstructured.UnstructuredList
	if err := w.client.call(ctx, func(ctx context.Context) (err error) {
		list, err = w.resource.List(ctx, w.which)
		return err
	}); err != nil {
		return err
	}
	w.objects = map[string]T{}
	w.apiErr = nil
	for _, item := range list.Items {
		if err := w.store(&item); err != nil {
			return err
		}
	}
	if w.runCheck() {
		return nil
	}
	return w.watch(ctx, list.GetResourceVersion())
}

func (w *watcher[T]) watch(ctx context.Context, resourceVersion string) error {
	which := w.which
	which.ResourceVersion = resourceVersion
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
			if !open {
				return nil
			}
			if err := w.applyChange(change); err != nil {
				return err
			}
		}
		if w.runCheck() {
			return nil
		}
	}
}

func (w *watcher[T]) applyChange(change watch.Event) error {
	object, ok := change.Object.(*unstructured.Unstructured)
	if change.Type == watch.Error || !ok {
		return w.client.explain(apierrors.FromObject(change.Object))
	}
	if change.Type == watch.Deleted {
		delete(w.objects, keyOf(object))
		return nil
	}
	return w.store(object)
}

func keyOf(object *unstructured.Unstructured) string {
	return object.GetNamespace() + "/" + object.GetName()
}

func (w *watcher[T]) store(object *unstructured.Unstructured) (err error) {
	w.objects[keyOf(object)], err = decode[T](object)
	return err
}

// runCheck checks the current objects, and reports whether the wait is over.
func (w *watcher[T]) runCheck() (done bool) {
	objects := make([]T, 0, len(w.objects))
	for _, name := range slices.Sorted(maps.Keys(w.objects)) {
		objects = append(objects, w.objects[name])
	}
	w.result = w.check(objects)
	return !isNotYet(w.result)
}
