package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/fleet"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/console"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// These keep the text to a glance. The JSON has everything.
const (
	maxRows   = 20
	maxSteps  = 100
	maxCounts = 8
	maxNamed  = 3
)

var nodeStates = []string{
	"unconfigured", "running", "rebooting", "warm", "ready", "failed", "terminating", "terminated",
}

var updateStates = map[string]bootstrap.UpdateState{
	"update-failed": bootstrap.UpdateFailed,
	"rolled-back":   bootstrap.UpdateRolledBack,
}

type statusFlags struct {
	query            fleet.Query
	states           []string
	asJSON, exitCode bool
}

func statusCommand(account *account) *cobra.Command {
	var f statusFlags
	cmd := &cobra.Command{
		Use:     "status s3://PREFIX",
		Short:   "Show a fleet at a glance: states, failures by cause, quiet nodes and the time of each step",
		Example: "  nodebootctl status s3://acme-boot/status --list --state failed --since 1h",
		Args:    cli.Args(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.check(); err != nil {
				return err
			}
			store, err := account.store(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			summary, err := store.Summarize(cmd.Context(), f.query)
			if err != nil {
				return err
			}
			if err := f.print(cmd, store.Prefix, summary); err != nil || !f.exitCode {
				return err
			}
			return exitForFleet(summary)
		},
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.asJSON, "json", false, "print the summary as JSON")
	flags.BoolVar(&f.query.List, "list", false, "print a row for each node")
	flags.StringSliceVar(&f.states, "state", nil, "only the nodes in this `STATE`; may be repeated")
	flags.DurationVar(&f.query.Since, "since", 0, "only the nodes whose Status has changed within this time, such as 1h")
	flags.BoolVar(&f.exitCode, "exit-code", false,
		"exit with 1 if a node or its update has failed or gone quiet, and with 3 if one is at work")
	return cmd
}

func (f *statusFlags) check() error {
	if f.query.Since < 0 {
		return cli.Usagef("--since must be longer than 0")
	}
	for _, state := range f.states {
		switch {
		case slices.Contains(nodeStates, state):
			f.query.States = append(f.query.States, bootstrap.State(state))
		case updateStates[state] != "":
			f.query.Updates = append(f.query.Updates, updateStates[state])
		default:
			known := append(slices.Clone(nodeStates), slices.Sorted(maps.Keys(updateStates))...)
			return cli.Usagef("--state: %q is not one of %s", state, strings.Join(known, ", "))
		}
	}
	return nil
}

func exitForFleet(s fleet.Summary) error {
	switch {
	case s.Objects == 0 || s.Failing > 0 || len(s.Quiet) > 0 || len(s.Warnings) > 0:
		return cli.Failed
	case s.AtWork > 0:
		return cli.Unfinished
	}
	return nil
}

func (f *statusFlags) print(cmd *cobra.Command, prefix string, s fleet.Summary) error {
	out := cmd.OutOrStdout()
	for _, warning := range first(cmd.ErrOrStderr(), s.Warnings, maxRows) {
		note("warning: " + warning)
	}
	if s.Objects == 0 {
		note("nothing is under " + prefix + ": check that it is the prefix of the nodes' s3 reporter")
	}
	switch {
	case f.asJSON:
		return console.WriteJSON(out, s)
	case s.Objects == 0:
	case s.Nodes == 0:
		fmt.Fprintf(out, "No node matches, of %d.\n", s.Objects)
	case f.query.List:
		printList(out, s.List)
	default:
		printSummary(out, s)
	}
	return nil
}

// first cuts rows down to those that are shown, and says so.
func first[T any](w io.Writer, rows []T, limit int) []T {
	if len(rows) > limit {
		fmt.Fprintf(w, "  (the first %d of %d)\n", limit, len(rows))
	}
	return rows[:min(len(rows), limit)]
}

// cell is a node's text, fit for a line.
func cell(text string) string { return printable.Cut(printable.Line(text), 200) }

func shortDigest(digest string) string {
	return fmt.Sprintf("%.12s", strings.TrimPrefix(digest, "sha256:"))
}

// counts lists how many nodes have each value.
func counts[K ~string](counted map[K]int, name func(string) string) string {
	keys := slices.Sorted(maps.Keys(counted))
	if len(keys) > maxCounts {
		slices.SortStableFunc(keys, func(a, b K) int { return counted[b] - counted[a] })
	}
	var words []string
	for _, key := range keys[:min(len(keys), maxCounts)] {
		words = append(words, fmt.Sprint(counted[key], " ", cell(name(string(key)))))
	}
	if len(keys) > maxCounts {
		words = append(words, "and more")
	}
	return strings.Join(words, ", ")
}

func asItIs(text string) string { return text }

func signerCounts(s fleet.Summary) string {
	text := counts(s.Signers, func(signer string) string { return "by " + signer })
	if s.Unverified > 0 {
		text += fmt.Sprintf(", %d by nobody", s.Unverified)
	}
	return text
}

func printSummary(w io.Writer, s fleet.Summary) {
	fmt.Fprintf(w, "%s: %s\n", printable.Count(s.Nodes, "node"), counts(s.States, asItIs))
	if s.Recovering > 0 {
		fmt.Fprintf(w, "Recovery %d of the failed will try again\n", s.Recovering)
	}
	for _, line := range [][2]string{
		{"Updates", counts(s.Updates, asItIs)},
		{"Configs", counts(s.Digests, func(digest string) string { return "on " + shortDigest(digest) })},
		{"Signed", signerCounts(s)},
		{"Agents", counts(s.Versions, func(version string) string { return "on " + version })},
	} {
		if line[1] != "" {
			fmt.Fprintf(w, "%-8s %s\n", line[0], line[1])
		}
	}
	for _, source := range first(w, slices.Sorted(maps.Keys(s.Expiries)), maxCounts) {
		fmt.Fprintf(w, "Expiry   %s %s\n", cell(source), console.Expiry(s.Expiries[source]))
	}
	printFailures(w, s.Failures)
	if len(s.Quiet) > 0 {
		fmt.Fprintln(w, "\nGone quiet")
		var rows [][]string
		for _, q := range first(w, s.Quiet, maxRows) {
			rows = append(rows, []string{cell(q.InstanceID), cell(q.Step), "for " + age(q.Updated)})
		}
		console.WriteTable(w, "  ", rows)
	}
	if len(s.Steps) > 0 {
		fmt.Fprintln(w)
		rows := [][]string{{"Step", "Nodes", "Median", "95th"}}
		for _, step := range first(w, s.Steps, maxSteps) {
			rows = append(rows, []string{
				cell(step.Step), strconv.Itoa(step.Count), printable.Millis(step.MedianMS), printable.Millis(step.P95MS),
			})
		}
		console.WriteTable(w, "", rows)
	}
}

func age(t bootstrap.Time) string {
	return printable.Duration(time.Since(t.Time).Truncate(time.Second))
}

func printFailures(w io.Writer, failures []fleet.Failure) {
	if len(failures) > 0 {
		fmt.Fprintln(w, "\nFailures")
	}
	for _, f := range first(w, failures, maxRows) {
		reason := console.StyleFor(w).Bad(cell(string(f.Reason)))
		fmt.Fprintf(w, "  %d × %s at %s\n", f.Count, reason, cell(f.Step))
		fmt.Fprintf(w, "      %s\n", cell(f.Example.Message))
		if line := fleet.LastLine(f.Example); line != "" {
			fmt.Fprintf(w, "      │ %s\n", cell(line))
		}
		named := strings.Join(f.Nodes[:min(len(f.Nodes), maxNamed)], " ")
		if len(f.Nodes) > maxNamed {
			named += fmt.Sprintf(" and %d more", len(f.Nodes)-maxNamed)
		}
		fmt.Fprintf(w, "      %s\n", cell(named))
	}
}

// printList leaves the ids whole, however narrow the terminal, since they are there to be copied.
func printList(w io.Writer, list []fleet.Row) {
	ids := []string{"Instance"}
	rows := [][]string{{"State", "Update", "Reason", "Pool", "Config", "Age"}}
	idWidth := len(ids[0])
	for _, r := range list {
		row := []string{string(r.State), string(r.Update), string(r.Reason), r.Pool, shortDigest(r.ConfigDigest)}
		if !r.RetryAt.IsZero() {
			row[0] = "retrying"
		}
		for i := range row {
			row[i] = cmp.Or(cell(row[i]), "-")
		}
		ids = append(ids, cell(r.InstanceID))
		rows = append(rows, append(row, age(r.Updated)))
		idWidth = max(idWidth, printable.Width(cell(r.InstanceID)))
	}
	width := console.Width(w)
	if width > 0 {
		width = max(width-idWidth-2, 1)
	}
	for i, line := range console.Table(rows, width) {
		fmt.Fprintf(w, "%-*s  %s\n", idWidth, ids[i], line)
	}
}
