package main

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

// states returns the name and state of each step.
func states(status bootstrap.Status) string {
	var words []string
	for _, step := range status.Steps {
		words = append(words, step.Name+"="+string(step.State))
	}
	return strings.Join(words, " ")
}

// waitFor is a command that returns once the trace has a word.
func waitFor(word string) string { return "until grep -qsw " + word + " $TRACE; do sleep 0.01; done" }

func TestStepsWhoseWaitIsOverRunSideBySide(t *testing.T) {
	n := newTrial(t, `actions:
  preinstall:
    - {name: drivers, run: '`+waitFor("dataset")+`; echo drivers >>$TRACE'}
    - {name: dataset, run: 'echo dataset >>$TRACE; `+waitFor("check")+`; echo warm >>$TRACE', after: [], before: ready}
    - {name: size, run: echo size >>$TRACE}
  postinstall: [{name: late, run: echo late >>$TRACE}]
ready: {checks: [{name: check, run: echo check >>$TRACE}]}`)
	n.exits(0, "run")
	n.ran("dataset drivers size late check warm")
	ready := n.reported(bootstrap.Ready)
	checkEqual(t, "the states", states(ready), "drivers=done dataset=done size=done late=done check=done")

	contains(t, n.exits(0, "timeline"), "* is the critical path. Shorten ")
	waits := n.status().After["services"]
	if !slices.Equal(waits, []string{"preinstall", "preinstall/1", "preinstall/3"}) {
		t.Errorf("services waits for %q", waits)
	}

	n.write("trace", "dataset ")
	n.exits(0, "run", "--from", "size")
	n.ran("dataset size late check")
	n.exits(0, "run", "--from", "dataset")
	n.ran("dataset size late check dataset warm")
}

func TestAFailureEndsTheOthersOutsideTheCap(t *testing.T) {
	n := newTrial(t, `actions:
  preinstall:
    - {name: bad, run: '`+waitFor("late")+`; test -e $DIR/fixed', before: ready}
  postinstall: [{name: slow, run: 'echo late >>$TRACE; test -e $DIR/fixed || sleep 60'}]`)
	n.exits(1, "run")
	n.failed(bootstrap.ScriptFailed, "(bad)")
	checkEqual(t, "the states", states(n.status()), "bad=failed slow=pending")
	checkEqual(t, "the phase", n.status().Phase, "preinstall")
	n.write("fixed", "")
	n.exits(0, "run", "--retry")
}

func TestARebootWaitsForTheOthersAndStartsNone(t *testing.T) {
	n := newTrial(t, `actions:
  preinstall:
    - {name: driver, run: '`+waitFor("slow")+`; echo driver >>$TRACE', reboot: true}
    - {name: slow, run: 'echo slow >>$TRACE; `+waitFor("driver")+`; sleep 0.5; echo ended >>$TRACE', after: []}
    - {name: next, run: echo next >>$TRACE, after: [slow]}`)
	n.exits(3, "run")
	checkEqual(t, "the states", states(n.reported(bootstrap.Rebooting)), "driver=done slow=done next=pending")
	n.exits(0, "run")
	n.ran("slow driver ended next")
}

func TestAKillResumesAllThatWereRunning(t *testing.T) {
	const hold = "test -e $DIR/resumed || { echo $NODEBOOT_STEP >>$DIR/held; sleep 60; }"
	n := newTrial(t, `actions:
  preinstall:
    - {name: first, run: echo first >>$TRACE}
    - {name: a, run: '`+hold+`', after: [first]}
    - {name: b, run: '`+hold+`', after: [first]}
    - {name: last, run: echo last >>$TRACE}`)
	running := n.start("run")
	n.eventually("both to run", func() bool {
		held, _ := os.ReadFile(n.dir + "/held")
		return len(strings.Fields(string(held))) == 2 && states(n.status()) == "first=done a=running b=running last=pending"
	})
	must(t, running.Process.Kill())
	_ = running.Wait() // it was killed
	n.write("resumed", "")
	n.exits(0, "run")
	n.ran("first last")
}

