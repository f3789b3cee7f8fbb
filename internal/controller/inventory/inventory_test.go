package inventory

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/nodeboot/nodeboot/internal/shared/kube"
)

func item(resource, name string, owners ...types.UID) Item {
	i := Item{kind: kind{GroupVersionResource: schema.ParseGroupResource(resource).WithVersion("v1")}}
	i.Name = name
	i.UID = types.UID(name)
	for _, owner := range owners {
		i.OwnerReferences = append(i.OwnerReferences, metav1.OwnerReference{UID: owner})
	}
	return i
}

func TestWhatGoesWithOurObjects(t *testing.T) {
	deleting := item("pods", "deleting")
	deleting.DeletionTimestamp = new(metav1.Now())
	existing := map[types.UID]Item{
		"theirs":        item("deployments.apps", "theirs"),
		"ours' child":   item("replicasets.apps", "ours' child", "ours"),
		"theirs' child": item("replicasets.apps", "theirs' child", "theirs"),
		"hen":           item("pods", "hen", "egg"),
		"egg":           item("pods", "egg", "hen"),
	}
	owner := func(ref metav1.OwnerReference, _ string) (*Item, error) {
		if ref.UID == "hidden" {
			return nil, errors.New("forbidden")
		}
		if found, exists := existing[ref.UID]; exists {
			return &found, nil
		}
		return nil, nil
	}
	for _, tc := range []struct {
		item Item
		want bool
	}{
		{item("pods", "ours"), true},
		{deleting, true},
		{item("pods", "grandchild", "ours' child"), true},
		{item("pods", "orphan", "gone"), true},
		{item("pods", "without an owner"), false},
		{item("pods", "their grandchild", "theirs' child"), false},
		{item("pods", "of both", "ours", "theirs"), false},
		{item("pods", "of an owner that cannot be read", "hidden"), false},
		{existing["hen"], false},
	} {
		if got := (lineage{map[types.UID]bool{"ours": true}, owner}).goes(tc.item); got != tc.want {
			t.Errorf("%s: got %t, want %t", tc.item.Name, got, tc.want)
		}
	}
}

func TestWhatKeepsNoNamespace(t *testing.T) {
	ourEndpoints := item("endpoints", "web")
	ourEndpoints.Labels = map[string]string{kube.ManagedLabel: "batch"}
	for _, tc := range []struct {
		item Item
		want bool
	}{
		{item("serviceaccounts", "default"), true},
		{item("configmaps", "kube-root-ca.crt"), true},
		{item("leases.coordination.k8s.io", "leader"), true},
		{ourEndpoints, true},
		{item("endpoints", "theirs"), false},
		{item("serviceaccounts", "theirs"), false},
		{item("configmaps", "default"), false},
		{item("persistentvolumeclaims", "data-db-0"), false},
	} {
		if got := isMadeByKubernetes(tc.item, "batch"); got != tc.want {
			t.Errorf("%s %s: got %t, want %t", tc.item.kind.Resource, tc.item.Name, got, tc.want)
		}
	}
}

func TestTheOrderOfDeletion(t *testing.T) {
	var items []Item
	for _, entry := range [][3]string{
		{"namespaces", "namespace", "11"},
		{"customresourcedefinitions.apiextensions.k8s.io", "crd", "1"},
		{"deployments.apps", "operator", "2"},
		{"gadgets.example.com", "gadget", "2"},
		{"services", "late", "10"},
		{"ingresses.networking.k8s.io", "finalized", "2"},
		{"persistentvolumeclaims", "finalized-claim", "2"},
		{"pods", "job", kube.RunStage},
	} {
		i := item(entry[0], entry[1])
		i.Annotations = map[string]string{kube.StageAnnotation: entry[2]}
		if strings.HasPrefix(i.Name, "finalized") {
			i.Finalizers = []string{"example.com/a"}
		}
		items = append(items, i)
	}
	var names []string
	for _, i := range InOrder(items) {
		names = append(names, i.Name)
	}
	if got, want := fmt.Sprint(names), "[job late gadget finalized operator finalized-claim crd namespace]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAnObjectThatTwoGroupsServeIsKnownByBoth(t *testing.T) {
	var owned Owned
	for _, group := range []string{"authorization.openshift.io", "rbac.authorization.k8s.io"} {
		binding := item("rolebindings."+group, "a")
		binding.kind.name = "RoleBinding"
		owned.add(binding)
	}
	const manifest = "{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: a}}"
	objects, err := kube.ParseManifest([]byte(manifest), nil)
	if err != nil || len(owned.Items) != 1 || !owned.Items[0].Is(objects[0]) {
		t.Errorf("got %v (error %v), want one item that the manifest names", owned.Items, err)
	}
}
