package main

import (
	"encoding/json"
	"encoding/xml"
	"strings"
	"testing"

	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

func TestLogsCanBeFollowedUntilTheRunEnds(t *testing.T) {
	n := newTrial(t, `actions: {preinstall: [
  {name: a, run: 'echo one; until test -e $DIR/go; do sleep 0.05; done; echo two'}, {name: b, run: printf three}]}`)
	var followed lockedBuffer
	run := n.start("run")
	n.eventually("the run", func() bool { return strings.Contains(n.output.String(), "one") })
	follow := startInto(n, &followed, "logs", "--follow")
	n.eventually("the first line", func() bool { return strings.Contains(followed.String(), "one") })
	n.write("go", "")
	n.wait(follow, 0)
	n.wait(run, 0)
	checkEqual(t, "the output", followed.String(), "==> preinstall/1 a <==\none\ntwo\n==> preinstall/2 b <==\nthree")
	checkEqual(t, "that of one step afterwards", n.exits(0, "logs", "-f", "a"), "one\ntwo\n")
	contains(t, n.exits(2, "logs", "-f", "c"), "there is no step")
}

func TestDoctorAsJSON(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{script: s3://boot/a.sh}]}")
	var found examination
	must(t, json.Unmarshal([]byte(n.exits(1, "doctor", "--json")), &found))
	var failed []string
	for _, c := range found.Checks {
		if !c.OK && c.Remedy != "" {
			failed = append(failed, c.Subject)
		}
	}
	checkEqual(t, "ok", found.OK, false)
	checkEqual(t, "what has failed", strings.Join(failed, " "), "s3://boot/a.sh")
}

func TestOutputFitsEightyColumns(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{name: "+strings.Repeat("名前", 50)+", run: 'true'}, {run: 'true'}]}")
	n.exits(0, "run")
	n.env = append(n.env, "COLUMNS=80")
	for _, command := range []string{"status", "timeline"} {
		for line := range strings.Lines(n.exits(0, command)) {
			isRow := strings.Contains(line, "preinstall/") && !strings.Contains(line, "critical path")
			if width := printable.Width(strings.TrimSuffix(line, "\n")); isRow && width > 80 {
				t.Errorf("%s has a row of %d columns: %s", command, width, line)
			}
		}
	}
	contains(t, n.exits(2, "diff", "a.yaml"), "an argument is missing; write: nodeboot diff OLD NEW")
}

func TestAStepsNameCannotDriveATerminalOrBreakAPicture(t *testing.T) {
	n := newTrial(t, `actions: {preinstall: [{name: "a\u009b2J\uFFFEb", run: 'true'}]}`)
	n.exits(0, "run")
	contains(t, n.exits(0, "status", "--json"), `a\u009b2J\ufffeb`)
	if err := xml.Unmarshal([]byte(n.exits(0, "timeline", "--svg")), new(struct{})); err != nil {
		t.Errorf("the picture is ill-formed: %v", err)
	}
}
