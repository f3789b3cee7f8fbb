package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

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

// locate finds each object's resource: at the server, or in a CRD of the same stage.
func locate(ctx context.Context, c *Client, objects []Object) ([]target, error) {
	known := customResources(objects)
	targets := make([]target, len(objects))
	for i, o := range objects {
		kind := o.GroupVersionKind()
		resource, ok := known[kind.GroupKind()]
		if !ok {
			var err error
			resource, err = discover(ctx, c, kind)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", o, err)
			}
			known[kind.GroupKind()] = resource
		}
		namespace := ""
		if resource.Namespaced {
			namespace = cmp.Or(o.GetNamespace(), "default")
		}
		o.SetNamespace(namespace)
		targets[i] = target{Object: o, resource: kind.GroupVersion().WithResource(resource.Name)}
	}
	return targets, nil
}

// customResources returns the resources that the CRDs among some objects define.
func customResources(objects []Object) map[schema.GroupKind]apiResource {
	defined := map[schema.GroupKind]apiResource{}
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

func discover(ctx context.Context, c *Client, kind schema.GroupVersionKind) (apiResource, error) {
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
		err = bootstrap.Failf(bootstrap.ManifestInvalid,
			"the cluster has no kind %s in %s", kind.Kind, kind.GroupVersion())
		if time.Since(began) < discoveryLag {
			err = retry.Transient(err)
		}
		return apiResource{}, err
	})
}
