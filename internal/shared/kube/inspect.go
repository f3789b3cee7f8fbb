package kube

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/nodeboot/nodeboot/bootstrap"
)

// Health is how an object of a manifest is doing now.
type Health struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
	Ready     bool   `json:"ready"`
	// Replicas is set for a workload that has some.
	Replicas  *Replicas `json:"replicas,omitempty"`
	Addresses []string  `json:"addresses,omitempty"`
	// Problem says why it is not ready.
	Problem string `json:"problem,omitempty"`
	// Log is the end of the log of the container that is to blame.
	Log string `json:"log,omitempty"`
}

// Replicas counts the pods of a workload.
type Replicas struct {
	Ready  int `json:"ready"`
	Wanted int `json:"wanted"`
}

// Inspect looks once at each object. It leaves out those that exist and have no state, such as ConfigMaps.
func Inspect(ctx context.Context, c *Client, objects []Object) ([]Health, error) {
	all := []Health{}
	cache := readinessCache{}
	known := discovered{}
	for _, o := range objects {
		t, live, err := known.find(ctx, c, o)
		if errors.Is(err, errNoSuchKind) {
			err = nil
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", o, err)
		}
		health := Health{Kind: t.GetKind(), Namespace: t.GetNamespace(), Name: t.GetName(), Problem: "it does not exist"}
		isShown := true
		if live != nil && live.GetDeletionTimestamp() != nil {
			health.Problem = "it is being deleted"
		} else if live != nil {
			health.Problem = ""
			isShown, err = health.fill(ctx, c, t, live, cache)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", o, err)
		}
		if isShown {
			all = append(all, health)
		}
	}
	return all, nil
}

// Get returns the object that is in the cluster under the name of another, or nil.
func Get(ctx context.Context, c *Client, o Object) (*unstructured.Unstructured, error) {
	_, live, err := discovered{}.find(ctx, c, o)
	return live, err
}

// fill reports whether there is anything to say of the object.
func (h *Health) fill(
	ctx context.Context, c *Client, t target, live *unstructured.Unstructured, cache readinessCache,
) (isShown bool, err error) {
	if t.isWorkload() {
		err = h.fillWorkload(ctx, c, t, live)
		return t.GetKind() != crdKind || !h.Ready, err
	}
	how, err := cache.of(ctx, c, t)
	if err != nil {
		return false, err
	}
	h.Addresses = Addresses(live)
	check := readinessCheck{target: t, how: how, pulls: failingPulls{}}
	h.explain(ctx, c, t, check.check(live), check.pod)
	return how != atOnce || len(h.Addresses) > 0, nil
}

func (h *Health) fillWorkload(ctx context.Context, c *Client, t target, live *unstructured.Unstructured) error {
	w, err := decode[workload](live)
	if err != nil {
		return err
	}
	switch t.GetKind() {
	case "Deployment", "StatefulSet":
		h.Replicas = &Replicas{w.Status.ReadyReplicas, w.wantedReplicas()}
	case "DaemonSet":
		h.Replicas = &Replicas{w.Status.NumberReady, w.Status.DesiredNumberScheduled}
	}
	verdict := (&rollout{target: t}).check(w)
	var found []pod
	if verdict != nil && w.Spec.Selector != nil {
		found, err = listPods(ctx, c, t.GetNamespace(), metav1.FormatLabelSelector(w.Spec.Selector))
	}
	h.explain(ctx, c, t, verdict, suspectsAmong(found))
	return err
}

func (h *Health) explain(ctx context.Context, c *Client, t target, verdict error, suspects []pod) {
	h.Ready = verdict == nil
	if h.Ready {
		return
	}
	failure := bootstrap.AsFailure(verdict, bootstrap.WorkloadFailed)
	h.Problem = explainWorkload(ctx, c, failure, t.GetNamespace(), t.GetName(), suspects).Error()
	h.Log = failure.Cause.Stderr
}

func listPods(ctx context.Context, c *Client, namespace, selector string) ([]pod, error) {
	var list *unstructured.UnstructuredList
	err := Retry(ctx, c, func(ctx context.Context) (err error) {
		list, err = c.api.Resource(pods).Namespace(namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
		return err
	})
	if err != nil {
		return nil, err
	}
	return decodeAll[pod](list)
}