func TestAWarnedStepLetsTheRunGoOnAndIsRetriedByHand(t *testing.T) {
	n := newTrial(t, `actions:
  preinstall:
    - {name: fails, run: 'echo try >>$TRACE; test -e $DIR/fixed', onFailure: warn, retries: 1, retryDelay: 10ms}
    - {name: missing, script: s3://boot/missing, onFailure: warn}
    - {name: arm, run: "false", when: {instance.type: "g*"}}
    - {name: last, run: echo last >>$TRACE, after: [fails, missing, arm]}`)
	contains(t, n.exits(0, "run", "--dry-run"), "(skipped)", "after fails and missing and arm")
	contains(t, n.exits(0, "run"), "retrying in 10ms", "going on, since it has onFailure: warn")
	const want = "fails=warned missing=warned arm=skipped last=done"
	checkEqual(t, "the states", states(n.reported(bootstrap.Ready)), want)
	contains(t, n.read(layout.EventsFile), `"event-type":"custom-action-warning"`, `"reason":"DownloadNotFound"`)

	n.reboot("second")
	n.exits(0, "run")
	checkEqual(t, "the states on a later boot", states(n.reported(bootstrap.Ready)), want)
	n.write("fixed", "")
	n.exits(0, "run", "--retry")
	checkEqual(t, "the states after a retry", states(n.status()), "fails=done missing=warned arm=skipped last=done")
	n.ran("try try last try")
}

func TestOutputsSurviveARebootAndStayValues(t *testing.T) {
	const hostile = `$(touch $DIR/pwned) '; "a=b`
	n := newTrial(t, `include: [s3://boot/v.yaml]
actions:
  preinstall:
    - {name: size, run: 'cat $DIR/outputs >>$NODEBOOT_OUTPUT', reboot: true}
    - run: printf '%s|' "$1" "$A" "$2" >>$TRACE
      args: [$(steps.size.odd), "$(steps.size.none:-default)"]
      env: {A: <$(steps.size.pods)>}
  postupdate: [{run: echo updated $1 >>$TRACE, args: [$(steps.size.pods)]}]
join: {command: [sh, -c, 'echo $NODEBOOT_NODE_LABELS >>$TRACE'], labels: {pods: $(steps.size.pods)}}`)
	n.publish("env: {V: 1}")
	n.write("outputs", "pods=1\r\n\nodd="+hostile+"\npods=58\n")
	n.exits(3, "run")
	n.exits(0, "run")
	n.publish("env: {V: 2}")
	n.exits(0, "update")
	n.ran(hostile + "|<58>|default|pods=58 updated 58")
}

func TestABadOrMissingOutputIsNamed(t *testing.T) {
	for script, tc := range map[string]struct {
		reason bootstrap.Reason
		words  string
	}{
		"echo a=1; echo CANARY": {bootstrap.ScriptFailed, "left a $NODEBOOT_OUTPUT that is not KEY=VALUE on line 2"},
		"echo pods=$S":          {bootstrap.ScriptFailed, "gives pods the value of a secret"},
		"seq -f a=%g 20000":     {bootstrap.ScriptFailed, "larger than the limit"},
		"echo other=1":          {bootstrap.ConfigInvalid, "size did not write pods=VALUE"},
	} {
		t.Run(script, func(t *testing.T) {
			n := newTrial(t, `secrets: {s: "file:/s"}
actions:
  preinstall:
    - {name: size, script: s3://boot/size, env: {S: $(secret.s)}}
    - {run: "true", args: [$(steps.size.pods)]}`)
			n.write("/s", "CANARY-secret")
			n.Put("size", []byte("{ "+script+"; } >>$NODEBOOT_OUTPUT"))
			n.exits(1, "run")
			n.failed(tc.reason, tc.words)
			omits(t, n.everything(layout.LogDir, layout.Journal), "CANARY")
		})
	}
}

func TestAStepWaitsForCloudInitAndOthersDoNot(t *testing.T) {
	n := newTrial(t, `actions:
  preinstall:
    - {run: 'cat $NODEBOOT_ROOT/run/cloud-init/result.json >>$TRACE', after: [cloud-init]}
    - {run: echo free >>$TRACE, after: []}`)
	n.write("/run/cloud-init/status.json", "{}")
	running := n.start("run")
	n.awaitTrace("free")
	must(t, os.Rename(n.write("result", "ended"), n.root.Path("/run/cloud-init/result.json")))
	n.wait(running, 0)
	n.ran("free ended")
}

