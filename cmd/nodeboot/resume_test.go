package main

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

// threeSteps waits in its second step until the file "go" exists.
const threeSteps = `actions:
  preinstall:
    - run: echo 1 >>$TRACE
    - run: echo $$ >$DIR/pid; echo 2 >>$TRACE; until [ -e $DIR/go ]; do sleep 0.02; done
  postinstall:
    - run: echo 3 >>$TRACE
`

func scriptPID(n *trial) int {
	text, _ := os.ReadFile(n.dir + "/pid")
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	must(n.t, err)
	return pid
}

func alive(pid int) bool {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func TestAKilledRunResumesAndANewInstanceStartsOver(t *testing.T) {
	n := newTrial(t, threeSteps)
	first := n.start("run")
	n.awaitTrace("1 2")
	orphan := scriptPID(n)
	must(t, first.Process.Kill())
	n.wait(first, -1)
	contains(t, n.exits(3, "status"), "interrupted")
	before := n.status().Sequence

	second := n.start("run")
	n.awaitTrace("1 2 2")
	if alive(orphan) {
		t.Error("the second attempt overlaps the first")
	}
	n.write("go", "")
	n.wait(second, 0)
	n.ran("1 2 2 3")
	status := n.reported(bootstrap.Ready)
	if status.Sequence <= before {
		t.Errorf("the sequence is %d, want more than %d", status.Sequence, before)
	}
	checkEqual(t, "attempts of the second step", status.Steps[1].Attempts, 2)

	n.Instance.SetID("i-0fedcba9876543210")
	n.exits(0, "run")
	n.ran("1 2 2 3 1 2 3")
	n.reported(bootstrap.Ready)
	omits(t, n.read(layout.EventsFile), world.InstanceID)
}

func TestSIGTERMIsNoFailureButCountsTowardsTheCap(t *testing.T) {
	n := newTrial(t, threeSteps)
	for _, trace := range []string{"1 2", "1 2 2", "1 2 2 2"} {
		run := n.start("run")
		n.awaitTrace(trace)
		must(t, run.Process.Signal(syscall.SIGTERM))
		n.wait(run, 3)
		if alive(scriptPID(n)) {
			t.Fatal("the script is still running, want it stopped")
		}
		if file := n.read(layout.ErrorFile); file != "" {
			t.Fatalf("the error file is %s, want none", file)
		}
	}
	n.write("go", "")
	n.exits(1, "run")
	n.failed(bootstrap.TooManyRestarts, "3 times")
	n.exits(0, "run", "--retry")
	n.ran("1 2 2 2 2 3")
}

func TestTheTimeoutIsSummedOverRestarts(t *testing.T) {
	n := newTrial(t, `timeout: 6s
actions:
  preinstall:
    - {run: sleep 3.5, reboot: true}
    - {name: second, run: sleep 3.5}`)
	n.exits(3, "run")
	n.exits(1, "run")
	n.failed(bootstrap.DeadlineExceeded, "(second)")
}

func TestAFailureIsFinalUntilTheNextBoot(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{run: echo a >>$TRACE}, {script: 's3://boot/b'}]}")
	n.Put("b", []byte("echo bad >>$TRACE; exit 1"))
	n.exits(1, "run")
	n.Put("b", []byte("echo good >>$TRACE"))
	contains(t, n.exits(1, "run"), "exited with code 1", "--retry")
	n.ran("a bad")

	n.reboot("second")
	contains(t, n.exits(3, "status"), "earlier boot")
	n.exits(0, "run")
	n.ran("a bad good")
}

func TestReboots(t *testing.T) {
	n := newTrial(t, `actions:
  preinstall:
    - {run: echo mount >>$TRACE, every: boot}
    - {run: echo driver >>$TRACE, reboot: true}
    - run: echo again >>$TRACE; [ $NODEBOOT_ATTEMPT = 2 ] || exit 194`)
	n.exits(3, "run")
	n.reported(bootstrap.Rebooting)
	n.exits(3, "status", "--wait")
	n.exits(3, "run")
	n.exits(0, "run")
	n.ran("mount driver mount again mount again")
}

func TestLaterBootsNeedNoServer(t *testing.T) {
	n := newTrial(t, "include: [s3://boot/base.yaml]\nenv: {T: $(tag.t)}")
	n.Instance.Set("meta-data/tags/instance/t", "first")
	n.Put("base.yaml", []byte(header+`actions:
  preinstall:
    - {script: a, args: [once]}
    - {script: a, args: [always], every: boot}`))
	n.Put("a", []byte("echo $1-$T >>$TRACE"))
	n.exits(0, "run")
	n.Instance.Set("meta-data/tags/instance/t", "changed")
	for _, path := range []string{"/boot/a", "/boot/base.yaml", "/latest/user-data"} {
		n.Hook(path, world.Always("403"))
	}
	n.reboot("second")
	n.exits(0, "run")
	n.exits(0, "run")
	n.ran("once-first always-first always-first")
	checkEqual(t, "boot id", n.reported(bootstrap.Ready).BootID, "second")
}

func TestAStepIsKnownByItsDefinition(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{script: '@ORIGIN@/a?sig=1'}, {run: echo b >>$TRACE}]}")
	n.Put("a", []byte("echo a >>$TRACE"))
	n.exits(0, "run")
	n.configure(`actions:
  preinstall:
    - run: echo new >>$TRACE
    - {run: echo b >>$TRACE, timeout: 1m, retries: 1}
    - script: "@ORIGIN@/a?sig=2"
    - run: echo b >>$TRACE`)
	n.exits(0, "run", "--retry")
	n.ran("a b new b")
	n.exits(2, "run", "--from", "nonesuch")
	n.exits(0, "run", "--from", "preinstall/3")
	n.ran("a b new b a b")
}

