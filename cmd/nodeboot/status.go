package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/agent"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/console"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

func statusCommand(options *agent.Options) *cobra.Command {
	var asJSON, wait bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the steps with their times, and after a failure its cause and what to do",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			seen, err := agent.Observe(options.Root)
			if wait {
				seen, err = agent.Await(cmd.Context(), options.Root)
			}
			if err != nil {
				return withExitCode(err)
			}
			if !asJSON {
				printStatus(cmd.OutOrStdout(), seen)
			} else if err := printJSON(cmd, seen); err != nil {
				return err
			}
			if seen.EarlierBoot {
				return cli.Unfinished
			}
			return exitFor(seen.State)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the Status as JSON")
	cmd.Flags().BoolVar(&wait, "wait", false, "first wait until this boot has an outcome")
	return cmd
}

func printJSON(cmd *cobra.Command, seen agent.Observation) error {
	if seen.EarlierBoot || seen.State == bootstrap.Running && !seen.Live {
		fmt.Fprintln(cmd.ErrOrStderr(), explainState(seen))
	}
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	return encoder.Encode(seen.Status)
}

func stateText(style console.Style, seen agent.Observation) string {
	state := printable.Line(string(seen.State))
	phase := printable.Line(seen.Phase)
	switch {
	case seen.EarlierBoot:
		return style.Notice(state + " on an earlier boot")
	case seen.State == bootstrap.Ready:
		return style.Good(state)
	case seen.State == bootstrap.Failed:
		return style.Bad(state + " in " + phase)
	case seen.State == bootstrap.Running && !seen.Live:
		return style.Notice("interrupted in " + phase)
	case seen.State == bootstrap.Running:
		return state + " " + phase
	}
	return state
}

func timeText(t bootstrap.Time) string { return printable.Time(t.Time) }

func printStatus(w io.Writer, seen agent.Observation) {
	node := seen.NodeName
	if seen.InstanceID != node {
		node += " (" + seen.InstanceID + ")"
	}
	if seen.ClusterName != "" {
		node += " in cluster " + seen.ClusterName
	}
	took := printable.Duration(seen.Updated.Sub(seen.Started.Time))
	fmt.Fprintf(w, "State    %s\n", stateText(console.StyleFor(w), seen))
	fmt.Fprintf(w, "Node     %s\n", printable.Line(node))
	fmt.Fprintf(w, "Started  %s, last change %s later\n", timeText(seen.Started), took)
	if len(seen.Steps) > 0 {
		fmt.Fprintln(w)
		console.WriteSteps(w, seen.Steps, seen.Live && !seen.EarlierBoot)
	}
	printWarnings(w, seen.Steps)
	if seen.Error != nil {
		fmt.Fprintln(w)
		console.WriteFailure(w, *seen.Error)
		fmt.Fprintln(w, "  Then go on with: nodeboot run --retry")
	}
	if seen.Update != nil {
		printUpdate(w, *seen.Update, seen.Live)
	}
	if note := explainState(seen); note != "" {
		fmt.Fprintf(w, "\n%s\n", note)
	}
}

func printWarnings(w io.Writer, steps []bootstrap.Step) {
	var lines string
	for _, step := range steps {
		if step.State == bootstrap.StepWarned {
			lines += "  " + printable.Line(string(step.Reason)+": "+step.Message) + "\n"
		}
	}
	if lines != "" {
		fmt.Fprintf(w, "\nWarnings\n%s  Run those steps again with: nodeboot run --retry\n", lines)
	}
}

func printUpdate(w io.Writer, update bootstrap.Update, live bool) {
	state := printable.Line(string(update.State))
	isUnderWay := update.State == bootstrap.UpdateRunning || update.State == bootstrap.UpdateRollingBack
	if isUnderWay && !live {
		state = "interrupted"
	}
	fmt.Fprintf(w, "\nUpdate   %s, begun %s\n", state, timeText(update.Started))
	if len(update.NotApplied) > 0 {
		keys := printable.Line(strings.Join(update.NotApplied, ", "))
		fmt.Fprintf(w, "         not applied: %s\n", keys)
		fmt.Fprintln(w, "         nodeboot run --retry applies most keys; the others need a new instance")
	}
	if update.Error != nil {
		fmt.Fprintln(w)
		console.WriteFailure(w, *update.Error)
		fmt.Fprintln(w, "  Then go on with: nodeboot update --force")
	}
	if update.RollbackError != nil {
		fmt.Fprintln(w, "\nThe rollback has failed too")
		console.WriteFailure(w, *update.RollbackError)
	}
}

func explainState(seen agent.Observation) string {
	switch {
	case seen.EarlierBoot:
		return "nodeboot has not run since this machine booted. Start it with: nodeboot run"
	case seen.State == bootstrap.Running && !seen.Live:
		return "The run was interrupted, and none is at work. Go on with: nodeboot run"
	case seen.WillRetry():
		return "The timer tries again after " + timeText(seen.RetryAt) + "."
	case seen.State == bootstrap.Rebooting:
		return "A reboot is due. The bootstrap goes on afterwards."
	case seen.State == bootstrap.Warm:
		return "This instance is in a warm pool. It joins when it is put in service."
	case seen.State == bootstrap.Unconfigured:
		return "No document with apiVersion: nodeboot/v1 was found. See what there is with: nodeboot run --dry-run"
	}
	return ""
}
