package kube

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"k8s.io/client-go/dynamic"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// This file is the wait for what is no workload: a Pod, an address, and a custom resource's Ready condition.

const (
	// waitAnnotation set to "false" keeps a stage from waiting for an object.
	waitAnnotation = "nodeboot-wait"
	// conditionLag is how long a controller is given to write the first conditions of a custom resource.
	conditionLag = 5 * time.Second

	orDoNotWait = ` To go on without it, give it the annotation ` + waitAnnotation + `: "false".`
)

var crds = schema.GroupVersionResource{
	Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions",
}

// readiness says how the objects of a kind show that they are up.
type readiness int

const (
	atOnce readiness = iota
	byPod
	byAddress
	// The others go by a Ready condition, and differ in what they make of an object that has none.
	readyIsPromised // wait for it
	readyMayCome    // wait for conditionLag
	readyIfShown    // the object is up
)

func (t target) skipsWait() bool { return t.GetAnnotations()[waitAnnotation] == "false" }

// IsCustomGroup reports whether an API group is not one of Kubernetes' own.
func IsCustomGroup(group string) bool {
	return strings.Contains(group, ".") && !strings.HasSuffix(group, ".k8s.io")
}

// readinessCache spares a request for each object of a custom kind.
type readinessCache map[schema.GroupVersionResource]readiness

func (cache readinessCache) of(ctx context.Context, c *Client, t target) (readiness, error) {
	serviceType, _, _ := unstructured.NestedString(t.Object.Object, "spec", "type")
	switch resource := t.resource.GroupResource().String(); {
	case resource == "pods":
		return byPod, nil
	case resource == "ingresses.networking.k8s.io", resource == "services" && serviceType == "LoadBalancer":
		return byAddress, nil
	case !IsCustomGroup(t.resource.Group):
		return atOnce, nil
	}
	if known, ok := cache[t.resource]; ok {
		return known, nil
	}
	crd, err := getObject(ctx, c, c.api.Resource(crds), t.resource.GroupResource().String())
	switch {
	case retry.Status(err) == http.StatusForbidden:
		cache[t.resource] = readyMayCome
	case err != nil:
		return atOnce, err
	default:
		cache[t.resource] = readinessByCRD(crd, t.resource.Version)
	}
	return cache[t.resource], nil
}

type crdVersions struct {
	Spec struct {
		Versions []struct {
			Name                     string
			Subresources             struct{ Status *struct{} }
			AdditionalPrinterColumns []struct{ JSONPath string }
		}
	}
}

var readyColumn = regexp.MustCompile(`conditions\[.*type\s*==\s*["']Ready["']`)

// readinessByCRD takes a column for the Ready condition as the promise of one. crd is nil for an aggregated API.
func readinessByCRD(crd *unstructured.Unstructured, version string) readiness {
	if crd == nil {
		return readyIfShown
	}
	definition, _ := decode[crdVersions](crd) // the API server has checked it
	for _, v := range definition.Spec.Versions {
		showsReady := slices.ContainsFunc(v.AdditionalPrinterColumns, func(column struct{ JSONPath string }) bool {
			return readyColumn.MatchString(column.JSONPath)
		})
		if v.Name == version && showsReady {
			return readyIsPromised
		}
		if v.Name == version && v.Subresources.Status != nil {
			return readyMayCome
		}
	}
	return readyIfShown
}

// readinessCheck is the wait for one object.
type readinessCheck struct {
	target
	how   readiness
	began time.Time
	pulls failingPulls
	// pod is the last that was seen of an object that is one.
	pod []pod
}

// wait skips an object that the credentials may not watch, which they never needed in order to apply it.
func (r *readinessCheck) wait(ctx context.Context, c *Client, applied *unstructured.Unstructured, stage Stage) error {
	if r.check(applied) == nil {
		return nil
	}
	needed := permission{
		Group: r.resource.Group, Resource: r.resource.Resource, Namespace: r.GetNamespace(), Name: r.GetName(),
	}
	missing, err := missingVerbs(ctx, c, needed, []string{"list", "watch"})
	if err != nil {
		return err
	}
	if len(missing) > 0 {
		stage.Note(fmt.Sprintf("not waiting for %s, without the permission to %s it", r.target, missing[0]))
		return nil
	}
	err = await(ctx, c, r.api(c), named(r.GetName()), func(found []unstructured.Unstructured) error {
		if len(found) == 0 {
			return r.pending("has been deleted")
		}
		return r.check(&found[0])
	})
	if !bootstrap.HasReason(err, bootstrap.WorkloadFailed) {
		return err
	}
	return explainWorkload(ctx, c, bootstrap.AsFailure(err, ""), r.GetNamespace(), r.GetName(), r.pod)
}

