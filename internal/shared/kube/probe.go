package kube

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

const (
	defaultPending = 2 * time.Minute
	// probeLabel marks a node's probe pods, so that a later process finds one that a crash left.
	probeLabel = "nodeboot-probe"
)

// Probe proves that a node can run a pod.
type Probe struct {
	config.PodCheck
	Client *Client
	Node   string
	// Note reports a pod that is replaced.
	Note func(string)
}

func (p Probe) namespace() string { return cmp.Or(p.Namespace, "default") }

func (p Probe) pods() dynamic.ResourceInterface {
	return p.Client.api.Resource(pods).Namespace(p.namespace())
}

// nodeHash stands for the node's name, which may be too long for a label.
func (p Probe) nodeHash() string {
	sum := sha256.Sum256([]byte(p.Node))
	return fmt.Sprintf("%x", sum[:8])
}

// Run runs a pod to completion, and replaces one that fails as often as the check allows.
func (p Probe) Run(ctx context.Context) error {
	var backoff retry.Backoff
	for left := p.Retries; ; left-- {
		replace, err := p.runOne(ctx)
		if sweepErr := p.Sweep(ctx); sweepErr != nil {
			p.Note(fmt.Sprintf("cannot delete the pod: %v", sweepErr))
		}
		if !replace || left == 0 || backoff.Wait(ctx) != nil {
			return err
		}
		p.Note(fmt.Sprintf("replacing the pod: %v", err))
	}
}

// Sweep deletes this node's probe pods, even when ctx has ended.
func (p Probe) Sweep(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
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

// manifest pins the pod by affinity. With nodeName, it would be rejected while a device plugin is still starting.
func (p Probe) manifest(name, securityContext string) json.RawMessage {
	return fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": %q, "labels": {%q: %q}}, "spec": {
		"restartPolicy": "Never", "automountServiceAccountToken": false, "tolerations": [{"operator": "Exists"}],
		"runtimeClassName": %s,
		"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms":
			[{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [%s]}]}]}}},
		"containers": [{"name": "probe", "image": %s, "command": %s, "resources": {"limits": %s},
			"securityContext": %s}]}}`,
		name, probeLabel, p.nodeHash(), encode(transport.Optional(p.RuntimeClassName)), encode(p.Node),
		encode(p.Image), encode(p.Command), encode(p.Resources), securityContext)
}

// start runs the pod as its image says, since a check may need root. Where a policy refuses that, it runs restricted.
func (p Probe) start(ctx context.Context, name string) error {
	createWith := func(securityContext string) error {
		return retry.Do(ctx, retry.DefaultTimeout, func() error {
			_, err := create(ctx, p.Client, p.pods(), p.manifest(name, securityContext))
			return ignoreStatus(http.StatusConflict, err) // our own earlier request
		})
	}
	err := createWith("null")
	if isPolicyRefusal(err) {
		return createWith(restricted)
	}
	return err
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
	var last []pod
	began := time.Now()
	pulls := failingPulls{}
	err = await(ctx, p.Client, p.pods(), named(name), func(found []pod) (err error) {
		last = found
		replace, err = p.checkPod(found, time.Since(began), pulls)
		return err
	})
	if failure, ok := errors.AsType[*bootstrap.Failure](err); ok && failure.Reason == bootstrap.CheckFailed {
		err = explainWorkload(ctx, p.Client, failure, p.namespace(), name, last)
	}
	return replace, err
}

// checkPod returns nil for a pod that has succeeded, notYet for one that still may,
// and otherwise its failure and whether a new pod is worth trying.
func (p Probe) checkPod(found []pod, elapsed time.Duration, pulls failingPulls) (replace bool, err error) {
	if len(found) == 0 {
		return true, bootstrap.Failf(bootstrap.CheckFailed, "the pod was deleted")
	}
	pendingTimeout := cmp.Or(p.Pending, defaultPending)
	switch phase := found[0].Status.Phase; {
	case phase == "Succeeded":
		return false, nil
	case phase == "Failed":
		return true, bootstrap.Failf(bootstrap.CheckFailed, "the pod failed")
	case phase == "Pending" && elapsed > pendingTimeout:
		return false, bootstrap.Failf(bootstrap.CheckFailed, "the pod is still Pending after %v", pendingTimeout)
	case p.Timeout > 0 && elapsed > p.Timeout:
		return phase != "Pending", bootstrap.Failf(bootstrap.CheckFailed, "the pod did not finish within %v", p.Timeout)
	}
	if err := pulls.check(found[0]); err != nil {
		return false, err
	}
	return false, notYet{bootstrap.Failf(bootstrap.CheckFailed, "the pod has not finished")}
}
