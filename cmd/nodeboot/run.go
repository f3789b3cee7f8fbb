package main

import (
	"errors"
	"fmt"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/agent"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
	"github.com/nodeboot/nodeboot/systemd"
)

func runCommand(options *agent.Options) *cobra.Command {
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Bootstrap this machine, or go on where it stopped",
		Long: `Bootstrap this machine, or go on where it stopped.

A finished step does not run again. A failure stands for this boot, until
--retry, --from or other --config sources start afresh.`,
		Example: "  nodeboot run --root /tmp/trial --config node.yaml\n  nodeboot run --from postinstall/2",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options, done := logging(*options)
			defer done()
			if dryRun {
				return printPlan(cmd, options)
			}
			go systemd.Watchdog(cmd.Context())
			status, err := agent.Run(cmd.Context(), options)
			if err != nil && cmd.Context().Err() != nil {
				return cli.Unfinished
			} else if err != nil {
				return withExitCode(err)
			}
			return exitFor(status.State)
		},
	}
	addConfigFlag(cmd, options)
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "print the steps and change nothing")
	cmd.Flags().BoolVar(&options.Retry, "retry", false, "read the config afresh and go on at the first unfinished step")
	cmd.Flags().StringVar(&options.From, "from", "", "as --retry, and run `STEP` (an id, a name or a phase) and those after it again")
	_ = cmd.RegisterFlagCompletionFunc("from", completeSteps(options))
	return cmd
}

func printPlan(cmd *cobra.Command, options agent.Options) error {
	steps, err := agent.Plan(cmd.Context(), options)
	if errors.Is(err, agent.ErrUnconfigured) {
		fmt.Fprintln(cmd.OutOrStdout(), "unconfigured:", printable.Text(err.Error()))
		return nil
	} else if err != nil {
		return withExitCode(err)
	}
	if len(steps) == 0 {
		fmt.Fprintln(cmd.OutOrStdout(), "The config has no steps.")
	}
	table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	for _, step := range steps {
		if step.Done {
			step.Summary = "(done) " + step.Summary
		}
		fmt.Fprintf(table, "%s\t%s\t%s\n", step.ID, printable.Line(step.Name), printable.Line(step.Summary))
	}
	return table.Flush()
}

func completeSteps(options *agent.Options) cobra.CompletionFunc {
	return func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		seen, _ := agent.Observe(options.Root)
		var ids []string
		for _, step := range seen.Steps {
			ids = append(ids, cobra.CompletionWithDesc(step.ID, printable.Line(step.Name)))
		}
		return ids, cobra.ShellCompDirectiveNoFileComp
	}
}
