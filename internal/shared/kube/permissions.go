package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

var accessReviews = schema.GroupVersionResource{
	Group: "authorization.k8s.io", Version: "v1", Resource: "selfsubjectaccessreviews",
}

type permission struct {
	Verb      string `json:"verb"`
	Group     string `json:"group"`
	Resource  string `json:"resource"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func (p permission) String() string {
	text := p.Verb + " " + p.Resource
	if p.Group != "" {
		text += "." + p.Group
	}
	if p.Namespace != "" {
		text += " in " + p.Namespace
	}
	return text
}

// permissions lists what is needed to apply and await an object.
func (t target) permissions(owner Owner) []permission {
	var needed []permission
	add := func(resource schema.GroupVersionResource, name string, verbs ...string) {
		for _, verb := range verbs {
			needed = append(needed, permission{
				Verb: verb, Group: resource.Group, Resource: resource.Resource, Namespace: t.GetNamespace(), Name: name,
			})
		}
	}
	add(t.resource, t.GetName(), "create", "patch")
	if owner != "" {
		add(t.resource, t.GetName(), "get")
	}
	if !t.isWorkload() || t.skipsWait() {
		return needed
	}
	add(t.resource, t.GetName(), "list", "watch")
	if t.GetKind() != crdKind {
		add(pods, "", "list", "watch")
	}
	return needed
}

// checkPermissions returns one error that names every missing permission.
func checkPermissions(ctx context.Context, c *Client, targets []target, owner Owner) error {
	reviewer := accessReviewer{client: c, answers: map[permission]bool{}}
	var missing []string
	for _, t := range targets {
		for _, p := range t.permissions(owner) {
			allowed, err := reviewer.allows(ctx, p)
			if err != nil {
				return err
			}
			if !allowed && !slices.Contains(missing, p.String()) {
				missing = append(missing, p.String())
			}
		}
	}
	if len(missing) > 0 {
		return bootstrap.Failf(bootstrap.KubernetesDenied,
			"nothing was applied, since these permissions are missing: %s", strings.Join(missing, ", "))
	}
	return nil
}

// accessReviewer asks the API server what the client may do, and caches the answers.
type accessReviewer struct {
	client  *Client
	answers map[permission]bool
}

// allows asks about the whole resource first, which usually saves a request for each object.
func (r accessReviewer) allows(ctx context.Context, p permission) (bool, error) {
	anyName := p
	anyName.Name = ""
	allowed, err := r.cachedReview(ctx, anyName)
	if allowed || err != nil {
		return allowed, err
	}
	return r.cachedReview(ctx, p)
}

func (r accessReviewer) cachedReview(ctx context.Context, p permission) (bool, error) {
	if allowed, cached := r.answers[p]; cached {
		return allowed, nil
	}
	allowed, err := retry.Value(ctx, retry.DefaultTimeout, func() (bool, error) { return r.review(ctx, p) })
	if err != nil {
		return false, err
	}
	r.answers[p] = allowed
	return allowed, nil
}

func (r accessReviewer) review(ctx context.Context, p permission) (bool, error) {
	const format = `{"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectAccessReview", ` +
		`"spec": {"resourceAttributes": %s}}`
	request := json.RawMessage(fmt.Sprintf(format, encode(p)))
	answer, err := create(ctx, r.client, r.client.api.Resource(accessReviews), request)
	if err != nil {
		return false, err
	}
	allowed, _, err := unstructured.NestedBool(answer.Object, "status", "allowed")
	return allowed, err
}
