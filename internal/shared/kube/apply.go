package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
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

const (
	crdKind = "CustomResourceDefinition"
	// discoveryLag is how long a kind may be missing after its CRD is established.
	discoveryLag = 10 * time.Second
)

// Stage is objects that are applied together, and then awaited.
type Stage struct {
	Objects []Object
	// Node is where DaemonSets must be ready.
	Node string
	// Note tells of what is applied, and of what is passed over.
	Note func(string)
}

// target is an object with the resource that it belongs to.
type target struct {
	Object
	resource schema.GroupVersionResource
}

func (c *Client) of(t target) dynamic.ResourceInterface {
	return c.api.Resource(t.resource).Namespace(t.GetNamespace())
}

// Apply checks that it may apply a whole stage, applies it server-side, and waits until it is up.
func (c *Client) Apply(ctx context.Context, stage Stage) error {
	targets, err := c.locate(ctx, stage.Objects)
	if err != nil {
		return err
	}
	if err := c.checkPermissions(ctx, targets); err != nil {
		return err
	}
	for _, foundations := range []bool{true, false} {
		wave := slices.DeleteFunc(slices.Clone(targets), func(t target) bool {
			return (t.GetKind() == crdKind || t.GetKind() == "Namespace") != foundations
		})
		for _, t := range wave {
			if err := c.apply(ctx, t); err != nil {
				return fmt.Errorf("apply %s: %w", t, err)
			}
			stage.Note("applied " + t.String())
		}
		group, waiting := errgroup.WithContext(ctx)
		for _, t := range wave {
			group.Go(func() error { return c.awaitUp(waiting, t, stage) })
		}
		if err := group.Wait(); err != nil {
			return err
		}
	}
	return nil
}

// apply forces its fields, and all nodes are one field manager, so any number of them may do this at once.
func (c *Client) apply(ctx context.Context, t target) error {
	// Of an object that is only a name we would own no field, and the API server would then count a repeat as a change.
	if len(t.Object.Object) == len([]string{"apiVersion", "kind", "metadata"}) && len(t.GetLabels())+len(t.GetAnnotations()) == 0 {
		t.SetAnnotations(map[string]string{"app.kubernetes.io/managed-by": "nodeboot"})
	}
	began := time.Now()
	return retry.Do(ctx, retry.DefaultTimeout, func() error {
		err := c.call(ctx, func(ctx context.Context) error {
			_, err := c.of(t).Apply(ctx, t.GetName(), &t.Unstructured, metav1.ApplyOptions{FieldManager: "nodeboot", Force: true})
			return err
		})
		switch status := retry.Status(err); {
		case status == http.StatusConflict, status == http.StatusNotFound && time.Since(began) < discoveryLag:
			return retry.Transient(err)
		case status == http.StatusInternalServerError && strings.Contains(err.Error(), "typed patch object"):
			return retry.Permanent(&bootstrap.Failure{Reason: bootstrap.ManifestInvalid, Err: err}) // an unknown field
		case status != 0 && !retry.IsTransient(err):
			return bootstrap.AsFailure(err, bootstrap.ManifestInvalid)
		}
		return err
	})
}

type apiResource struct {
	Name, Kind string
	Namespaced bool
}

// locate finds each object's resource: at the server, or in a CRD of the same stage.
func (c *Client) locate(ctx context.Context, objects []Object) ([]target, error) {
	known := map[schema.GroupKind]apiResource{}
	for _, o := range objects {
		if crd, err := decode[workload](&o.Unstructured); err == nil && o.GetKind() == crdKind {
			names := crd.Spec.Names
			known[schema.GroupKind{Group: crd.Spec.Group, Kind: names.Kind}] = apiResource{names.Plural, names.Kind, crd.Spec.Scope == "Namespaced"}
		}
	}
	targets := make([]target, len(objects))
	for i, o := range objects {
		kind := o.GroupVersionKind()
		if _, ok := known[kind.GroupKind()]; !ok {
			resource, err := c.discover(ctx, kind)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", o, err)
			}
			known[kind.GroupKind()] = resource
		}
		resource, namespace := known[kind.GroupKind()], ""
		if resource.Namespaced {
			namespace = cmp.Or(o.GetNamespace(), "default")
		}
		o.SetNamespace(namespace)
		targets[i] = target{o, kind.GroupVersion().WithResource(resource.Name)}
	}
	return targets, nil
}

