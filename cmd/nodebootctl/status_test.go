package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/fleet"
)

func TestStatusOfAFleet(t *testing.T) {
	a := setup(t)
	for i := range 20 {
		a.report(bootstrap.Status{InstanceID: fmt.Sprint("i-", i), State: bootstrap.Ready, Steps: []bootstrap.Step{
			{ID: "preinstall/1", Name: "drivers", State: bootstrap.StepDone, DurationMS: int64(i+1) * 1000},
		}})
	}
	for _, id := range []string{"i-a", "i-b"} {
		a.report(bootstrap.Status{
			InstanceID: id,
			State:      bootstrap.Failed,
			Steps:      []bootstrap.Step{{ID: "postinstall/1", Name: "mount\x1b[2J", State: bootstrap.StepFailed}},
			Error: &bootstrap.Event{
				InstanceID: "i-a",
				Message:    "\x1b]0;x\a\u009bexited",
				Detail:     bootstrap.Detail{Reason: bootstrap.ScriptFailed},
			},
		})
	}
	anHourAgo := bootstrap.Time{Time: time.Now().Add(-time.Hour)}
	a.report(bootstrap.Status{InstanceID: "i-quiet", State: bootstrap.Running, Phase: "join", Updated: anHourAgo})
	a.report(bootstrap.Status{InstanceID: "i-busy", State: bootstrap.Running, Updated: bootstrap.Now()})
	a.Put("status/broken.json", []byte("{"))
	a.Put("status/i-a.tar.gz", nil)
	a.Put("status-other/i-c.json", nil)

	out := a.exits(0, "status s3://boot/status", "warning: s3://boot/status/broken.json")
	out = strings.Join(strings.Fields(out), " ")
	contains(t, out, "24 nodes: 2 failed, 20 ready, 2 running", "2 × ScriptFailed at postinstall/1 mount",
		"Gone quiet i-quiet join for 1h", "preinstall/1 drivers 20 10s 19s")
	var summary fleet.Summary
	text := a.exits(0, "status s3://boot/status/ --json")
	if err := json.Unmarshal([]byte(text), &summary); err != nil {
		t.Fatalf("got %s, want a summary in JSON: %v", text, err)
	}
	if len(summary.Quiet) != 1 || len(summary.Warnings) != 1 {
		t.Errorf("got quiet nodes %v and warnings %q, want one of each", summary.Quiet, summary.Warnings)
	}
	if strings.ContainsAny(out+text, "\x1b\a\u009b") {
		t.Errorf("got %q, want no control characters", out+text)
	}
	a.exits(1, "status s3://nonesuch", "NoSuchBucket")
}

func failedOn(id, stderr string) bootstrap.Status {
	detail := bootstrap.Detail{Reason: bootstrap.ScriptFailed, Error: bootstrap.Cause{ExitCode: 1, Stderr: stderr}}
	return bootstrap.Status{
		InstanceID: id,
		NodeName:   id,
		State:      bootstrap.Failed,
		Updated:    bootstrap.Now(),
		Steps:      []bootstrap.Step{{ID: "preinstall/1", Name: "setup", State: bootstrap.StepFailed}},
		Error:      &bootstrap.Event{Datetime: bootstrap.Now(), Message: "it exited with code 1", Detail: detail},
	}
}

