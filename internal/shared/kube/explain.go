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

// explainTime bounds the look at logs and events, which comes after time has run out.
const explainTime = 5 * time.Second

// explainWorkload adds to a failure what the first of some suspect pods and the events have to say.
// name starts the names of all that belongs to it.
func (c *Client) explainWorkload(ctx context.Context, failure *bootstrap.Failure, namespace, name string, found []pod) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), explainTime)
	defer cancel()
	if len(found) > 0 {
		name = found[0].Metadata.Name
		failure.Err = fmt.Errorf("%w: %s: %s", failure.Err, found[0], found[0].trouble())
		failure.Cause.Stderr = c.lastLines(ctx, found[0])
	}
	if warning := c.lastWarning(ctx, namespace, name); warning != "" && !strings.Contains(failure.Error(), warning) {
		failure.Err = fmt.Errorf("%w; its last warning: %s", failure.Err, warning)
	}
	return failure
}

// lastLines returns the end of the log of the pod's first container that is not well, or "".
func (c *Client) lastLines(ctx context.Context, p pod) string {
	for _, container := range p.containers() {
		if container.Ready && !p.ready() {
			continue
		}
		crashed := container.State.Waiting.Reason != "" && container.RestartCount > 0
		query := url.Values{"container": {container.Name}, "tailLines": {"40"}, "limitBytes": {"65536"}, "previous": {fmt.Sprint(crashed)}}
		if log, err := c.get(ctx, fmt.Sprintf("/api/v1/namespaces/%s/pods/%s/log?%s", p.Metadata.Namespace, p.Metadata.Name, query.Encode())); err == nil {
			return string(log)
		}
	}
	return ""
}

func (c *Client) lastWarning(ctx context.Context, namespace, name string) string {
	list, err := c.api.Resource(events).Namespace(namespace).List(ctx, metav1.ListOptions{FieldSelector: "type=Warning", Limit: 500})
	if err != nil {
		return ""
	}
	var last event
	for _, item := range list.Items {
		if e, err := decode[event](&item); err == nil && strings.HasPrefix(e.About.Name+"-", name+"-") && !e.Last.Before(last.Last) {
			last = e
		}
	}
	return last.Message
}
