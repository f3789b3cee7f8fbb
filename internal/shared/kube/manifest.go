package kube

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/nodeboot/nodeboot/internal/shared/userdata"
)

// MaxManifestSize bounds what is fetched as a manifest.
const MaxManifestSize = 64 << 20

// Object is one object of a manifest.
type Object struct{ unstructured.Unstructured }

func (o Object) String() string {
	if o.GetNamespace() == "" {
		return o.GetKind() + " " + o.GetName()
	}
	return o.GetKind() + " " + o.GetNamespace() + "/" + o.GetName()
}

// NamespaceOrDefault is where the object goes, if its kind has namespaces.
func NamespaceOrDefault(o Object) string { return cmp.Or(o.GetNamespace(), "default") }

// ParseManifest reads YAML or JSON documents, and Lists.
// expand, unless it is nil, is applied to each string value.
func ParseManifest(text []byte, expand func(string) (string, error)) ([]Object, error) {
	var objects []Object
	decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(userdata.ToUTF8(text)))
	for number := 1; ; number++ {
		var raw runtime.RawExtension
		err := decoder.Decode(&raw)
		if errors.Is(err, io.EOF) {
			if len(objects) == 0 {
				return nil, errors.New("it holds no object")
			}
			return objects, nil
		}
		if err == nil && len(raw.Raw) > 0 {
			objects, err = appendObjects(objects, raw.Raw, expand)
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", number, err)
		}
	}
}

func appendObjects(objects []Object, document []byte, expand func(string) (string, error)) ([]Object, error) {
	var o Object
	if err := json.Unmarshal(document, &o.Object); err != nil {
		return nil, err
	}
	if o.IsList() {
		return appendItems(objects, document, expand)
	}
	if expand != nil {
		if _, err := expandValues(o.Object, expand); err != nil {
			return nil, err
		}
	}
	if o.GetAPIVersion() == "" || o.GetKind() == "" || o.GetName() == "" {
		return nil, errors.New("an object needs apiVersion, kind and metadata.name")
	}
	return append(objects, o), nil
}

// appendItems appends the objects of a List.
func appendItems(objects []Object, document []byte, expand func(string) (string, error)) ([]Object, error) {
	var list struct {
		Items []runtime.RawExtension `json:"items"`
	}
	err := json.Unmarshal(document, &list)
	if err != nil {
		return nil, err
	}
	for _, item := range list.Items {
		objects, err = appendObjects(objects, item.Raw, expand)
		if err != nil {
			return nil, err
		}
	}
	return objects, nil
}

// expandValues walks parsed JSON, the form in which the dynamic client takes objects.
func expandValues(value any, expand func(string) (string, error)) (_ any, err error) {
	switch v := value.(type) {
	case string:
		return expand(v)
	case []any:
		for i := range v {
			if v[i], err = expandValues(v[i], expand); err != nil {
				return nil, err
			}
		}
	case map[string]any:
		for key := range v {
			if v[key], err = expandValues(v[key], expand); err != nil {
				return nil, err
			}
		}
	}
	return value, nil
}
