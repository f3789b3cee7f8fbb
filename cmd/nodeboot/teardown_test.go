package main

import (
	"fmt"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

const (
	traceReason     = "{run: echo $NODEBOOT_TERMINATION_REASON >>$TRACE}"
	tracesReason    = "actions: {preterminate: [" + traceReason + "]}"
	spotItem        = "meta-data/spot/instance-action"
	lifecycleTarget = "meta-data/autoscaling/target-lifecycle-state"
)

func spotNotice(action string, in time.Duration) string {
	return fmt.Sprintf(`{"action": %q, "time": %q}`, action, time.Now().Add(in).UTC().Format(time.RFC3339))
}

// stopWatcher stops it as systemd does, and waits for it.
func stopWatcher(n *trial, watcher *exec.Cmd) {
	n.t.Helper()
	must(n.t, watcher.Process.Signal(syscall.SIGTERM))
	n.wait(watcher, 0)
}

// awaitLooks returns when the watcher has seen the metadata as it is now.
func awaitLooks(n *trial) {
	before := len(n.Requests(spotItem))
	n.eventually("two looks", func() bool { return len(n.Requests(spotItem)) >= before+2 })
}

func TestATeardownNeedsNoDownloadAndGoesOnAfterAFailure(t *testing.T) {
	n := newTrial(t, "actions: {preterminate: [{script: s3://boot/drain.sh, args: [a]}, {run: exit 7}, "+traceReason+"]}")
	n.Put("drain.sh", []byte("echo drain-$1 >>$TRACE"))
	n.exits(0, "run")
	n.ran("")
	n.Hook("/boot/drain.sh", world.Always("403"))
	contains(t, n.exits(1, "teardown"), "preterminate script 2 (inline) exited with code 7")
	n.ran("drain-a manual")
	termination := n.reported(bootstrap.Terminated).Termination
	checkEqual(t, "reason", termination.Reason, bootstrap.Manual)
	checkEqual(t, "the state before", termination.Was, bootstrap.Ready)
	contains(t, n.exits(3, "status"), "terminated", "manual")
}

func TestATeardownRunsOnceInABootAndTheNextBootIsALaterOne(t *testing.T) {
	n := newTrial(t, "actions: {preterminate: ["+traceReason+"], preinstall: [{run: echo once >>$TRACE}]}")
	n.exits(0, "run")
	n.exits(0, "teardown")
	n.exits(0, "teardown")
	contains(t, n.exits(3, "run"), "torn down")
	n.configure("actions: {postupdate: [{run: echo update >>$TRACE}]}")
	n.idles(0)
	n.ran("once manual")

	n.reboot("second")
	n.exits(0, "run")
	if termination := n.reported(bootstrap.Ready).Termination; termination != nil {
		t.Errorf("got the termination %+v, want none on a new boot", termination)
	}
	n.exits(0, "teardown")
	n.ran("once manual manual")
}

func TestARetryBringsANodeBack(t *testing.T) {
	n := newTrial(t, tracesReason)
	n.exits(0, "run")
	n.exits(0, "teardown")
	n.exits(0, "run", "--retry")
	n.reported(bootstrap.Ready)
	n.exits(0, "teardown")
	n.ran("manual manual")
}

func TestATeardownStopsARunThatIgnoresSIGTERM(t *testing.T) {
	n := newTrial(t, "actions: {preterminate: ["+traceReason+"], preinstall: [{run: "+
		`'trap "" TERM; echo slow >>$TRACE; until test -e $DIR/go; do sleep 0.05; done; echo done >>$TRACE'}]}`)
	run := n.start("run")
	n.awaitTrace("slow")
	n.exits(0, "teardown")
	_ = run.Wait() // it was killed
	checkEqual(t, "the state before", n.reported(bootstrap.Terminated).Termination.Was, bootstrap.Running)

	n.write("go", "")
	n.reboot("second")
	n.exits(0, "run")
	n.ran("slow manual slow done")
}

func TestATeardownDuringAnUpdateRunsTheScriptsInForce(t *testing.T) {
	n := newTrial(t, "actions: {preterminate: [{script: s3://boot/old.sh}]}")
	n.Put("old.sh", []byte("echo old >>$TRACE"))
	n.Put("new.sh", []byte("echo new >>$TRACE"))
	n.exits(0, "run")
	n.configure("actions: {preterminate: [{script: s3://boot/new.sh}], " +
		"postupdate: [{run: echo updating >>$TRACE; test -e $DIR/go || sleep 60}]}")
	update := n.start("update")
	n.awaitTrace("updating")
	n.exits(0, "teardown")
	_ = update.Wait() // it was stopped
	checkEqual(t, "the update", n.reported(bootstrap.Terminated).Update.State, bootstrap.UpdateFailed)

	n.write("go", "")
	n.reboot("second")
	n.exits(0, "run")
	n.exits(0, "update")
	n.exits(0, "teardown")
	n.ran("updating old updating new")
	omits(t, n.everything(layout.Preterminate), "echo old")
}

func TestATickFinishesATeardownThatWasKilled(t *testing.T) {
	n := newTrial(t, "actions: {preterminate: ["+traceReason+", {run: kill -9 $NODEBOOT_PID}, "+traceReason+"]}")
	n.exits(0, "run")
	n.exits(-1, "teardown")
	for _, code := range []int{-1, -1, 0} {
		n.exits(code, "update")
	}
	n.reported(bootstrap.Terminated)
	n.ran("manual manual")
}

func TestATeardownKeepsWhyTheNodeHadFailed(t *testing.T) {
	n := newTrial(t, "recovery: {}\nactions: {preterminate: ["+traceReason+"], preinstall: [{run: exit 7}]}")
	n.exits(1, "run")
	n.exits(0, "teardown")
	status := n.reported(bootstrap.Terminated)
	checkEqual(t, "why", status.Termination.Failure.Detail.Reason, bootstrap.ScriptFailed)
	checkEqual(t, "retry-at", status.RetryAt, bootstrap.Time{})
	contains(t, n.read(layout.ErrorFile), "exited with code 7")
	n.idles(0)
}

func TestWhatCannotBeTornDown(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{run: nodeboot teardown}]}")
	contains(t, n.exits(3, "teardown"), "has not run on this machine")
	omits(t, n.everything(layout.StateDir, layout.LogDir), "terminat")
	n.exits(1, "run")
	n.failed(bootstrap.ScriptFailed, "a step cannot call nodeboot teardown")
}

