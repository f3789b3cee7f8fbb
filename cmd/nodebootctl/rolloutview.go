package main

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/nodeboot/nodeboot/internal/controller/rollout"
	"github.com/nodeboot/nodeboot/internal/shared/console"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// rolloutView redraws a table on a terminal, and elsewhere prints a line for each change.
type rolloutView struct {
	out  io.Writer
	last *rollout.Report
	// drawn counts the lines to erase, and line is the last that was printed in their place.
	drawn int
	line  string
}

func (v *rolloutView) erase() {
	fmt.Fprint(v.out, strings.Repeat("\x1b[A\x1b[2K", v.drawn))
	v.drawn = 0
}

func (v *rolloutView) note(message string) {
	v.erase()
	fmt.Fprintln(v.out, printable.Line(message))
}

func (v *rolloutView) show(report rollout.Report) {
	v.last = &report
	if report.State != rollout.Running {
		return
	}
	if !console.IsTerminal(v.out) {
		if line := progressLine(report); line != v.line {
			v.line = line
			v.note(line)
		}
		return
	}
	width := console.Width(v.out)
	lines := append(waveTable(report, width), printable.Line(waitingLine(report)))
	v.erase()
	for _, line := range lines {
		fmt.Fprintln(v.out, line)
		v.drawn++
		if width > 0 {
			v.drawn += max(printable.Width(line)-1, 0) / width // the rows that it wraps into
		}
	}
}

// close returns the last report, or nil.
func (v *rolloutView) close() *rollout.Report {
	v.erase()
	return v.last
}

func waitingLine(report rollout.Report) string {
	if report.Waiting == "" {
		return ""
	}
	return "Waiting for " + report.Waiting + "."
}

func progressLine(report rollout.Report) string {
	passed, failed := 0, 0
	for _, wave := range report.Progress {
		passed += wave.Nodes[rollout.Passed]
		failed += wave.Nodes[rollout.Failed]
	}
	return fmt.Sprintf("cohorts 0-%d: %d passed, %d failed. %s", report.Exposed-1, passed, failed, waitingLine(report))
}

func waveTable(report rollout.Report, width int) []string {
	rows := [][]string{{"Cohorts", "Wave", "Passed", "Failed", "At work", "Not begun", "Not applied", "Left out"}}
	for _, wave := range report.Progress {
		row := []string{fmt.Sprintf("%d-%d", wave.First, wave.Last), wave.State}
		for _, outcome := range []rollout.Outcome{
			rollout.Passed, rollout.Failed, rollout.AtWork, rollout.NotBegun, rollout.Unproven,
		} {
			row = append(row, strconv.Itoa(wave.Nodes[outcome]))
		}
		leftOut := 0
		for _, outcome := range []rollout.Outcome{rollout.Unchanged, rollout.Lost, rollout.Excused, rollout.NotCounted} {
			leftOut += wave.Nodes[outcome]
		}
		rows = append(rows, append(row, strconv.Itoa(leftOut)))
	}
	return console.Table(rows, width)
}

func printRollout(w io.Writer, report rollout.Report) {
	state := string(report.State)
	if report.Why != "" {
		state += ": " + report.Why
	}
	fmt.Fprintf(w, "Rollout  %s\nStarted  %s\n", cell(state), printable.Time(report.Started.Time))
	if !report.Expires.IsZero() {
		fmt.Fprintf(w, "Expiry   the channel %s\n", console.Expiry(report.Expires))
	}
	nodesOn := func(digest string) string { return printable.Count(report.Digests[digest], "node") }
	fmt.Fprintf(w, "New      %s on %s\n", cell(shortDigest(report.New.SHA256)), nodesOn(report.New.Digest()))
	if report.Old.SHA256 != "" {
		fmt.Fprintf(w, "Old      %s on %s\n", cell(shortDigest(report.Old.SHA256)), nodesOn(report.Old.Digest()))
	}
	if report.Digests[rollout.OtherDigest] > 0 {
		fmt.Fprintf(w, "Other    %s\n", nodesOn(rollout.OtherDigest))
	}
	fmt.Fprintf(w, "\n%s\n", strings.Join(waveTable(report, console.Width(w)), "\n"))
	if line := waitingLine(report); line != "" {
		fmt.Fprintf(w, "\n%s\n", printable.Line(line))
		fmt.Fprintln(w, "It moves only while rollout start runs. If none does, run it again, or rollout undo.")
	}
	printFailures(w, report.Failures)
}
