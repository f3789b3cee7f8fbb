package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

// These tests cover histories that the model test cannot reach: signals, warm pools, and damage to the state.

func TestANodeThatHasBeenReadyNeverSignalsAFailure(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{run: test ! -e $DIR/broken}]}")
	withReporter(n, "autoscaling: {group: g, hook: h}")
	signals := mockQueryAPIs(n, 0)
	n.exits(0, "run")
	withReporter(n, "autoscaling: {group: g, hook: h}}, {cloudformation: {stack: s, resource: Nodes}")
	n.write("broken", "")
	n.exits(1, "run", "--from", "preinstall")
	n.write(layout.SavedConfig, "damaged")
	n.exits(1, "run")
	n.failed(bootstrap.StateUnusable)
	signals.are(t, "CONTINUE")
}

func TestATickThatIsKilledOnItsWayOutOfAWarmPoolIsTakenUpAgain(t *testing.T) {
	n := newTrial(t, "actions: {postinstall: [{run: '[ $NODEBOOT_ATTEMPT = 2 ] || kill -9 $NODEBOOT_PID'}]}")
	withReporter(n, "autoscaling: {group: g, hook: h}")
	hook := mockQueryAPIs(n, 0)
	n.Instance.Set("meta-data/autoscaling/target-lifecycle-state", "Warmed:Running")
	n.exits(3, "run")
	n.Instance.Set("meta-data/autoscaling/target-lifecycle-state", "InService")
	n.exits(-1, "update")
	n.exits(0, "update")
	n.reported(bootstrap.Ready)
	hook.are(t, "CONTINUE CONTINUE")
}

func TestARetryThatCannotBeSavedLeavesTheScriptsOfLaterBoots(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{script: s3://boot/a, every: boot}]}")
	n.Put("a", []byte("echo a >>$TRACE"))
	n.exits(0, "run")
	n.configure("actions: {preinstall: [{run: 'true'}]}\n#" + strings.Repeat("too large for the limit ", 4000))
	limited := exec.CommandContext(t.Context(), "sh", "-c", "ulimit -f 64; exec nodeboot run --retry")
	limited.Env = n.env
	said, _ := limited.CombinedOutput()
	contains(t, string(said), "stays as it is", "config.json")

	n.Put("a", []byte("echo fetched again >>$TRACE"))
	n.reboot("second")
	n.exits(0, "run")
	n.ran("a a")
}

func TestAWrongCloudDiscardsNoState(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{run: echo a >>$TRACE}]}")
	n.exits(0, "run")
	for _, command := range []string{"run", "update"} {
		contains(t, n.exits(2, command, "--cloud", "none"), "--cloud aws")
	}
	n.env = append(n.env, "GCE_METADATA_HOST="+n.S3)
	contains(t, n.exits(2, "run", "--cloud", "gce"), "--cloud aws")
	checkCount(t, "requests for GCE's metadata", n.Requests("/computeMetadata/"), 0)
	n.exits(0, "run", "--cloud", "aws")
	n.ran("a")
}

func TestNoUpdateIsAppliedOverASavedConfigThatIsMissing(t *testing.T) {
	n := newReady(t)
	must(t, os.Remove(n.root.Path(layout.SavedConfig)))
	n.publish("env: {V: two}")
	contains(t, n.exits(1, "update"), "the saved config is missing")
	n.idles(1)
	n.ran("")
	n.exits(0, "run", "--retry")
	n.idles(0)
}

func TestAnUpdateThatWouldFailTheNextBootFails(t *testing.T) {
	t.Parallel()
	const everyBoot = "\nactions: {preinstall: [{name: mount, run: 'true', every: boot}]}"
	for name, tc := range map[string]struct{ use, words string }{
		"a variable": {"env: {S: $(secret.s)}" + everyBoot, "(mount) would fail on the next boot: env S"},
		"a check's URL": {
			"ready: {checks: [{http: '@ORIGIN@/ok?t=$(secret.s)'}]}\nupdate: {verify: false}",
			"(http) would fail on the next boot: its URL",
		},
		"the proxy": {
			"network: {proxy: {http: 'http://u:$(secret.s)@127.0.0.1:1', noProxy: [127.0.0.1]}}" + everyBoot,
			"/typo",
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := newTrial(t, "secrets: {s: 'file:/secret'}\n"+tc.use)
			n.Put("ok", []byte("ok"))
			n.write("/secret", "CANARY")
			n.exits(0, "run")
			n.configure("secrets: {s: 'file:/typo'}\n" + tc.use)
			contains(t, n.exits(1, "update"), "SecretUnavailable", tc.words)
			n.reboot("second")
			n.exits(0, "run")
		})
	}
}

