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
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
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
	// Note tells of a pod that is replaced.
	Note func(string)
}

func (p Probe) namespace() string { return cmp.Or(p.Namespace, "default") }

func (p Probe) pods() dynamic.ResourceInterface {
	return p.Client.api.Resource(pods).Namespace(p.namespace())
}

// mark stands for the node's name, which may be too long for a label.
func (p Probe) mark() string {
	sum := sha256.Sum256([]byte(p.Node))
	return fmt.Sprintf("%x", sum[:8])
}

// Run runs a pod to completion, and replaces one that fails as often as the check allows.
func (p Probe) Run(ctx context.Context) error {
	var backoff retry.Backoff
	for left := p.Retries; ; left-- {
		replace, err := p.runOne(ctx)
		if unswept := p.Sweep(ctx); unswept != nil {
			p.Note(fmt.Sprintf("cannot delete the pod: %v", unswept))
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
			left, err := p.pods().List(ctx, metav1.ListOptions{LabelSelector: probeLabel + "=" + p.mark()})
			for i := 0; err == nil && i < len(left.Items); i++ {
				err = p.pods().Delete(ctx, left.Items[i].GetName(), metav1.DeleteOptions{GracePeriodSeconds: new(int64(0))})
			}
			return err
		})
	})
}

// manifest pins the pod by affinity. With nodeName, it would be rejected while a device plugin is still starting.
func (p Probe) manifest(name string) json.RawMessage {
	return fmt.Appendf(nil, `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": %q, "labels": {%q: %q}}, "spec": {
		"restartPolicy": "Never", "automountServiceAccountToken": false, "tolerations": [{"operator": "Exists"}],
		"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms":
			[{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [%s]}]}]}}},
		"containers": [{"name": "probe", "image": %s, "command": %s, "resources": {"limits": %s}}]}}`,
		name, probeLabel, p.mark(), encode(p.Node), encode(p.Image), encode(p.Command), encode(p.Resources))
}

func (p Probe) runOne(ctx context.Context) (replace bool, err error) {
	name := "nodeboot-probe-" + strings.ToLower(rand.Text()[:10])
	if err := retry.Do(ctx, retry.DefaultTimeout, func() error {
		_, err := create(ctx, p.Client, p.pods(), p.manifest(name))
		return unless(http.StatusConflict, err) // our own earlier request
	}); err != nil {
		return false, fmt.Errorf("create the pod: %w", err)
	}
	var last []pod
	began, pulls, pending := time.Now(), failingPulls{}, cmp.Or(p.Pending, defaultPending)
	err = await(ctx, p.Client, p.pods(), named(name), func(found []pod) error {
		if last = found; len(found) == 0 {
			replace = true
			return bootstrap.Failf(bootstrap.CheckFailed, "the pod was deleted")
		}
		switch phase, took := found[0].Status.Phase, time.Since(began); {
		case phase == "Succeeded":
			return nil
		case phase == "Failed":
			replace = true
			return bootstrap.Failf(bootstrap.CheckFailed, "the pod failed")
		case phase == "Pending" && took > pending:
			return bootstrap.Failf(bootstrap.CheckFailed, "the pod is still Pending after %v", pending)
		case p.Timeout > 0 && took > p.Timeout:
			replace = phase != "Pending"
			return bootstrap.Failf(bootstrap.CheckFailed, "the pod did not finish within %v", p.Timeout)
		}
		return cmp.Or(pulls.check(found[0]), error(notYet{bootstrap.Failf(bootstrap.CheckFailed, "the pod has not finished")}))
	})
	if failure, ok := errors.AsType[*bootstrap.Failure](err); ok && failure.Reason == bootstrap.CheckFailed {
		err = p.Client.explainWorkload(ctx, failure, p.namespace(), name, last)
	}
	return replace, err
}
