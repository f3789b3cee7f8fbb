package kube

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/nodeboot/nodeboot/bootstrap"
)

// explainTimeout bounds the reading of logs and events, which may start after the caller's timeout.
const explainTimeout = 5 * time.Second

// explainWorkload adds to a failure the state and log of the first suspect pod, and the last warning event.
// name is the prefix of the names of all that belongs to the workload.
func explainWorkload(
	ctx context.Context, c *Client, failure *bootstrap.Failure, namespace, name string, suspects []pod,
) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), explainTimeout)
	defer cancel()
	if len(suspects) > 0 {
		first := suspects[0]
		name = first.Metadata.Name
		failure.Err = fmt.Errorf("%w: %s: %s", failure.Err, first, first.whyNotReady())
		failure.Cause.Stderr = logTail(ctx, c, first)
	}
	warning := lastWarning(ctx, c, namespace, name)
	if warning != "" && !strings.Contains(failure.Error(), warning) {
		failure.Err = fmt.Errorf("%w; its last warning: %s", failure.Err, warning)
	}
	return failure
}

// logTail returns the end of the log of the pod's first unhealthy container, or "".
func logTail(ctx context.Context, c *Client, p pod) string {
	for _, container := range p.containers() {
		if container.Ready && !p.ready() {
			continue
		}
		query := url.Values{
			"container":  {container.Name},
			"tailLines":  {"40"},
			"limitBytes": {"65536"},
			"previous":   {fmt.Sprint(container.needsPreviousLog())},
		}
		if log, err := c.get(ctx, logPath(p, query)); err == nil {
			return string(log)
		}
	}
	return ""
}

func logPath(p pod, query url.Values) string {
	return fmt.Sprintf("/api/v1/namespaces/%s/pods/%s/log?%s", p.Metadata.Namespace, p.Metadata.Name, query.Encode())
}

// needsPreviousLog reports whether the container's last crash was in a run before the current one.
func (c container) needsPreviousLog() bool {
	if c.State.Waiting.Reason != "" {
		return c.RestartCount > 0
	}
	isRunning := !c.State.Running.StartedAt.IsZero()
	return isRunning && !c.Ready && c.LastState.Terminated.ExitCode != 0
}

func lastWarning(ctx context.Context, c *Client, namespace, name string) string {
	warnings := metav1.ListOptions{FieldSelector: "type=Warning", Limit: 500}
	list, err := c.api.Resource(events).Namespace(namespace).List(ctx, warnings)
	if err != nil {
		return ""
	}
	var last event
	for _, item := range list.Items {
		e, err := decode[event](&item)
		if err != nil {
			continue
		}
		related := strings.HasPrefix(e.About.Name+"-", name+"-")
		if related && !e.Last.Before(last.Last) {
			last = e
		}
	}
	return last.Message
}