func TestAnUpdateMayWriteTheFileOfASecretThatTheNextBootNeeds(t *testing.T) {
	const everyBoot = "actions: {preinstall: [{run: 'echo ${#S} >>$TRACE', every: boot}]}\n"
	n := newTrial(t, everyBoot)
	n.exits(0, "run")
	n.configure(everyBoot + "host: {files: [{path: /secret, content: CANARY}]}\n" +
		"secrets: {s: 'file:/secret'}\nenv: {S: $(secret.s)}")
	n.exits(0, "update")
	n.reboot("second")
	n.exits(0, "run")
	n.ran("0 6")
}

func TestAnUpdateReadsNoSecretForAStepThatRunsNoProgram(t *testing.T) {
	const hosts = "network: {hosts: [{ip: 10.0.0.1, names: head}]}\n"
	n := newTrial(t, hosts)
	n.exits(0, "run")
	n.configure(hosts + "secrets: {s: 'file:/typo'}\nenv: {S: $(secret.s)}")
	n.exits(0, "update")
	n.reboot("second")
	n.exits(0, "run")
}

func TestAStepThatAnUpdateCannotDropKeepsItsVariables(t *testing.T) {
	n := newTrial(t, "env: {OLD: old, V: one}\nactions: {preinstall: [{run: echo $OLD-$V >>$TRACE, every: boot}]}")
	n.exits(0, "run")
	n.configure("env: {V: two}\nactions: {postupdate: [{run: echo $OLD-$V >>$TRACE}]}")
	contains(t, n.exits(0, "update"), "not applied: actions.preinstall", "--retry")
	n.reboot("second")
	n.exits(0, "run")
	n.ran("old-one -two old-two")
}

func TestARetryRemovesTheNetworkSettingsThatTheConfigHasDropped(t *testing.T) {
	n := newTrial(t, "network: {hosts: [{ip: 10.0.0.1, names: head}], proxy: {http: 'http://127.0.0.1:1'}}")
	n.write("/etc/hosts", "127.0.0.1 localhost\n")
	n.exits(0, "run")
	contains(t, n.read("/etc/hosts")+n.read("/etc/nodeboot/proxy.env"), "10.0.0.1 head", "http_proxy")
	n.configure("")
	contains(t, n.exits(0, "update"), "not applied: network.hosts, network.proxy")
	omits(t, n.exits(0, "run", "--retry"), "not applied")
	checkEqual(t, "both files", n.read("/etc/hosts")+n.read("/etc/nodeboot/proxy.env"), "127.0.0.1 localhost\n")

	n.write("/etc/nodeboot/proxy.env", "the user's own")
	n.reboot("second")
	n.exits(0, "run")
	checkEqual(t, "after the next boot", n.read("/etc/nodeboot/proxy.env"), "the user's own")
}

func TestTheScriptOfAKilledUpdateEndsWithThatUpdate(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"update", "clean"} {
		t.Run(command, func(t *testing.T) {
			n := newReady(t)
			n.publish("actions: {postupdate: [{run: echo $$ >$DIR/pid; kill -9 $NODEBOOT_PID; sleep 60}]}")
			n.exits(-1, "update")
			contains(t, n.exits(0, "status"), "Update   interrupted")
			n.publish("update: {enabled: false}")
			if command == "clean" {
				n.exits(0, "clean")
			} else {
				contains(t, n.exits(1, "update"), "UpdateInterrupted")
			}
			checkEqual(t, "whether the script is alive", alive(scriptPID(n)), false)
		})
	}
}

// The first release let a ready node load its config again after a later boot had failed.
func TestAStoredNodeThatHasBeenReadyKeepsItsConfig(t *testing.T) {
	n := newStored(t, "state-1-updated")
	const failedToLoad = `{"sequence":99,"run":{"state":"failed","boot":"first"}}` + "\n"
	n.write(layout.Journal, n.read(layout.Journal)+failedToLoad)
	n.configure("actions: {preinstall: [{run: echo new >>$TRACE}]}")
	n.Put("motd", nil)
	n.reboot("second")
	n.exits(0, "run")
	n.ran("boot-one")
}

func TestWhatAKillLeavesOfAFileIsRemovedWhenItIsWrittenAgain(t *testing.T) {
	n := newTrial(t, fileWith("A"))
	pendingDir := atomicfile.PendingName("/a", world.InstanceID)
	n.write(pendingDir+"/.a123", "CANARY")
	n.exits(0, "run")
	left, _ := filepath.Glob(n.root.Path(".*"))
	checkCount(t, "temporary files", left, 0)
}
