package cluster

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/controller/provider"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

// manifest is one source, as it was fetched.
type manifest struct {
	name   string
	text   []byte
	expand bool
	// mayLackVariables puts a stand-in for a value that needs a variable which is not set.
	mayLackVariables bool
}

// stage is manifests that are applied together.
type stage struct {
	manifests []manifest
	// objects have a stand-in for each value from an earlier stage.
	objects []kube.Object
}

func objectsOf(stages []stage) []kube.Object {
	var all []kube.Object
	for _, s := range stages {
		all = append(all, s.objects...)
	}
	return all
}

// purpose is what manifests are read for.
type purpose int

const (
	toApply purpose = iota
	// toName needs only to know which objects there are, and so none of their secrets.
	toName
)

// readStages fetches and checks all manifests, so that a mistake in the last is found before the first is applied.
func readStages(ctx context.Context, c *Cluster, why purpose) ([]stage, error) {
	fetcher := fetch.New(provider.FetchOptions(c.file, c.options.Machine))
	var stages []stage
	for _, sources := range c.file.Manifests {
		var s stage
		for _, source := range sources {
			m, err := fetchManifest(ctx, fetcher, source)
			if err != nil {
				return nil, err
			}
			m.mayLackVariables = why == toName
			if why == toApply && !m.expand && ourReference.Match(m.text) {
				c.options.Log.Warn(fmt.Sprintf("%s has %s...), which stays as it is without expand: true",
					m.name, ourReference.Find(m.text)))
			}
			s.manifests = append(s.manifests, m)
		}
		earlier := objectsOf(stages)
		var err error
		s.objects, err = parseStage(c, s.manifests, earlier, checkReference(earlier))
		if err != nil {
			return nil, err
		}
		stages = append(stages, s)
	}
	return stages, nil
}

var ourReference = regexp.MustCompile(`\$\((env|object)\.`)

func fetchManifest(ctx context.Context, fetcher *fetch.Client, source config.Manifest) (manifest, error) {
	request := fetch.Request{Source: string(source.Source), SHA256: source.SHA256, Header: http.Header{}}
	for name, value := range source.Headers.All() {
		request.Header.Set(name, strings.TrimSpace(string(value)))
	}
	doc, err := fetcher.Document(ctx, request, kube.MaxManifestSize, fetch.Document{})
	return manifest{name: redact.URL(request.Source), text: doc.Body, expand: source.Expand}, err
}

// parseStage leaves out an object that an earlier manifest has just so, as many have their Namespace.
func parseStage(
	c *Cluster, manifests []manifest, earlier []kube.Object, read config.ReadObject,
) ([]kube.Object, error) {
	seen := map[string]kube.Object{}
	for _, o := range earlier {
		seen[identity(o)] = o
	}
	var objects []kube.Object
	for _, m := range manifests {
		parsed, err := parseManifest(c, m, read)
		if err != nil {
			return nil, err
		}
		for _, o := range parsed {
			first, isRepeat := seen[identity(o)]
			if isRepeat && !reflect.DeepEqual(first.Object, o.Object) {
				return nil, bootstrap.Failf(bootstrap.ManifestInvalid, "%s: %s is there twice, and the two differ", m.name, o).
					WithHint("Keep one of the two: each would undo the other.")
			}
			if !isRepeat {
				seen[identity(o)] = o
				objects = append(objects, o)
			}
		}
	}
	return objects, nil
}

func identity(o kube.Object) string {
	return fmt.Sprint(o.GroupVersionKind().GroupKind(), " ", kube.NamespaceOrDefault(o), " ", o.GetName())
}

func parseManifest(c *Cluster, m manifest, read config.ReadObject) ([]kube.Object, error) {
	var expand func(string) (string, error)
	if m.expand {
		expand = func(value string) (string, error) {
			value, err := c.file.Expand(value, read)
			if m.mayLackVariables && errors.Is(err, config.ErrUnset) {
				return standIn, nil
			}
			return value, err
		}
	}
	objects, err := kube.ParseManifest(m.text, expand)
	if err != nil {
		return nil, bootstrap.AsFailure(fmt.Errorf("%s: %w", m.name, err), bootstrap.ManifestInvalid)
	}
	for _, o := range objects {
		if strings.Contains(identity(o), standIn) {
			const format = "%s: the kind, namespace or name of an object needs $(object...), or a variable that is not set"
			return nil, bootstrap.Failf(bootstrap.ManifestInvalid, format, m.name)
		}
		if err := checkStrings(o); err != nil {
			return nil, bootstrap.Failf(bootstrap.ManifestInvalid, "%s: %s: %w", m.name, o, err)
		}
		hideSecret(c.options.Redactor, &o.Unstructured)
	}
	return objects, nil
}

// checkStrings finds a label such as version: 1, beside which adding ours would silently drop them all.
// In a Secret it finds what the API server would refuse by quoting it.
func checkStrings(o kube.Object) error {
	paths := []string{"metadata.labels", "metadata.annotations"}
	if o.GetKind() == "Secret" {
		paths = append(paths, "stringData", "data")
	}
	for _, path := range paths {
		values, _, err := unstructured.NestedNullCoercingStringMap(o.Object, strings.Split(path, ".")...)
		if err != nil {
			return fmt.Errorf("each value under %s must be text: put quotes around a number or a boolean", path)
		}
		for key, value := range values {
			_, err := base64.StdEncoding.DecodeString(value)
			if path == "data" && err != nil && !strings.Contains(value, standIn) {
				return fmt.Errorf("data.%s is not base64: plain text belongs under stringData", key)
			}
		}
	}
	return nil
}