func TestASpotNoticeAndThenTheScaleInRunTheScriptsOnceAndCompleteTheHook(t *testing.T) {
	n := newTrial(t, tracesReason)
	withReporter(n, "autoscaling: {group: g, terminationHook: h}")
	hook := mockQueryAPIs(n, 0)
	n.Instance.Set(lifecycleTarget, "InService")
	n.exits(0, "run")
	watcher := n.start("watch")
	n.Instance.Set(spotItem, spotNotice("hibernate", time.Minute))
	awaitLooks(n)
	n.ran("")

	n.Instance.Set(spotItem, spotNotice("terminate", 2*time.Minute))
	awaitLooks(n)
	n.ran("spot")
	hook.are(t, "")
	n.Instance.Set(lifecycleTarget, "Terminated")
	awaitLooks(n)
	stopWatcher(n, watcher)
	n.ran("spot")
	hook.are(t, "CONTINUE")
	n.reported(bootstrap.Terminated)
	n.idles(0)
	hook.are(t, "CONTINUE")
}

func TestAScaleInKeepsItsHookWaitingUntilTheScriptsAreDone(t *testing.T) {
	n := newTrial(t, "actions: {preterminate: ["+traceReason+", {run: 'until test -e $DIR/go; do sleep 0.05; done'}]}")
	withReporter(n, "autoscaling: {group: g, terminationHook: h}")
	hook := mockQueryAPIs(n, 0)
	n.exits(0, "run")
	n.Instance.Set(lifecycleTarget, "Terminated")
	watcher := n.start("watch")
	n.eventually("a heartbeat", func() bool { return hook.has("beat") })
	must(t, watcher.Process.Signal(syscall.SIGTERM)) // which must not cut the teardown short
	hook.are(t, "")
	n.write("go", "")
	n.wait(watcher, 0)
	n.ran("scale-in")
	hook.are(t, "CONTINUE")
}

