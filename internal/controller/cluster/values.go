package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/jsonpath"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// This file is $(object.KIND/NAMESPACE/NAME#FIELD), a value from an earlier stage.

const (
	// standIn takes the place of such a value until its stage is applied.
	standIn = "\x00"
	// fieldLag is how long a controller is given to fill in a field that no stage has waited for.
	fieldLag = 30 * time.Second
)

func hasStandIn(o kube.Object) bool { return strings.Contains(fmt.Sprint(o.Object), standIn) }

// reference is a field of an object.
type reference struct {
	object kube.Object
	field  string
	// path is nil for the field address.
	path *jsonpath.JSONPath
}

func parseReference(text string, earlier []kube.Object) (reference, error) {
	location, field, _ := strings.Cut(text, "#")
	parts := strings.Split(location, "/")
	if len(parts) == 2 {
		parts = slices.Insert(parts, 1, "default")
	}
	if len(parts) != 3 || field != "address" && !strings.HasPrefix(field, ".") {
		return reference{}, errors.New("write KIND/NAMESPACE/NAME, and then #address or a path such as #.spec.clusterIP")
	}
	i := slices.IndexFunc(earlier, func(o kube.Object) bool {
		return strings.EqualFold(o.GetKind(), parts[0]) && kube.NamespaceOrDefault(o) == parts[1] && o.GetName() == parts[2]
	})
	if i < 0 {
		return reference{}, errors.New("no earlier stage has that object")
	}
	ref := reference{object: kube.Object{Unstructured: *earlier[i].DeepCopy()}, field: field}
	if field == "address" {
		return ref, nil
	}
	ref.path = jsonpath.New(field)
	return ref, ref.path.Parse("{" + field + "}")
}

// checkReference reads no value.
func checkReference(earlier []kube.Object) config.ReadObject {
	return func(text string) (string, error) {
		_, err := parseReference(text, earlier)
		return standIn, err
	}
}

func readReference(ctx context.Context, c *Cluster, earlier []kube.Object) config.ReadObject {
	return func(text string) (string, error) {
		ref, err := parseReference(text, earlier)
		if err != nil {
			return "", err
		}
		client, err := c.Client(ctx)
		if err != nil {
			return "", err
		}
		return retry.Value(ctx, fieldLag, func() (string, error) {
			live, err := kube.Get(ctx, client, ref.object)
			if err != nil {
				return "", retry.Permanent(err)
			}
			if live == nil {
				return "", fmt.Errorf("%s does not exist", ref.object)
			}
			hideSecret(c.options.Redactor, live)
			return ref.valueIn(live)
		})
	}
}

func (r reference) valueIn(live *unstructured.Unstructured) (string, error) {
	var value strings.Builder
	if r.path != nil {
		_ = r.path.Execute(&value, live.Object) // its error may quote the object, and says only that there is no value
	} else if addresses := kube.Addresses(live); len(addresses) > 0 {
		value.WriteString(addresses[0])
	}
	if value.Len() == 0 {
		return "", retry.Transient(fmt.Errorf("%s has no %s", r.object, r.field))
	}
	return value.String(), nil
}
