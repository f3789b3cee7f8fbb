package main

import (
	"context"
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
--retry, --from or other --config sources start over. On a node that has been
ready, a config that does not load is an error and changes nothing.`,
		Example: "  nodeboot run --root /tmp/trial --config node.yaml\n  nodeboot run --from postinstall/2",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if dryRun {
				return printPlan(cmd, *options)
			}
			options, done := withLog(cmd, *options)
			defer done()
			return run(cmd.Context(), options)
		},
	}
	addConfigFlag(cmd, options)
	flags := cmd.Flags()
	flags.BoolVar(&dryRun, "dry-run", false, "print the steps that would run, and change nothing")
	flags.BoolVar(&options.Retry, "retry", false, "read the config again and go on at the first unfinished step")
	flags.StringVar(&options.From, "from", "",
		"as --retry, and run `STEP` (an id, a name or a phase) and all that wait for it again")
	_ = cmd.RegisterFlagCompletionFunc("from", completeSteps(options))
	return cmd
}

func run(ctx context.Context, options agent.Options) error {
	// A run that hangs past its own timeout must be ended by systemd.
	feeding, stopFeeding := context.WithCancel(ctx)
	defer stopFeeding()
	options.OnTimeout = stopFeeding
	go systemd.Watchdog(feeding)

	status, err := agent.Run(ctx, options)
	switch {
	case err == nil:
		return cli.ExitFor(status.State)
	case ctx.Err() != nil:
		return cli.Unfinished
	}
	return withExitCode(err)
}

func printPlan(cmd *cobra.Command, options agent.Options) error {
	out := cmd.OutOrStdout()
	options, done := withLog(cmd, options)
	preview, err := agent.DryRun(cmd.Context(), options)
	done() // so that no line of the log lands in the table
	switch {
	case errors.Is(err, agent.ErrUnconfigured):
		fmt.Fprintln(out, "unconfigured:", printable.Text(err.Error()))
		return nil
	case err != nil:
		return withExitCode(err)
	case preview.Note != "":
		fmt.Fprintln(cmd.ErrOrStderr(), preview.Note)
	case len(preview.Steps) == 0:
		fmt.Fprintln(out, "The config has no steps.")
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, step := range preview.Steps {
		if step.Done {
			step.Summary = "(done) " + step.Summary
		}
		if step.Skipped {
			step.Summary = "(skipped) its when does not match"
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