func TestAConditionMeansTheSameOnALaterBoot(t *testing.T) {
	n := newTrial(t, `actions:
  preinstall:
    - {name: gpu, run: echo gpu >>$TRACE, every: boot, when: {tag.gpu: "true"}}
    - name: facts
      run: echo $1 $NODEBOOT_MARKET >>$TRACE
      args: ["$(instance.image) $(instance.account) $(tag.pool:-default)"]
      when: {instance.market: spot}`)
	n.Instance.Set("meta-data/instance-life-cycle", "spot")
	n.Instance.Set("meta-data/tags/instance/Name", "a")
	n.exits(0, "run")
	n.Instance.Set("meta-data/tags/instance/gpu", "true")
	n.reboot("second")
	n.exits(0, "run")
	n.exits(0, "update")
	n.ran("ami-0abc 123456789012 default spot")
	n.exits(0, "run", "--retry")
	n.ran("ami-0abc 123456789012 default spot gpu")
}

func TestAnOptionalIncludeForgivesOnlyItsAbsence(t *testing.T) {
	n := newTrial(t, `include:
  - {source: "s3://boot/pools/$(instance.type).yaml", optional: true}
  - {source: "@ORIGIN@/none", optional: true}
  - {source: /no/such.yaml, optional: true}
  - {source: s3://boot/denied, optional: true}`)
	n.Hook("/boot/denied", world.Always("403"))
	n.exits(1, "run")
	n.failed(bootstrap.DownloadDenied, "s3://boot/denied")
	n.Hook("/boot/denied", nil)
	n.exits(0, "run", "--retry")

	n.Put("pools/c5.xlarge.yaml", []byte(header+"host: {files: [{path: /pool, content: there}]}"))
	n.exits(0, "update")
	checkEqual(t, "the file of the include", n.read("/pool"), "there")
}

func TestAnInstanceOfAnotherTypeSaysWhatItLacksAndRunsNothingNew(t *testing.T) {
	n := newTrial(t, `host: {files: [{path: /type, content: $(instance.hostname)}]}
actions:
  preinstall:
    - {name: drivers, run: echo drivers >>$TRACE, when: {instance.hostname: "gpu*"}}
    - {name: smi, run: echo smi >>$TRACE, every: boot}
    - {name: smi, run: "true", every: boot, when: {instance.hostname: "ip-*"}}`)
	n.exits(0, "run")
	n.Instance.Set("meta-data/local-hostname", "gpu-1")
	n.reboot("second")
	contains(t, n.exits(0, "run"), "run --retry")
	n.ran("")
	checkEqual(t, "not applied", notApplied(n), "actions.preinstall host.files")
	for _, hostname := range []string{"ip-10-0-3-7.ec2.internal", "gpu-1"} { // back, and forth again
		n.Instance.Set("meta-data/local-hostname", hostname)
		n.reboot(hostname)
		n.exits(0, "run")
		checkEqual(t, "an update in the Status", n.status().Update != nil, hostname == "gpu-1")
	}
	n.exits(0, "run", "--retry")
	n.ran("drivers smi")
	checkEqual(t, "after a retry", n.read("/type")+notApplied(n), "gpu-1")
}

func TestAWarnedStepKeepsItsCauseAndARetryNamesThoseThatUsedItsOutputs(t *testing.T) {
	n := newTrial(t, `secrets: {s: "file:/s"}
actions:
  preinstall:
    - {name: a, script: "@ORIGIN@/$(secret.s)/a.sh", onFailure: warn}
    - {name: b, run: "true", args: ["$(steps.a.k:-none)"]}`)
	n.write("/s", "CANARY")
	for _, boot := range []string{"first", "second"} {
		n.reboot(boot)
		n.exits(0, "run")
		warned := n.reported(bootstrap.Ready).Steps[0]
		checkEqual(t, "the reason", warned.Reason, bootstrap.DownloadNotFound)
		contains(t, warned.Message, "404")
	}
	contains(t, n.exits(0, "status"), "DownloadNotFound: ", "run --retry")
	omits(t, n.everything(layout.LogDir, layout.StateDir), "CANARY")
	contains(t, n.exits(0, "run", "--retry"), "nodeboot run --from preinstall/2")
}
