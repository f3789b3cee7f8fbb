package kube

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeboot/nodeboot/bootstrap"
)

// pullPatience covers the kubelet's first retry of a pull, which comes after 10 s.
const pullPatience = 20 * time.Second

// AwaitSystemPods waits until the pods of kube-system on a node are ready.
// A container that started before notBefore is the word of an earlier boot.
func (c *Client) AwaitSystemPods(ctx context.Context, name string, notBefore time.Time) error {
	pulls := failingPulls{}
	return await(ctx, c, c.api.Resource(pods).Namespace("kube-system"), metav1.ListOptions{FieldSelector: "spec.nodeName=" + name},
		func(found []pod) error { return judgeSystemPods(found, pulls, notBefore) })
}

func judgeSystemPods(found []pod, pulls failingPulls, notBefore time.Time) (verdict error) {
	for _, p := range found {
		if err := pulls.check(p); err != nil {
			return err
		}
		stale := slices.ContainsFunc(p.Status.ContainerStatuses, func(c container) bool {
			return c.Ready && c.State.Running.StartedAt.Before(notBefore.Truncate(time.Second))
		})
		switch {
		case verdict != nil || p.ended():
		case stale:
			verdict = notYet{bootstrap.Failf(bootstrap.NodeNotReady, "%s has not started since this boot", p)}
		case !p.ready():
			verdict = notYet{bootstrap.Failf(bootstrap.NodeNotReady, "%s is not ready: %s", p, p.trouble())}
		}
	}
	return verdict
}

func (p pod) ready() bool { return p.Status.Conditions.of("Ready").holds() }

func (p pod) ended() bool {
	return p.Status.Phase == "Succeeded" || p.Status.Phase == "Failed" || p.Metadata.Deleted != ""
}

// trouble says what keeps a pod from being ready.
func (p pod) trouble() string {
	if scheduled := p.Status.Conditions.of("PodScheduled"); scheduled.Status == "False" {
		return "it cannot be scheduled: " + scheduled.Message
	}
	for _, c := range p.containers() {
		if end := cmp.Or(c.State.Terminated, c.LastState.Terminated); end.ExitCode != 0 && !c.Ready {
			return fmt.Sprintf("container %s exited with code %d (%s) after %d restarts", c.Name, end.ExitCode, end.Reason, c.RestartCount)
		}
		if waiting := c.State.Waiting; waiting.Reason != "" {
			return fmt.Sprintf("container %s: %s", c.Name, condition{Reason: waiting.Reason, Message: waiting.Message})
		}
	}
	return cmp.Or(p.Status.Message, p.Status.Conditions.of("Ready").String(), "it is "+p.Status.Phase)
}

// failingPulls remembers since when, and why, each container's image has failed to pull.
type failingPulls map[string]failingPull

type failingPull struct {
	since time.Time
	why   string
}

// check returns the failure for an image that keeps failing. The kubelet's
// reason alternates between two words, and only one of them has the cause.
func (f failingPulls) check(p pod) error {
	for _, c := range p.containers() {
		key, waiting := p.Metadata.UID+"/"+c.Name, c.State.Waiting
		hopeless := waiting.Reason == "InvalidImageName" || waiting.Reason == "ErrImageNeverPull"
		if p.ended() || !hopeless && waiting.Reason != "ErrImagePull" && waiting.Reason != "ImagePullBackOff" {
			delete(f, key)
			continue
		}
		pull := cmp.Or(f[key], failingPull{time.Now(), waiting.Message})
		if waiting.Reason == "ErrImagePull" {
			pull.why = waiting.Message
		}
		if f[key] = pull; hopeless || time.Since(pull.since) >= pullPatience {
			return bootstrap.Failf(bootstrap.ImagePullFailure, "%s cannot pull %s: %s", p, c.Image, pull.why)
		}
	}
	return nil
}