// check returns nil if the object is up, notYet if it may still come up, and otherwise its failure.
func (r *readinessCheck) check(object *unstructured.Unstructured) error {
	switch r.how {
	case atOnce:
		return nil
	case byPod:
		return r.checkPod(object)
	case byAddress:
		if len(balancerAddresses(object)) > 0 {
			return nil
		}
		return notYet{bootstrap.Failf(bootstrap.WorkloadFailed, "%s has no address", r.target).
			WithHint("Check that a controller in the cluster gives it one." + orDoNotWait)}
	default:
		return r.checkReadyCondition(object)
	}
}

func (r *readinessCheck) checkPod(object *unstructured.Unstructured) error {
	p, err := decode[pod](object)
	if err != nil {
		return err
	}
	r.pod = []pod{p}
	switch {
	case p.Status.Phase == "Succeeded" || p.ready() && !p.ended():
		return nil
	case p.Status.Phase == "Failed":
		return bootstrap.Failf(bootstrap.WorkloadFailed, "%s has failed", r.target)
	case p.isCrashLooping():
		return bootstrap.Failf(bootstrap.WorkloadFailed, "%s keeps crashing", r.target)
	}
	if err := r.pulls.check(p); err != nil {
		return err
	}
	return r.pending("is not ready")
}

// customStatus is the part of a custom resource's status that follows Kubernetes' conventions.
type customStatus struct {
	Status struct {
		ObservedGeneration int64
		Conditions         []struct {
			Type, Status, Reason, Message string
			ObservedGeneration            int64
		}
	}
}

func (r *readinessCheck) checkReadyCondition(object *unstructured.Unstructured) error {
	custom, _ := decode[customStatus](object) // a field of another shape is left out
	var all conditions
	observed := custom.Status.ObservedGeneration
	for _, c := range custom.Status.Conditions {
		all = append(all, condition{Type: c.Type, Status: c.Status, Reason: c.Reason, Message: c.Message})
		if c.Type == "Ready" && c.ObservedGeneration != 0 {
			observed = c.ObservedGeneration
		}
	}
	ready := all.of("Ready")
	mayGetOne := r.how == readyMayCome && len(all) == 0 && time.Since(r.began) < conditionLag
	switch {
	case ready.Type == "" && (r.how == readyIsPromised || mayGetOne):
		return notYet{bootstrap.Failf(bootstrap.WorkloadFailed, "%s has no Ready condition", r.target).
			WithHint("Check that its controller runs." + orDoNotWait)}
	case ready.Type == "":
		return nil
	case observed != 0 && observed < object.GetGeneration():
		return r.pending("has not been seen by its controller")
	case ready.isTrue():
		return nil
	case all.of("Stalled").isTrue():
		return bootstrap.Failf(bootstrap.WorkloadFailed, "%s has stalled: %s", r.target, all.of("Stalled"))
	}
	return r.pending("%s", strings.TrimSuffix("is not Ready: "+ready.String(), ": "))
}

// Addresses returns those of a load balancer, or of a Service without one its cluster IP.
func Addresses(object *unstructured.Unstructured) []string {
	serviceType, _, _ := unstructured.NestedString(object.Object, "spec", "type")
	clusterIP, _, _ := unstructured.NestedString(object.Object, "spec", "clusterIP")
	if serviceType != "LoadBalancer" && clusterIP != "" && clusterIP != "None" {
		return []string{clusterIP}
	}
	return balancerAddresses(object)
}

func balancerAddresses(object *unstructured.Unstructured) []string {
	type balanced struct {
		Status struct {
			LoadBalancer struct {
				Ingress []struct{ IP, Hostname string }
			}
		}
	}
	shown, _ := decode[balanced](object) // an object of another shape has none
	var addresses []string
	for _, entry := range shown.Status.LoadBalancer.Ingress {
		addresses = append(addresses, entry.Hostname, entry.IP)
	}
	return slices.DeleteFunc(addresses, func(address string) bool { return address == "" })
}

// getObject returns nil for an object that does not exist.
func getObject(
	ctx context.Context, c *Client, in dynamic.ResourceInterface, name string,
) (*unstructured.Unstructured, error) {
	var object *unstructured.Unstructured
	err := Retry(ctx, c, func(ctx context.Context) (err error) {
		object, err = in.Get(ctx, name, metav1.GetOptions{})
		return err
	})
	return object, ignoreStatus(http.StatusNotFound, err)
}
