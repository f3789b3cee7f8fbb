package cluster

import (
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// This file tells the redactor what to hide.

func hideFileSecrets(redactor *redact.Redactor, file *config.ClusterFile) {
	for name, value := range file.Env {
		redactor.AddNamed(name, value)
	}
	if file.AKS != nil && file.AKS.ServicePrincipal != nil {
		redactor.Add(file.AKS.ServicePrincipal.Secret)
	}
	for _, manifest := range slices.Concat(file.Manifests...) {
		redactor.AddURL(string(manifest.Source))
		for name, value := range manifest.Headers.All() {
			redactor.AddNamed(name, string(value))
		}
	}
}

// hideSecret hides the values of a Secret, which the API server may quote in an error, and a pod may print.
func hideSecret(redactor *redact.Redactor, object *unstructured.Unstructured) {
	if object.GetKind() != "Secret" {
		return
	}
	plain, _, _ := unstructured.NestedNullCoercingStringMap(object.Object, "stringData")
	encoded, _, _ := unstructured.NestedNullCoercingStringMap(object.Object, "data")
	values := slices.Collect(maps.Values(plain))
	for _, value := range encoded {
		decoded, _ := base64.StdEncoding.DecodeString(value)
		values = append(values, value, string(decoded))
	}
	for _, value := range values {
		redactor.AddNamed("secret", value)
	}
}

// hideSecretsIn comes before the log of a pod in a namespace is shown. It reads the Secrets that up has made there,
// since their values may have come from variables that this command lacks.
func hideSecretsIn(ctx context.Context, c *Cluster, client *kube.Client, namespace string) error {
	api, err := dynamic.NewForConfig(kube.RESTConfig(client))
	if err != nil {
		return err
	}
	secrets := api.Resource(schema.GroupVersionResource{Version: "v1", Resource: "secrets"}).Namespace(namespace)
	err = kube.Retry(ctx, client, func(ctx context.Context) error {
		found, err := secrets.List(ctx, metav1.ListOptions{LabelSelector: c.owner().Selector()})
		if err != nil {
			return err
		}
		for _, secret := range found.Items {
			hideSecret(c.options.Redactor, &secret)
		}
		return nil
	})
	if retry.Status(err) == http.StatusForbidden {
		c.options.Log.Warn(fmt.Sprintf("the Secrets of %s may not be listed, so a log may show their values", namespace))
		return nil
	}
	return err
}
