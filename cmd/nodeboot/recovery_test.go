package main

import (
	"syscall"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

const failingScript = "\nactions: {preinstall: [{run: echo first >>$TRACE}, {script: s3://boot/s.sh}]}"

func TestAFailedNodeBecomesReadyOnceItsScriptIsFixed(t *testing.T) {
	n := newTrial(t, "recovery: {every: 1ms}"+failingScript)
	withReporter(n, "autoscaling: {group: g, hook: h}}, {cloudformation: {stack: s, resource: Nodes}")
	n.Instance.Set(lifecycleTarget, "InService")
	signals := mockQueryAPIs(n, 0)
	n.Put("s.sh", []byte("echo bad >>$TRACE; exit 1"))
	contains(t, n.exits(1, "run"), "the timer tries again after")
	n.exits(1, "update")
	n.failed(bootstrap.ScriptFailed)
	checkEqual(t, "it will retry", n.status().WillRetry(), true)
	contains(t, n.exits(1, "status"), "The timer tries again after")
	signals.are(t, "")

	n.Put("s.sh", []byte("echo good >>$TRACE"))
	n.exits(0, "update")
	n.ran("first bad bad good")
	checkEqual(t, "retry-at", n.reported(bootstrap.Ready).RetryAt, bootstrap.Time{})
	signals.are(t, "SUCCESS CONTINUE")
}

func TestAChangedConfigEndsThePause(t *testing.T) {
	n := newTrial(t, "recovery: {every: 1h, for: 2h}\ninclude: [s3://boot/v.yaml]")
	n.exits(1, "run") // the include is missing
	n.idles(0)
	n.publish("actions: {preinstall: [{run: echo bad >>$TRACE; exit 1}]}")
	n.exits(1, "update")
	n.idles(0)
	n.publish("actions: {preinstall: [{run: echo good >>$TRACE}]}")
	n.exits(0, "update")
	n.reported(bootstrap.Ready)
	n.ran("bad good")
}

func TestEveryTickOfThePauseSendsAHeartbeat(t *testing.T) {
	n := newTrial(t, "recovery: {every: 1h, for: 2h}"+failingScript)
	withReporter(n, "autoscaling: {group: g, hook: h}")
	hook := mockQueryAPIs(n, 0)
	n.exits(1, "run")
	hook.are(t, "")

	hook = mockQueryAPIs(n, 0)
	n.idles(0)
	checkEqual(t, "a heartbeat has come", hook.has("beat"), true)
	hook.are(t, "")
}

func TestTheLastTrySendsTheSignalsAndPowersOff(t *testing.T) {
	n := newTrial(t, "recovery: {every: 1h, for: 300ms, then: poweroff}"+failingScript)
	withReporter(n, "autoscaling: {group: g, hook: h}}, {cloudformation: {stack: s, resource: Nodes}")
	signals := mockQueryAPIs(n, 0)
	n.exits(1, "run")
	signals.are(t, "")
	time.Sleep(time.Until(n.status().RetryAt.Time))
	contains(t, n.exits(1, "update"), "under a root, the machine is not powered off")
	checkEqual(t, "it will retry", n.reported(bootstrap.Failed).WillRetry(), false)
	signals.are(t, "FAILURE ABANDON")
	n.idles(0)
}

func TestANodeThatHasBeenReadyTriesItsOwnConfigAgainAndStaysOn(t *testing.T) {
	const keys = "recovery: {every: 1ms, for: 300ms, then: poweroff}\n" +
		"actions: {preinstall: [{run: 'echo $V >>$TRACE; ! test -e $DIR/broken', every: boot}]}\n"
	n := newTrial(t, keys+"env: {V: old}")
	n.exits(0, "run")
	n.configure(keys + "env: {V: new}")
	n.write("broken", "")
	n.reboot("second")
	n.exits(1, "run")
	time.Sleep(300 * time.Millisecond)
	n.exits(1, "update")
	n.idles(0)
	n.ran("old old old")
	omits(t, n.read(layout.EventsFile), "poweroff")
}

func TestWithoutRecoveryAFailureStands(t *testing.T) {
	n := newTrial(t, failingScript)
	n.exits(1, "run")
	n.Put("s.sh", []byte("true"))
	n.idles(0)
	checkEqual(t, "it will retry", n.reported(bootstrap.Failed).WillRetry(), false)
}

func TestATryThatIsCutOffWhileItLoadsDoesNotGoOnWithPartOfAConfig(t *testing.T) {
	n := newTrial(t, "recovery: {every: 1ms}\ninclude: [s3://boot/v.yaml]")
	n.exits(1, "run")
	n.Hook("/boot/v.yaml", world.Always("503"))
	before := len(n.Requests("/boot/v.yaml"))
	tick := n.start("update")
	n.eventually("a request", func() bool { return len(n.Requests("/boot/v.yaml")) > before })
	must(t, tick.Process.Signal(syscall.SIGTERM))
	n.wait(tick, 3)
	n.Hook("/boot/v.yaml", nil)
	n.exits(1, "update")
	n.failed(bootstrap.DownloadNotFound)
}
