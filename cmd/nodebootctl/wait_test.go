package main

import (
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
