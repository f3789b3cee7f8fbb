// Package kube is nodeboot's side of the Kubernetes API: it waits for things by
// watching them, and explains why a wait has failed.
package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
	"github.com/nodeboot/nodeboot/internal/shared/version"
)

// callTimeout bounds every request but a watch.
const callTimeout = 20 * time.Second

var (
	nodes  = schema.GroupVersionResource{Version: "v1", Resource: "nodes"}
	pods   = schema.GroupVersionResource{Version: "v1", Resource: "pods"}
	events = schema.GroupVersionResource{Version: "v1", Resource: "events"}
)

// Client talks to one API server.
type Client struct {
	api    dynamic.Interface
	http   *http.Client
	server string
	config *rest.Config
}

// silence keeps client-go's own log, which nothing redacts, off stderr.
var silence = sync.OnceFunc(func() { klog.SetSlogLogger(slog.New(slog.DiscardHandler)) })

// Open returns a client for the current context of a kubeconfig. proxy may be nil.
func Open(kubeconfig string, proxy func(*http.Request) (*url.URL, error)) (*Client, error) {
	silence()
	client, err := newClient(kubeconfig, proxy)
	if err != nil {
		return nil, bootstrap.Failf(bootstrap.CredentialsUnavailable, "the kubeconfig %s: %w", kubeconfig, err).
			WithHint("Check that the join, or an earlier step, has written this kubeconfig.")
	}
	return client, nil
}

func newClient(kubeconfig string, proxy func(*http.Request) (*url.URL, error)) (*Client, error) {
	loaded, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}).Load()
	if err != nil {
		return nil, err
	}
	cfg, err := clientcmd.NewDefaultClientConfig(*loaded, nil).ClientConfig()
	if err != nil {
		return nil, err
	}
	return connect(cfg, proxy)
}

// InPod reports whether this process runs in a pod.
func InPod() bool { return os.Getenv("KUBERNETES_SERVICE_HOST") != "" }

// OpenInCluster returns a client with the service account of the pod that this process runs in.
func OpenInCluster() (*Client, error) {
	silence()
	cfg, err := rest.InClusterConfig()
	if err != nil {
		return nil, fmt.Errorf("the pod's service account: %w", err)
	}
	return connect(cfg, nil)
}

// Connect returns a client for settings that are in memory.
func Connect(cfg *rest.Config) (*Client, error) {
	silence()
	return connect(cfg, nil)
}

func connect(cfg *rest.Config, proxy func(*http.Request) (*url.URL, error)) (*Client, error) {
	cfg.UserAgent = "nodeboot/" + version.String()
	cfg.QPS = -1 // no client-side rate limit
	cfg.WarningHandler = rest.NoWarnings{}
	if cfg.Proxy == nil {
		cfg.Proxy = proxy
	}
	httpClient, err := rest.HTTPClientFor(cfg)
	if err != nil {
		return nil, err
	}
	api, err := dynamic.NewForConfigAndClient(cfg, httpClient)
	if err != nil {
		return nil, err
	}
	return &Client{api: api, http: httpClient, server: strings.TrimSuffix(cfg.Host, "/"), config: cfg}, nil
}

// RESTConfig returns a client's settings, for a program that has room for client-go's typed clients.
func RESTConfig(c *Client) *rest.Config { return rest.CopyConfig(c.config) }

// Server returns the URL of the API server.
func (c *Client) Server() string { return c.server }

// Ping finds out whether the API server answers, and accepts the credentials.
func (c *Client) Ping(ctx context.Context) error {
	_, err := c.get(ctx, "/api")
	return err
}

// explain turns an error of client-go into one that package retry understands, with a reason.
func (c *Client) explain(err error) error {
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok {
		status := refusal.Status()
		err = &transport.StatusError{Status: int(status.Code), Reason: string(status.Reason), Message: status.Message}
	} else if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	switch status := retry.Status(err); {
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return &bootstrap.Failure{Reason: bootstrap.KubernetesDenied, Err: err}
	case status == 0:
		err = retry.Transient(err) // HTTP/2 has many different errors for a broken connection
	case !retry.IsTransient(err):
		return err
	}
	return bootstrap.Failf(bootstrap.APIServerUnreachable, "the API server %s: %w", c.server, err)
}

// call makes one request, with a timeout.
func (c *Client) call(ctx context.Context, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return c.explain(request(ctx))
}

// Retry makes a request with retries and gives its error a reason, also one of a client that was made from RESTConfig.
func Retry(ctx context.Context, c *Client, request func(context.Context) error) error {
	return retry.Do(ctx, retry.DefaultTimeout, func() error { return c.call(ctx, request) })
}

// get reads a path for which the dynamic client has no method.
func (c *Client) get(ctx context.Context, path string) (body []byte, err error) {
	err = c.call(ctx, func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, c.server+path, nil)
		if err != nil {
			return err
		}
		body, err = transport.Call(c.http, req)
		return err
	})
	return body, err
}

// ignoreStatus returns nil for an error with this HTTP status, and any other error as it is.
func ignoreStatus(status int, err error) error {
	if retry.Status(err) == status {
		return nil
	}
	return err
}

// create makes one attempt to create an object from a value that encodes as one.
func create[T event | json.RawMessage](
	ctx context.Context, c *Client, resource dynamic.ResourceInterface, value T,
) (created *unstructured.Unstructured, err error) {
	object := new(unstructured.Unstructured)
	if err := object.UnmarshalJSON(encode(value)); err != nil {
		return nil, err
	}
	err = c.call(ctx, func(ctx context.Context) (err error) {
		created, err = resource.Create(ctx, object, metav1.CreateOptions{})
		return err
	})
	return created, err
}

func encode[T any](value T) []byte {
	text, _ := json.Marshal(value) // our own structs always encode
	return text
}

func decode[T any](object *unstructured.Unstructured) (value T, err error) {
	if err := json.Unmarshal(encode(object), &value); err != nil {
		return value, fmt.Errorf("%s %s: %w", object.GetKind(), object.GetName(), err)
	}
	return value, nil
}

func decodeAll[T any](list *unstructured.UnstructuredList) (all []T, err error) {
	all = make([]T, len(list.Items))
	for i, item := range list.Items {
		all[i], err = decode[T](&item)
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}
