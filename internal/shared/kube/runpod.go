package kube

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeboot/nodeboot/agent/config"
)

// RunStage is the stage of a pod that no manifest has made.
const RunStage = "run"

// PodRun runs a user's own pod to its end.
type PodRun struct {
	Client *Client
	Owner  Owner
	// Pod is the template. Each try gets its name with a suffix.
	Pod Object
	// Limits has the retries and the time limits. Its other fields are not used.
	Limits config.PodCheck
	// Line gets each line that a container prints, one call at a time.
	Line func(container, line string)
	Note func(string)
}

func (r PodRun) newPod() target {
	const longestPrefix = 57 // the name becomes a host name
	o := Object{*r.Pod.DeepCopy()}
	prefix := strings.TrimRight(fmt.Sprintf("%.*s", longestPrefix, o.GetName()), "-.")
	o.SetName(prefix + "-" + strings.ToLower(rand.Text()[:5]))
	o.SetNamespace(NamespaceOrDefault(o))
	r.Owner.mark(o, RunStage)
	return target{Object: o, resource: pods}
}

// Start creates the pod, and returns its namespace and name with a slash between.
func (r PodRun) Start(ctx context.Context) (string, error) {
	t := r.newPod()
	_, err := t.apply(ctx, r.Client, r.Owner)
	return t.GetNamespace() + "/" + t.GetName(), err
}

// Run replaces a pod that fails as often as Limits allow. It deletes each, even when ctx has ended.
func (r PodRun) Run(ctx context.Context) error {
	return withReplacements(ctx, r.Limits.Retries, r.Note, func() (bool, error) {
		t := r.newPod()
		defer r.remove(ctx, t)
		if _, err := t.apply(ctx, r.Client, r.Owner); err != nil {
			return false, fmt.Errorf("create the pod: %w", err)
		}
		r.Note("created " + t.String())
		logs := newPodLogs(ctx, r)
		defer logs.finish()
		return awaitPodEnd(ctx, r.Client, r.Limits, t.GetNamespace(), t.GetName(), logs.follow)
	})
}

func (r PodRun) remove(ctx context.Context, t target) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), sweepTimeout)
	defer cancel()
	err := Retry(ctx, r.Client, func(ctx context.Context) error {
		return t.api(r.Client).Delete(ctx, t.GetName(), metav1.DeleteOptions{})
	})
	if err = ignoreStatus(http.StatusNotFound, err); err != nil {
		r.Note(fmt.Sprintf("cannot delete %s: %v", t, err))
	}
}
