package main

import (
	"os"
	"slices"
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

// newReady boots a node whose postupdate script traces $V, which its include sets.
func newReady(t *testing.T) *trial {
	n := newTrial(t, `include: [s3://boot/v.yaml]
actions: {postupdate: [{run: 'echo $V >>$TRACE; [ $V != bad ]'}]}`)
	n.publish("env: {V: one}")
	n.exits(0, "run")
	return n
}

func (n *trial) publish(keys string) { n.Put("v.yaml", []byte(n.fill(header+keys))) }

func (n *trial) idles(code int) {
	n.t.Helper()
	before := n.everything(layout.LogDir, layout.StateDir)
	printed := n.exits(code, "update")
	if n.everything(layout.LogDir, layout.StateDir) != before {
		n.t.Fatalf("an idle tick printed, wrote or reported something: %s", printed)
	}
}

func (n *trial) updated(want bootstrap.UpdateState) bootstrap.Update {
	n.t.Helper()
	update := n.reported(bootstrap.Ready).Update
	if update == nil || update.State != want {
		n.t.Fatalf("the update is %+v, want %s", update, want)
	}
	if file := n.read(layout.ErrorFile); file != "" {
		n.t.Fatalf("the error file is %s, want none", file)
	}
	return *update
}

func TestAChangeAndItsRollbackEachRunPostupdateOnce(t *testing.T) {
	n := newReady(t)
	n.Hook("/boot/v.yaml", world.Conditional(t.Error))
	n.idles(0)
	checkCount(t, "requests to S3", n.Requests("/boot/"), 2)
	n.publish("# only a comment is new\nenv: {V: one}")
	n.exits(0, "update")
	for _, v := range []string{"two", "one"} {
		n.publish("env: {V: " + v + "}")
		n.exits(0, "update")
		update := n.updated(bootstrap.UpdateDone)
		checkEqual(t, "the update's digest", update.ConfigDigest, n.status().ConfigDigest)
		n.idles(0)
	}
	n.exits(0, "update", "--force")
	n.ran("two one one")
}

func TestAFailedUpdateIsRetriedOnTwoMoreTicks(t *testing.T) {
	n := newReady(t)
	n.publish("env: {V: bad}")
	for range 3 {
		n.exits(1, "update")
	}
	n.idles(0)
	n.ran("bad bad bad")
	update := n.updated(bootstrap.UpdateFailed)
	checkEqual(t, "action", update.Error.Detail.Action, "OnNodeUpdated")
	contains(t, n.exits(0, "status"), "postupdate script 1", "update --force")
}

func TestAnUnusableConfigIsMentionedOnce(t *testing.T) {
	n := newReady(t)
	n.publish("evn: {V: two}")
	contains(t, n.exits(1, "update"), "stays as it is", `did you mean "env"`)
	n.idles(1)
	n.Hook("/boot/v.yaml", world.Always("403"))
	contains(t, n.exits(1, "update"), "DownloadDenied")
	n.idles(1)
	n.updated(bootstrap.UpdateFailed)

	n.Hook("/boot/v.yaml", nil)
	n.publish("env: {V: one}")
	n.exits(0, "update")
	n.ran("")
	if update := n.reported(bootstrap.Ready).Update; update != nil {
		t.Errorf("the update is %+v, want none once the config is fixed", update)
	}
}

func TestAnUpdateNamesWhatItCannotApply(t *testing.T) {
	n := newReady(t)
	n.publish("env: {V: two}\nnode: {pool: gpu}\nactions: {preinstall: [{run: echo no >>$TRACE, every: boot}]}")
	n.exits(0, "update")
	n.reboot("second")
	n.exits(0, "run")
	n.idles(0)
	n.ran("two")
	want := []string{"actions.preinstall", "node.pool"}
	if got := n.updated(bootstrap.UpdateDone).NotApplied; !slices.Equal(got, want) {
		t.Errorf("the keys not applied are %q, want %q", got, want)
	}
}

func TestUpdatesCanBeSpreadAndDisabled(t *testing.T) {
	n := newReady(t)
	n.publish("env: {V: off}\nupdate: {enabled: false}")
	n.exits(0, "update")
	n.publish("env: {V: late}\nupdate: {spread: 1000h}")
	contains(t, n.exits(0, "update"), "applies it in")
	n.idles(0)
	n.updated(bootstrap.UpdateWaiting)
	n.publish("env: {V: soon}\nupdate: {spread: 200ms}")
	n.eventually("the update", func() bool {
		n.exits(0, "update")
		return n.trace() != ""
	})
	n.ran("soon")
}

func TestUpdateAndCleanGiveWayToARun(t *testing.T) {
	n := newTrial(t, threeSteps)
	run := n.start("run")
	n.awaitTrace("1 2")
	n.exits(3, "update")
	n.exits(3, "clean")
	n.write("go", "")
	n.wait(run, 0)

	n.exits(0, "clean")
	for _, dir := range []string{layout.StateDir, layout.LogDir} {
		if _, err := os.Stat(n.root.Path(dir)); err == nil {
			t.Errorf("%s is still there", dir)
		}
	}
	n.idles(0)
}

func TestASourceThatDoesNotLoadIsNotRemembered(t *testing.T) {
	n := newReady(t)
	for range 2 {
		contains(t, n.exits(1, "update", "--config", "nonesuch.yaml"), "no such file")
	}
	n.publish("env: {V: two}")
	n.exits(0, "update")
	n.ran("two")
}

func TestAnUpdateThatKeepsBeingKilledFails(t *testing.T) {
	n := newReady(t)
	n.publish("actions: {postupdate: [{run: kill -9 $NODEBOOT_PID}]}")
	for _, code := range []int{-1, -1, -1, 1} {
		n.exits(code, "update")
	}
	n.idles(0)
	update := n.updated(bootstrap.UpdateFailed)
	checkEqual(t, "reason", update.Error.Detail.Reason, bootstrap.TooManyRestarts)
}

func TestAFailedLaterBootDoesNotSwallowAnUpdate(t *testing.T) {
	n := newTrial(t, `include: [s3://boot/v.yaml]
actions: {postupdate: [{run: echo $V >>$TRACE}]}
ready: {timeout: 1s, checks: [{run: '! grep -q bad $NODEBOOT_ROOT/proc/sys/kernel/random/boot_id'}]}`)
	n.publish("env: {V: one}")
	n.exits(0, "run")
	n.publish("env: {V: two}")
	n.reboot("bad")
	n.exits(1, "run")
	n.reboot("good")
	n.exits(0, "run")
	n.exits(0, "update")
	n.ran("two")
}
