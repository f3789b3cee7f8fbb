package admit

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/nodeboot/nodeboot/internal/shared/kube"
)

const (
	callTimeout = 20 * time.Second
	// pageSize bounds the whole Nodes that are in memory at once.
	pageSize = 250
)

// api is the core group alone. The whole clientset would bring every other group into the binary.
type api struct {
	client     *rest.RESTClient
	parameters runtime.ParameterCodec
}

func newAPI(config *rest.Config) (api, error) {
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		return api{}, err
	}
	config.APIPath = "/api"
	config.GroupVersion = &corev1.SchemeGroupVersion
	config.ContentType = runtime.ContentTypeProtobuf
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.RESTClientFor(config)
	return api{client, runtime.NewParameterCodec(scheme)}, err
}

// nodes lists in pages, and trims each page before it asks for the next.
func (a api) nodes(o Options) cache.ListerWatcher {
	source := cache.NewFilteredListWatchFromClient(a.client, "nodes", "", func(*metav1.ListOptions) {})
	source.ListWithContextFunc = func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
		all := new(corev1.NodeList)
		for options := (metav1.ListOptions{Limit: pageSize}); ; {
			page := new(corev1.NodeList)
			request := a.client.Get().Resource("nodes").VersionedParams(&options, a.parameters).Timeout(callTimeout)
			if err := request.Do(ctx).Into(page); err != nil {
				return nil, err
			}
			for i := range page.Items {
				all.Items = append(all.Items, *o.trimmed(&page.Items[i]))
			}
			if page.Continue == "" {
				all.ResourceVersion = page.ResourceVersion
				return all, nil
			}
			options.Continue = page.Continue
		}
	}
	return source
}

// trimmed keeps what the decisions go by. Most of a Node is its images and its managed fields.
func (o Options) trimmed(node *corev1.Node) *corev1.Node {
	kept := &corev1.Node{}
	kept.Name = node.Name
	kept.UID = node.UID
	kept.ResourceVersion = node.ResourceVersion
	kept.DeletionTimestamp = node.DeletionTimestamp
	kept.Labels = map[string]string{}
	for key := range o.Labels {
		if value, has := node.Labels[key]; has {
			kept.Labels[key] = value
		}
	}
	kept.Spec.Taints = node.Spec.Taints
	kept.Status.NodeInfo.BootID = node.Status.NodeInfo.BootID
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady || condition.Type == kube.Bootstrapped {
			kept.Status.Conditions = append(kept.Status.Conditions, condition)
		}
	}
	return kept
}

func (a api) probes(namespace string) cache.ListerWatcher {
	ours := func(options *metav1.ListOptions) { options.LabelSelector = probeLabel }
	return cache.NewFilteredListWatchFromClient(a.client, "pods", namespace, ours)
}

// mayList finds out at once what an informer would only keep retrying.
func (a api) mayList(ctx context.Context, resource, namespace string) error {
	request := a.client.Get().Namespace(namespace).Resource(resource).Param("limit", "1")
	return request.Timeout(callTimeout).Do(ctx).Error()
}

type nodePatch struct {
	Metadata struct {
		Version string            `json:"resourceVersion"`
		Labels  map[string]string `json:"labels,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Taints []corev1.Taint `json:"taints"`
	} `json:"spec"`
}

// admit fails with a conflict if anything of the Node has changed since, be it its taints or its condition.
func (a api) admit(ctx context.Context, node *corev1.Node, o Options) error {
	var patch nodePatch
	patch.Metadata.Version = node.ResourceVersion
	patch.Metadata.Labels = o.Labels
	patch.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), o.isOurs)
	body, _ := json.Marshal(patch) // strings and times always encode
	request := a.client.Patch(types.MergePatchType).Resource("nodes").Name(node.Name).Body(body)
	return request.Timeout(callTimeout).Do(ctx).Error()
}

func (a api) createPod(ctx context.Context, namespace string, pod *corev1.Pod) error {
	return a.client.Post().Namespace(namespace).Resource("pods").Body(pod).Timeout(callTimeout).Do(ctx).Error()
}

// deletePod goes by the UID, which spares a new pod that another replica has just given the name.
func (a api) deletePod(ctx context.Context, pod *corev1.Pod) error {
	onlyThis := &metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
	request := a.client.Delete().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).Body(onlyThis)
	return request.Timeout(callTimeout).Do(ctx).Error()
}
