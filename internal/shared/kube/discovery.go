package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// discoveryLag is how long a kind may be missing after its CRD is established.
const discoveryLag = 10 * time.Second

type apiResource struct {
	Name, Kind string
	Namespaced bool
}

// discovered holds the resources of some kinds.
type discovered map[schema.GroupKind]apiResource

var errNoSuchKind = errors.New("the cluster has no kind")

// locate finds each object's resource: at the server, or in a CRD of the same stage.
func locate(ctx context.Context, c *Client, objects []Object) ([]target, error) {
	known := customResources(objects)
	targets := make([]target, len(objects))
	for i, o := range objects {
		var err error
		targets[i], err = known.target(ctx, c, o, discoveryLag)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", o, err)
		}
	}
	return targets, nil
}

// target waits for a kind that is missing for as long as lag.
func (known discovered) target(ctx context.Context, c *Client, o Object, lag time.Duration) (target, error) {
	kind := o.GroupVersionKind()
	resource, ok := known[kind.GroupKind()]
	if !ok {
		var err error
		resource, err = discover(ctx, c, kind, lag)
		if err != nil {
			return target{Object: o}, err
		}
		known[kind.GroupKind()] = resource
	}
	namespace := ""
	if resource.Namespaced {
		namespace = NamespaceOrDefault(o)
	}
	o.SetNamespace(namespace)
	return target{Object: o, resource: kind.GroupVersion().WithResource(resource.Name)}, nil
}

// find also returns what the cluster has under the object's name. That is nil if it lacks the object.
func (known discovered) find(ctx context.Context, c *Client, o Object) (target, *unstructured.Unstructured, error) {
	t, err := known.target(ctx, c, o, 0)
	if err != nil {
		return t, nil, err
	}
	live, err := getObject(ctx, c, t.api(c), t.GetName())
	return t, live, err
}

// customResources returns the resources that the CRDs among some objects define.
func customResources(objects []Object) discovered {
	defined := discovered{}
	for _, o := range objects {
		if o.GetKind() != crdKind {
			continue
		}
		crd, err := decode[workload](&o.Unstructured)
		if err != nil {
			continue // the API server will say what is wrong with it
		}
		names := crd.Spec.Names
		kind := schema.GroupKind{Group: crd.Spec.Group, Kind: names.Kind}
		defined[kind] = apiResource{Name: names.Plural, Kind: names.Kind, Namespaced: crd.Spec.Scope == "Namespaced"}
	}
	return defined
}

func discover(ctx context.Context, c *Client, kind schema.GroupVersionKind, lag time.Duration) (apiResource, error) {
	path := "/apis/" + kind.GroupVersion().String()
	if kind.Group == "" {
		path = "/api/" + kind.Version
	}
	began := time.Now()
	return retry.Value(ctx, retry.DefaultTimeout, func() (apiResource, error) {
		body, err := c.get(ctx, path)
		if ignoreStatus(http.StatusNotFound, err) != nil {
			return apiResource{}, err
		}
		var list struct{ Resources []apiResource }
		_ = json.Unmarshal(body, &list) // the body of a 404 lists nothing
		for _, resource := range list.Resources {
			if resource.Kind == kind.Kind && !strings.Contains(resource.Name, "/") {
				return resource, nil
			}
		}
		err = bootstrap.Failf(bootstrap.ManifestInvalid, "%w %s in %s", errNoSuchKind, kind.Kind, kind.GroupVersion())
		if time.Since(began) < lag {
			err = retry.Transient(err)
		}
		return apiResource{}, err
	})
}
