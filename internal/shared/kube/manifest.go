package kube

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/nodeboot/nodeboot/internal/shared/userdata"
)

// Object is one object of a manifest.
type Object struct{ unstructured.Unstructured }

func (o Object) String() string {
	if o.GetNamespace() == "" {
		return o.GetKind() + " " + o.GetName()
	}
	return o.GetKind() + " " + o.GetNamespace() + "/" + o.GetName()
}

// ParseManifest reads YAML or JSON documents, and Lists. expand, unless it is nil, is applied to each string value.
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
	var (
		o    Object
		list struct {
			Items []runtime.RawExtension `json:"items"`
		}
	)
	err := json.Unmarshal(document, &o.Object)
	if err == nil && o.IsList() {
		err = json.Unmarshal(document, &list)
		for i := 0; i < len(list.Items) && err == nil; i++ {
			objects, err = appendObjects(objects, list.Items[i].Raw, expand)
		}
		return objects, err
	}
	if err == nil && expand != nil {
		_, err = expandValues(o.Object, expand)
	}
	if err == nil && (o.GetAPIVersion() == "" || o.GetKind() == "" || o.GetName() == "") {
		err = errors.New("an object needs apiVersion, kind and metadata.name")
	}
	return append(objects, o), err
}

// expandValues walks parsed JSON, the form in which the dynamic client takes objects.
func expandValues(value any, expand func(string) (string, error)) (_ any, err error) {
	switch v := value.(type) {
	case string:
		return expand(v)
	case []any:
		for i := 0; i < len(v) && err == nil; i++ {
			v[i], err = expandValues(v[i], expand)
		}
	case map[string]any:
		for key := range v {
			if v[key], err = expandValues(v[key], expand); err != nil {
				break
			}
		}
	}
	return value, err
}
