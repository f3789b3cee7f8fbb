package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// This file is the wait for a pod that is meant to end: a probe, or a user's own.

const defaultPending = 2 * time.Minute

// withReplacements calls run until it says that another pod is not worth trying, or the retries are used up.
func withReplacements(ctx context.Context, retries int, note func(string), run func() (replace bool, err error)) error {
	var backoff retry.Backoff
	for left := retries; ; left-- {
		replace, err := run()
		if !replace || left == 0 || backoff.Wait(ctx) != nil {
			return err
		}
		note(fmt.Sprintf("replacing the pod: %v", err))
	}
}

// awaitPodEnd passes each state of the pod to see.
func awaitPodEnd(
	ctx context.Context, c *Client, limits config.PodCheck, namespace, name string, see func(pod),
) (replace bool, err error) {
	var last []pod
	began := time.Now()
	pulls := failingPulls{}
	inNamespace := c.api.Resource(pods).Namespace(namespace)
	err = await(ctx, c, inNamespace, named(name), func(found []pod) (err error) {
		last = found
		for _, p := range found {
			see(p)
		}
		replace, err = checkPodEnd(limits, found, time.Since(began), pulls)
		return err
	})
	if failure, ok := errors.AsType[*bootstrap.Failure](err); ok && failure.Reason == bootstrap.CheckFailed {
		err = explainWorkload(ctx, c, failure, namespace, name, last)
	}
	return replace, err
}

// checkPodEnd returns nil for a pod that has succeeded, notYet for one that still may,
// and otherwise its failure and whether a new pod is worth trying.
func checkPodEnd(
	limits config.PodCheck, found []pod, elapsed time.Duration, pulls failingPulls,
) (replace bool, err error) {
	if len(found) == 0 {
		return true, bootstrap.Failf(bootstrap.CheckFailed, "the pod was deleted")
	}
	pendingTimeout := cmp.Or(limits.Pending, defaultPending)
	switch phase := found[0].Status.Phase; {
	case phase == "Succeeded":
		return false, nil
	case phase == "Failed":
		return true, bootstrap.Failf(bootstrap.CheckFailed, "the pod failed")
	case phase == "Pending" && elapsed > pendingTimeout:
		return false, bootstrap.Failf(bootstrap.CheckFailed, "the pod is still Pending after %v", pendingTimeout)
	case limits.Timeout > 0 && elapsed > limits.Timeout:
		return phase != "Pending", bootstrap.Failf(bootstrap.CheckFailed, "the pod did not finish within %v", limits.Timeout)
	}
	if err := pulls.check(found[0]); err != nil {
		return false, err
	}
	return false, notYet{bootstrap.Failf(bootstrap.CheckFailed, "the pod has not finished")}
}