func TestAReturnToAWarmPoolCompletesTheHookWithoutATeardown(t *testing.T) {
	n := newTrial(t, tracesReason)
	withReporter(n, "autoscaling: {group: g, terminationHook: h}")
	hook := mockQueryAPIs(n, 0)
	n.exits(0, "run")
	n.Instance.Set(lifecycleTarget, "Warmed:Stopped")
	watcher := n.start("watch")
	awaitLooks(n)
	n.exits(0, "update")
	stopWatcher(n, watcher)
	n.ran("")
	hook.are(t, "CONTINUE")
	n.reported(bootstrap.Ready)
}

func TestTheScriptsEndInTimeForTheReport(t *testing.T) {
	n := newTrial(t, "actions: {preterminate: [{run: sleep 600}, "+traceReason+"]}")
	n.exits(0, "run")
	n.Instance.Set(spotItem, spotNotice("stop", -time.Hour))
	watcher := n.start("watch")
	n.eventually("the report", func() bool { return n.Controller.Latest("").State == bootstrap.Terminated })
	stopWatcher(n, watcher)
	contains(t, n.reported(bootstrap.Terminated).Termination.Error.Message, "the time until the machine ends ran out")
	n.ran("")
}

func TestAPreemptionOnGCE(t *testing.T) {
	n := newTrial(t, "")
	onGCE(n, tracesReason).set("/computeMetadata/v1/instance/preempted", "TRUE")
	n.exits(0, "run")
	watcher := n.start("watch")
	n.awaitTrace("preemption")
	stopWatcher(n, watcher)
}

func TestOnlyItsOwnScheduledEventsTearAnAzureMachineDown(t *testing.T) {
	t.Parallel()
	for eventType, want := range map[string]string{"Preempt": "preemption", "Terminate": "scale-in"} {
		t.Run(eventType, func(t *testing.T) {
			n := newTrial(t, "")
			onAzure(n, tracesReason).set("/metadata/scheduledevents?api-version=2020-07-01", `{"Events": [
				{"EventType": "Reboot", "Resources": ["N1"], "NotBefore": ""},
				{"EventType": "Preempt", "Resources": ["N2"], "NotBefore": ""},
				{"EventType": "`+eventType+`", "Resources": ["N2", "N1"], "NotBefore": "Mon, 11 Apr 2089 22:26:58 GMT"}]}`)
			n.exits(0, "run")
			watcher := n.start("watch")
			n.awaitTrace(want)
			stopWatcher(n, watcher)
			checkEqual(t, "the deadline's year", n.status().Termination.Deadline.Year(), 2089)
		})
	}
}

func TestATeardownGoesByTheLastConfigThatLoaded(t *testing.T) {
	n := newTrial(t, "recovery: {every: 1ms}\ninclude: [s3://boot/v.yaml]")
	n.publish("actions: {preterminate: [" + traceReason + "], preinstall: [{run: exit 1}]}")
	n.exits(1, "run")
	n.publish("noSuchKey: 1")
	n.exits(1, "update")
	n.exits(0, "teardown")
	n.ran("manual")
}

func TestAScriptThatIsFetchedAgainCountsOnlyIfItsUpdateSucceeds(t *testing.T) {
	const keys = "update: {rollback: true}\nactions: {preterminate: [{script: s3://boot/d.sh}], " +
		"postupdate: [{run: '[ $V != bad ]'}]}\n"
	n := newTrial(t, keys+"env: {V: good}")
	n.Put("d.sh", []byte("echo old >>$TRACE"))
	n.exits(0, "run")
	n.Put("d.sh", []byte("echo new >>$TRACE"))
	n.configure(keys + "env: {V: bad}")
	n.exits(1, "update", "--force")
	n.exits(0, "teardown")

	n.reboot("second")
	n.exits(0, "run")
	n.configure(keys + "env: {V: good}")
	n.exits(0, "update", "--force")
	n.exits(0, "teardown")
	n.ran("old new")
}
