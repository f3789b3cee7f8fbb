package main

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/internal/controller/fleet"
	"github.com/nodeboot/nodeboot/internal/shared/console"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// maxRows keeps the text to a glance. The JSON has everything.
const maxRows = 20

func statusCommand(account *account) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status s3://PREFIX",
		Short: "Show a fleet at a glance: states, failures, quiet nodes and the time of each step",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := checkPrefix(args[0]); err != nil {
				return err
			}
			client, err := account.s3(cmd.Context())
			if err != nil {
				return err
			}
			summary, err := fleet.Store{Client: client, Prefix: args[0]}.Summarize(cmd.Context())
			if err != nil {
				return fmt.Errorf("list %s: %w", args[0], err)
			}
			for _, warning := range first(cmd.ErrOrStderr(), summary.Warnings) {
				note("warning: " + warning)
			}
			if !asJSON {
				printSummary(cmd.OutOrStdout(), summary)
				return nil
			}
			text, err := json.MarshalIndent(summary, "", "  ")
			fmt.Fprintln(cmd.OutOrStdout(), printable.Text(string(text)))
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the summary as JSON")
	return cmd
}

// first cuts rows down to those that are shown, and says so.
func first[T any](w io.Writer, rows []T) []T {
	if len(rows) > maxRows {
		fmt.Fprintf(w, "  (the first %d of %d)\n", maxRows, len(rows))
	}
	return rows[:min(len(rows), maxRows)]
}

// cell is a node's text, fit for a table.
func cell(text string) string { return fmt.Sprintf("%.200s", printable.Line(text)) }

func printSummary(w io.Writer, s fleet.Summary) {
	var states []string
	for _, state := range slices.Sorted(maps.Keys(s.States)) {
		states = append(states, fmt.Sprint(s.States[state], " ", cell(string(state))))
	}
	fmt.Fprintln(w, strings.TrimSuffix(fmt.Sprintf("%d nodes: %s", s.Nodes, strings.Join(states, ", ")), ": "))
	if len(s.Failures) > 0 {
		fmt.Fprintln(w, "\nFailures")
	}
	for _, f := range first(w, s.Failures) {
		reason := console.StyleFor(w).Bad(cell(string(f.Reason)))
		fmt.Fprintf(w, "  %d × %s at %s\n", f.Count, reason, cell(f.Step))
		fmt.Fprintf(w, "      such as %s: %s\n", cell(f.Example.InstanceID), cell(f.Example.Message))
		if stderr := strings.TrimSpace(f.Example.Detail.Error.Output()); stderr != "" {
			fmt.Fprintf(w, "      │ %s\n", cell(stderr[strings.LastIndex(stderr, "\n")+1:]))
		}
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if len(s.Quiet) > 0 {
		fmt.Fprintln(w, "\nGone quiet")
	}
	for _, q := range first(w, s.Quiet) {
		quietFor := printable.Duration(time.Since(q.Updated.Time))
		fmt.Fprintf(table, "  %s\t%s\tfor %s\n", cell(q.InstanceID), cell(q.Step), quietFor)
	}
	if len(s.Steps) > 0 {
		fmt.Fprintln(table, "\nStep\tNodes\tMedian\t95th")
	}
	for _, step := range s.Steps {
		fmt.Fprintf(table, "  %s\t%d\t%s\t%s\n",
			cell(step.Step), step.Count, printable.Millis(step.MedianMS), printable.Millis(step.P95MS))
	}
	_ = table.Flush()
}