func singleSpaced(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestFailuresOfOneStepAreGroupedByTheirCause(t *testing.T) {
	a := setup(t)
	for i := range 39 {
		a.report(failedOn(fmt.Sprintf("i-%02d", i), fmt.Sprintf("E: the dpkg lock is held by process %d\n", 900+7*i)))
	}
	a.report(failedOn("i-gpu", "no GPU was found\n"))
	out := singleSpaced(a.exits(0, "status s3://boot/status"))
	contains(t, out, "39 × ScriptFailed at preinstall/1 setup it exited with code 1 │ E: the dpkg lock is held",
		"i-00 i-01 i-02 and 36 more", "1 × ScriptFailed at preinstall/1 setup it exited with code 1 │ no GPU was found i-gpu")
	var summary fleet.Summary
	if err := json.Unmarshal([]byte(a.exits(1, "status s3://boot/status --json --exit-code")), &summary); err != nil {
		t.Fatal(err)
	}
	if len(summary.Failures) != 2 || len(summary.Failures[0].Nodes) != 39 {
		t.Errorf("got the groups %+v, want two, the first with 39 nodes", summary.Failures)
	}
}

func TestAFleetCanBeListedAndFiltered(t *testing.T) {
	a := setup(t)
	old := failedOn("i-old", "")
	old.Updated.Time = time.Now().Add(-2 * time.Hour)
	a.report(old)
	a.report(bootstrap.Status{
		InstanceID:   "i-new",
		State:        bootstrap.Ready,
		Pool:         "gpu",
		ConfigDigest: "sha256:0123456789abcdef",
		AgentVersion: "1.2.3",
		Updated:      bootstrap.Now(),
		Update:       &bootstrap.Update{State: bootstrap.UpdateDone},
	})
	contains(t, singleSpaced(a.exits(0, "status s3://boot/status --since 1h --exit-code")),
		"1 node: 1 ready Updates 1 done Configs 1 on 0123456789ab Agents 1 on 1.2.3")
	contains(t, singleSpaced(a.exits(0, "status s3://boot/status --list")),
		"Age i-new ready done - gpu 0123456789ab", "i-old failed - ScriptFailed - - 2h")
	contains(t, a.exits(0, "status s3://boot/status --state failed --since 1h"), "No node matches, of 2")
	old.State, old.Error = bootstrap.Ready, nil
	old.Update = &bootstrap.Update{State: bootstrap.UpdateRolledBack}
	a.report(old)
	contains(t, a.exits(0, "status s3://boot/status --state rolled-back"), "1 node: 1 ready", "1 rolled-back")
	a.exits(2, "status s3://boot/status --state broken", "is not one of")
	a.report(bootstrap.Status{InstanceID: "i-busy", State: bootstrap.Running, Updated: bootstrap.Now()})
	a.exits(3, "status s3://boot/status --state running,ready --exit-code")
}

func TestAMistypedPrefixIsNoEmptyFleet(t *testing.T) {
	a := setup(t)
	a.report(failedOn("i-0", ""))
	a.exits(0, "status s3://boot/statsu", "nothing is under s3://boot/statsu")
	a.exits(1, "status s3://boot/statsu --exit-code")
	a.exits(2, "status", "an argument is missing; write: nodebootctl status s3://PREFIX")
}

func TestAnOversizedStatusIsAWarning(t *testing.T) {
	a := setup(t)
	a.Put("status/large.json", []byte(`{"state": "ready", "phase": "`+strings.Repeat("x", 4<<20)+`"}`))
	a.Put("status/long.json", []byte(`{"state": "ready", "steps": [`+strings.Repeat("{},", 100_000)+`{}]}`))
	a.report(failedOn("i-0", ""))
	out := a.exits(0, "status s3://boot/status", "large.json: it is not a Status", "long.json: it is not a Status")
	contains(t, out, "1 node: 1 failed")
}

func TestOneNodeAndItsArchive(t *testing.T) {
	a := setup(t)
	a.report(failedOn("i-0", "no GPU was found\n"))
	shown := a.exits(1, "show i-0 --status s3://boot/status")
	contains(t, shown, "State    failed", "✗ preinstall/1", "│ no GPU was found")
	a.exits(1, "show i-1 --status s3://boot/status", "there is no s3://boot/status/i-1.json")
	a.exits(1, "bundle i-0 --status s3://boot/status", "a node uploads one only when")
	a.exits(2, "bundle ../i-0 --status s3://boot/status", "is not an instance id")

	a.Put("status/i-0.tar.gz", []byte("archive"))
	contains(t, a.exits(0, "bundle i-0 --status s3://boot/status"), "i-0.tar.gz")
	if got, err := os.ReadFile(filepath.Join(a.dir, "i-0.tar.gz")); string(got) != "archive" {
		t.Errorf("got %q (error %v), want the archive", got, err)
	}
}