func TestOneRunAtATime(t *testing.T) {
	n := newTrial(t, threeSteps)
	first := n.start("run")
	n.awaitTrace("1 2")
	second := n.start("run")
	waiter := n.start("status", "--wait")
	n.eventually("the second run", func() bool { return strings.Contains(n.output.String(), "waiting for the run") })
	contains(t, n.exits(3, "status"), "running")
	n.write("go", "")
	n.wait(first, 0)
	n.wait(second, 0)
	n.wait(waiter, 0)
	n.ran("1 2 3")
}

func TestAStepCannotWaitForItsOwnRun(t *testing.T) {
	n := newTrial(t, `actions:
  preinstall:
    - run: |
        nodeboot run; echo $? >>$TRACE
        env -u NODEBOOT_PID nodeboot status --wait; echo $? >>$TRACE
        nodeboot status; echo $? >>$TRACE`)
	n.exits(0, "run")
	n.ran("2 2 3")
}

func TestADaemonOutlivesTheRunAndMayKeepWriting(t *testing.T) {
	n := newTrial(t, `actions:
  preinstall:
    - run: |
        echo one; echo two >/dev/stdout
        (until [ -e $DIR/go ]; do sleep 0.02; done; seq 100000 && seq 100000 >&2 && echo survived >>$TRACE) &`)
	n.exits(0, "run")
	n.write("go", "")
	n.awaitTrace("survived")
	checkEqual(t, "the step's log", n.exits(0, "logs", "preinstall/1"), "one\ntwo\n")
}

func TestDamagedState(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		damage func(string) string
		// words are in the failure. Without any, the damage is tolerated.
		words string
	}{
		"torn last line": {
			damage: func(s string) string { return s + `{"sequence":99,"ru` },
		},
		"garbled line": {
			damage: func(s string) string { return strings.Replace(s, `"steps":[`, "\x00", 1) },
			words:  "damaged on line",
		},
		"newer format": {
			damage: func(s string) string { return strings.Replace(s, `"format":2`, `"format":99`, 1) },
			words:  "format 99",
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := newTrial(t, "actions: {preinstall: [{run: echo a >>$TRACE}]}")
			n.exits(0, "run")
			damaged := tc.damage(n.read(layout.Journal))
			n.write(layout.Journal, damaged)
			if tc.words == "" {
				n.exits(0, "run", "--retry")
				n.exits(0, "run", "--retry")
			} else {
				n.exits(1, "run")
				checkEqual(t, "the journal", n.read(layout.Journal), damaged)
				n.failed(bootstrap.StateUnusable, tc.words)
			}
			n.ran("a")
		})
	}
}

func TestASecretStaysHiddenAfterAReboot(t *testing.T) {
	n := newTrial(t, `secrets: {s: "file:/s"}
actions: {preinstall: [{run: echo $S >kept, env: {S: $(secret.s)}, reboot: true}, {run: cat kept >&2; exit 1}]}`)
	n.write("/s", "CANARY")
	n.exits(3, "run")
	n.exits(1, "run")
	n.failed(bootstrap.ScriptFailed, "REDACTED")
}

func TestARetryKeepsLogsWithTheirStepsAndRenewsScriptsOfEveryBoot(t *testing.T) {
	const steps = "{name: a, script: s3://boot/a, every: boot}, {name: b, run: 'echo b; test -e $DIR/go'}]}"
	n := newTrial(t, "actions: {preinstall: ["+steps)
	n.Put("a", []byte("echo v1 | tee -a $TRACE"))
	n.exits(1, "run")
	n.Put("a", []byte("echo v2 >>$TRACE"))
	n.configure("actions: {preinstall: [{name: fix, run: touch $DIR/go}, " + steps)
	n.exits(0, "run", "--retry")
	const wantLogs = `==> preinstall/2 a <==
v1
==> preinstall/3 b <==
b
--- attempt 2 ---
b
`
	checkEqual(t, "logs", n.exits(0, "logs"), wantLogs)
	n.reboot("second")
	n.exits(0, "run")
	n.ran("v1 v2")
	n.configure("actions: {preinstall: [{run: new}]}")
	plans := n.exits(0, "run", "--dry-run") + n.exits(0, "run", "--dry-run", "--retry")
	for text, want := range map[string]int{"(done)": 3, "run: new": 1} {
		if got := strings.Count(plans, text); got != want {
			t.Errorf("got %q %d times, want %d, in:\n%s", text, got, want, plans)
		}
	}
}

func TestTheSameRelativeSourceElsewhereIsAnotherStep(t *testing.T) {
	n := newTrial(t, "")
	for _, dir := range []string{"a", "b"} {
		n.write(dir+"/setup.sh", "echo "+dir+" >>$TRACE")
		config := n.write(dir+"/node.yaml", header+"actions: {preinstall: [{script: setup.sh}]}")
		n.exits(0, "run", "--config", config)
	}
	n.ran("a b")
}

func TestFailuresReachReportersThatAreHardToFind(t *testing.T) {
	n := newTrial(t, "")
	n.Put("report.yaml", []byte(n.fill(header+webhook)))
	n.Instance.Set("user-data", header+"include: [s3://boot/none, s3://boot/report.yaml]\nactions: [")
	n.exits(1, "run")
	n.failed(bootstrap.DownloadNotFound)

	n.write("/sys/class/dmi/id/board_asset_tag", world.InstanceID)
	n.Hook("/latest/api/token", world.Always("403"))
	n.reboot("second")
	n.exits(1, "run")
	n.failed(bootstrap.MetadataUnavailable)
}
