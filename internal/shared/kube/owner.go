package kube

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

const (
	// ManagedLabel has the name of the cluster file that has made an object.
	ManagedLabel = "nodeboot-managed"
	// StageAnnotation has the number of the object's stage, so that deleting needs no manifest.
	StageAnnotation = "nodeboot-stage"
)

// Owner is the name of a cluster file. It marks the objects that it creates, and no others.
type Owner string

// fieldManager differs for each file, or one would remove the fields of another.
func (o Owner) fieldManager() string {
	if o == "" {
		return "nodeboot"
	}
	return "nodebootctl/" + string(o)
}

// Made reports whether an object has the label, and has it from us. Controllers and people copy labels.
func (o Owner) Made(object metav1.Object) bool {
	setsLabel := func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == o.fieldManager() && entry.FieldsV1 != nil &&
			bytes.Contains(entry.FieldsV1.Raw, []byte(`"f:`+ManagedLabel+`"`))
	}
	return object.GetLabels()[ManagedLabel] == string(o) && slices.ContainsFunc(object.GetManagedFields(), setsLabel)
}

// Selector matches all that the owner has made, and the copies of its label.
func (o Owner) Selector() string { return ManagedLabel + "=" + string(o) }

// claim marks an object that is about to be applied, unless somebody else has made the one that exists.
func (o Owner) claim(t target, existing *unstructured.Unstructured, stage int) (isOurs bool) {
	if existing != nil && !o.Made(existing) {
		unstructured.RemoveNestedField(t.Object.Object, "metadata", "labels", ManagedLabel)
		return false
	}
	o.mark(t.Object, strconv.Itoa(stage))
	return true
}

func (o Owner) mark(object Object, stage string) {
	object.SetLabels(with(object.GetLabels(), ManagedLabel, string(o)))
	object.SetAnnotations(with(object.GetAnnotations(), StageAnnotation, stage))
}

func with(entries map[string]string, key, value string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, entries)
	all[key] = value
	return all
}

// applyOwned applies an object for a stage's Owner, and says what that has done.
func applyOwned(ctx context.Context, c *Client, t target, stage Stage) (*unstructured.Unstructured, error) {
	before, err := awaitNotDeleting(ctx, c, t)
	if err != nil {
		return nil, err
	}
	remark := ""
	if !stage.Owner.claim(t, before, stage.Number) {
		remark = ", which up has not made and down leaves"
	}
	after := before
	if !t.isOnlyAName() {
		after, err = t.apply(ctx, c, stage.Owner)
	}
	switch {
	case err != nil:
		return nil, err
	case before == nil:
		stage.Note("created " + t.String())
	case before.GetResourceVersion() == after.GetResourceVersion():
		stage.Note("unchanged: " + t.String() + remark)
	default:
		stage.Note("changed " + t.String() + remark)
	}
	return after, nil
}

// awaitNotDeleting returns the object, or nil. What is applied to one that is being deleted would vanish with it.
func awaitNotDeleting(ctx context.Context, c *Client, t target) (*unstructured.Unstructured, error) {
	return retry.Value(ctx, retry.DefaultTimeout, func() (*unstructured.Unstructured, error) {
		object, err := getObject(ctx, c, t.api(c), t.GetName())
		if object != nil && object.GetDeletionTimestamp() != nil {
			return nil, retry.Transient(bootstrap.Failf(bootstrap.DeletionBlocked, "it is still being deleted"))
		}
		return object, retry.Permanent(err)
	})
}
