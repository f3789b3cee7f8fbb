package main

import (
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
)

const waitLine = "wait --status s3://boot/status "

func TestWaitFailsForAReadyNodeThatWasTerminated(t *testing.T) {
	a, ec2 := start(t)
	ec2.add("terminated")
	ec2.change(func(s *ec2State) { s.lookDelay = 300 * time.Millisecond }) // so that the Status comes first
	a.report(ready("i-0"))
	contains(t, a.exits(1, waitLine+"i-0 --json", "i-0 is terminated"), `"gone":"terminated"`)
}

func TestWaitForAReadyNodeThatEC2DoesNotKnow(t *testing.T) {
	a, _ := start(t)
	status := ready("i-0")
	a.report(status)
	a.exits(0, waitLine+"i-0")
	status.Updated = bootstrap.Time{Time: time.Now().Add(-2 * time.Hour)}
	a.report(status)
	a.exits(1, waitLine+"i-0", "it was terminated")
}

func TestWaitForTheNodeOfAnInstanceThatEC2DoesNotKnow(t *testing.T) {
	a, _ := start(t)
	a.mockCluster(readyNode("i-0", time.Now()), readyNode("i-1", time.Now().Add(-2*time.Hour)))
	a.exits(0, "wait i-0 --kubeconfig kubeconfig")
	a.exits(1, "wait i-1 --kubeconfig kubeconfig", "it was terminated")
}

// throttleLooks has EC2 refuse to describe instances, for some time from the first request.
func (a fixture) throttleLooks(d time.Duration) {
	first := sync.OnceValue(time.Now)
	a.Guard(func(w http.ResponseWriter, r *http.Request) bool {
		isLook := r.ParseForm() == nil && r.PostForm.Get("Action") == "DescribeInstances"
		throttled := isLook && time.Since(first()) < d
		if throttled {
			const body = "<Response><Errors><Error><Code>RequestLimitExceeded</Code></Error></Errors></Response>"
			http.Error(w, body, http.StatusServiceUnavailable)
		}
		return throttled
	})
}

func TestWaitOutlastsThrottlingBeforeItCallsANodeReady(t *testing.T) {
	a, ec2 := start(t)
	ec2.add("terminated")
	a.report(ready("i-0"))
	a.throttleLooks(7 * time.Second)
	a.exits(1, waitLine+"i-0", "i-0 is terminated")
}

func TestWaitWarnsIfEC2NeverConfirmsTheInstance(t *testing.T) {
	a, _ := start(t)
	a.report(ready("i-0"))
	a.throttleLooks(time.Hour)
	a.exits(0, waitLine+"i-0 --timeout 8s", "warning: cannot confirm", "RequestLimitExceeded")
}

func TestWaitByRunID(t *testing.T) {
	a, ec2 := start(t)
	ec2.add("terminated")
	a.exits(1, waitLine+"--run-id 42", "i-0 is terminated")
	ec2.add("running")
	ec2.change(func(s *ec2State) { s.hidden = 2 })
	a.report(ready("i-1"))
	contains(t, a.exits(0, waitLine+"--run-id 42"), "i-1")
	a.exits(1, waitLine+"--run-id 7 --timeout 2s", "no instance has the run id 7")
}

func TestWaitNeedsASource(t *testing.T) {
	a, _ := start(t)
	a.exits(2, "wait i-1", "nothing to wait on")
	a.exits(1, "wait i-1 --in-cluster", "the pod's service account")
}

func TestWaitGoesOnWhileTheNodeWillTryAgain(t *testing.T) {
	a, _ := start(t)
	recovering := ready("i-0")
	recovering.State = bootstrap.Failed
	recovering.RetryAt = bootstrap.Now()
	recovering.Error = &bootstrap.Event{Message: "no such script"}
	a.report(recovering)
	a.Hook("/boot/status/i-0.json", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(w, r)
		a.report(ready("i-0"))
	})
	out := a.exits(0, waitLine+"i-0 --json", "no such script; the node tries again after")
	if strings.Contains(out, "error") {
		t.Errorf("got %s, want no error for a node that has become ready", out)
	}
}

func TestWaitFailsForANodeThatIsTornDown(t *testing.T) {
	a, _ := start(t)
	status := ready("i-0")
	status.State = bootstrap.Terminated
	status.Termination = &bootstrap.Termination{Reason: bootstrap.Spot, Was: bootstrap.Ready}
	a.report(status)
	a.exits(1, waitLine+"i-0", "the node is torn down")

	status.Termination.Was = bootstrap.Failed
	status.Termination.Failure = &bootstrap.Event{Message: "no such script"}
	a.report(status)
	a.exits(1, waitLine+"i-0", "the node has failed", "no such script")
}
