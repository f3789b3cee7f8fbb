package kube

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

const (
	sweepTimeout = 10 * time.Second
	// probeLabel marks a node's probe pods, so that a later process finds one that a crash left.
	probeLabel = "nodeboot-probe"
)

// Probe proves that a node, or a cluster, can run a pod.
type Probe struct {
	config.PodCheck
	Client *Client
	Node   string
	// Anywhere is set in place of Node.
	Anywhere *Placement
	// Note reports a pod that is replaced.
	Note func(string)
}

// Placement says where a probe may run that is for no one node.
type Placement struct {
	// Owner keeps the probes of two cluster files apart.
	Owner        Owner
	NodeSelector map[string]string
	// Tolerated are keys of taints. With all tolerated, the pod could be sent to a node that is down.
	Tolerated []string
}

func (p Probe) namespace() string { return cmp.Or(p.Namespace, "default") }

func (p Probe) pods() dynamic.ResourceInterface {
	return p.Client.api.Resource(pods).Namespace(p.namespace())
}

// nodeHash stands for the node's name, which may be too long for a label.
func (p Probe) nodeHash() string {
	name := p.Node
	if p.Anywhere != nil {
		name = p.Anywhere.Owner.fieldManager()
	}
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%x", sum[:8])
}

// Run runs a pod to completion, and replaces one that fails as often as the check allows.
func (p Probe) Run(ctx context.Context) error {
	return withReplacements(ctx, p.Retries, p.Note, func() (bool, error) {
		replace, err := p.runOne(ctx)
		if sweepErr := p.Sweep(ctx); sweepErr != nil {
			p.Note(fmt.Sprintf("cannot delete the pod: %v", sweepErr))
		}
		return replace, err
	})
}

// Sweep deletes this node's probe pods, even when ctx has ended.
func (p Probe) Sweep(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), sweepTimeout)
	defer cancel()
	return retry.Do(ctx, retry.DefaultTimeout, func() error {
		return p.Client.call(ctx, func(ctx context.Context) error {
			found, err := p.pods().List(ctx, metav1.ListOptions{LabelSelector: probeLabel + "=" + p.nodeHash()})
			if err != nil {
				return err
			}
			immediately := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))}
			for _, item := range found.Items {
				err := p.pods().Delete(ctx, item.GetName(), immediately)
				if err != nil && !apierrors.IsNotFound(err) {
					return err
				}
			}
			return nil
		})
	})
}

// restricted is the securityContext that Kubernetes' strictest Pod Security Standard asks of a container.
const restricted = `{"runAsNonRoot": true, "runAsUser": 65534, "runAsGroup": 65534, "allowPrivilegeEscalation": false,
	"capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}}`

func (p Probe) manifest(name, securityContext string) json.RawMessage {
	return fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": %q, "labels": {%q: %q}}, "spec": {
		"restartPolicy": "Never", "automountServiceAccountToken": false, "runtimeClassName": %s, %s,
		"containers": [{"name": "probe", "image": %s, "command": %s, "resources": {"limits": %s},
			"securityContext": %s}]}}`,
		name, probeLabel, p.nodeHash(), encode(transport.Optional(p.RuntimeClassName)), p.placement(),
		encode(p.Image), encode(p.Command), encode(p.Resources), securityContext)
}

// placement pins the pod by affinity. With nodeName, it would be rejected while a device plugin is still starting.
func (p Probe) placement() string {
	if p.Anywhere == nil {
		return fmt.Sprintf(`"tolerations": [{"operator": "Exists"}],
			"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms":
			[{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [%s]}]}]}}}`, encode(p.Node))
	}
	var tolerations []map[string]string
	for _, key := range p.Anywhere.Tolerated {
		tolerations = append(tolerations, map[string]string{"key": key, "operator": "Exists"})
	}
	return fmt.Sprintf(`"tolerations": %s, "nodeSelector": %s`, encode(tolerations), encode(p.Anywhere.NodeSelector))
}

// start runs the pod as its image says, since a check may need root. Where a policy refuses that, it runs restricted.
func (p Probe) start(ctx context.Context, name string) error {
	began := time.Now()
	createWith := func(securityContext string) error {
		return retry.Do(ctx, retry.DefaultTimeout, func() error {
			err := p.create(ctx, p.manifest(name, securityContext))
			if lacksServiceAccount(err) && time.Since(began) < discoveryLag {
				return retry.Transient(err)
			}
			return ignoreStatus(http.StatusConflict, err) // our own earlier request
		})
	}
	err := createWith("null")
	if isPolicyRefusal(err) {
		return createWith(restricted)
	}
	return err
}

// create marks a cluster file's pod as its own, so that down finds one that a killed up has left.
func (p Probe) create(ctx context.Context, manifest json.RawMessage) error {
	var pod Object
	if err := pod.UnmarshalJSON(manifest); err != nil {
		return err
	}
	var options metav1.CreateOptions
	if p.Anywhere != nil {
		p.Anywhere.Owner.mark(pod, RunStage)
		options.FieldManager = p.Anywhere.Owner.fieldManager()
	}
	return p.Client.call(ctx, func(ctx context.Context) error {
		_, err := p.pods().Create(ctx, &pod.Unstructured, options)
		return err
	})
}

func isPolicyRefusal(err error) bool {
	if err == nil {
		return false
	}
	phrases := []string{"violates PodSecurity", "admission webhook", "ValidatingAdmissionPolicy"}
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(err.Error(), phrase) })
}

func (p Probe) runOne(ctx context.Context) (replace bool, err error) {
	name := "nodeboot-probe-" + strings.ToLower(rand.Text()[:10])
	if err := p.start(ctx, name); err != nil {
		return false, fmt.Errorf("create the pod: %w", err)
	}
	return awaitPodEnd(ctx, p.Client, p.PodCheck, p.namespace(), name, func(pod) {})
}