func (c *Client) discover(ctx context.Context, kind schema.GroupVersionKind) (apiResource, error) {
	path, began := "/apis/"+kind.GroupVersion().String(), time.Now()
	if kind.Group == "" {
		path = "/api/" + kind.Version
	}
	return retry.Value(ctx, retry.DefaultTimeout, func() (apiResource, error) {
		var list struct{ Resources []apiResource }
		body, err := c.get(ctx, path)
		if err = unless(http.StatusNotFound, err); err != nil {
			return apiResource{}, err
		}
		_ = json.Unmarshal(body, &list) // the body of a 404 lists nothing
		for _, resource := range list.Resources {
			if resource.Kind == kind.Kind && !strings.Contains(resource.Name, "/") {
				return resource, nil
			}
		}
		err = bootstrap.Failf(bootstrap.ManifestInvalid, "the cluster has no kind %s in %s", kind.Kind, kind.GroupVersion())
		if time.Since(began) < discoveryLag {
			err = retry.Transient(err)
		}
		return apiResource{}, err
	})
}

// get reads what the dynamic client has no call for.
func (c *Client) get(ctx context.Context, path string) (body []byte, err error) {
	err = c.call(ctx, func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, c.server+path, nil)
		if err == nil {
			body, err = transport.Call(c.http, req)
		}
		return err
	})
	return body, err
}

type permission struct {
	Verb      string `json:"verb"`
	Group     string `json:"group"`
	Resource  string `json:"resource"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func (p permission) String() string {
	return strings.TrimSuffix(p.Verb+" "+strings.TrimSuffix(p.Resource+"."+p.Group, ".")+" in "+p.Namespace, " in ")
}

// needs lists what applying and awaiting an object takes.
func (t target) needs() []permission {
	var needed []permission
	add := func(resource schema.GroupVersionResource, name string, verbs ...string) {
		for _, verb := range verbs {
			needed = append(needed, permission{verb, resource.Group, resource.Resource, t.GetNamespace(), name})
		}
	}
	if add(t.resource, t.GetName(), "create", "patch"); t.isAwaited() {
		add(t.resource, t.GetName(), "list", "watch")
	}
	if t.isAwaited() && t.GetKind() != crdKind {
		add(pods, "", "list", "watch")
	}
	return needed
}

func (c *Client) checkPermissions(ctx context.Context, targets []target) error {
	var missing []string
	answers := map[permission]bool{}
	allowed := func(p permission) (ok bool, err error) {
		if ok, asked := answers[p]; asked {
			return ok, nil
		}
		answers[p], err = retry.Value(ctx, retry.DefaultTimeout, func() (bool, error) { return c.review(ctx, p) })
		return answers[p], err
	}
	for _, t := range targets {
		for _, p := range t.needs() {
			anyName := p // one answer for a whole kind spares a request for each object
			anyName.Name = ""
			ok, err := allowed(anyName)
			if !ok && err == nil {
				ok, err = allowed(p)
			}
			if err != nil {
				return err
			} else if !ok && !slices.Contains(missing, p.String()) {
				missing = append(missing, p.String())
			}
		}
	}
	if len(missing) > 0 {
		return bootstrap.Failf(bootstrap.KubernetesDenied, "nothing was applied, since these permissions are missing: %s", strings.Join(missing, ", "))
	}
	return nil
}

func (c *Client) review(ctx context.Context, p permission) (bool, error) {
	reviews := schema.GroupVersionResource{Group: "authorization.k8s.io", Version: "v1", Resource: "selfsubjectaccessreviews"}
	answer, err := create(ctx, c, c.api.Resource(reviews), json.RawMessage(
		`{"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", "spec": {"resourceAttributes": `+string(encode(p))+"}}"))
	if err != nil {
		return false, err
	}
	allowed, _, err := unstructured.NestedBool(answer.Object, "status", "allowed")
	return allowed, err
}
