package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/agent"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
)

func teardownCommand(options *agent.Options) *cobra.Command {
	return &cobra.Command{
		Use:   "teardown",
		Short: "Run the preterminate scripts, and report this node as terminated",
		Long: `Run the preterminate scripts, and report this node as terminated.

They run once in a boot. A run or an update that is at work is stopped first.
The machine stays on, and nodeboot run --retry brings the node back.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options, done := withLog(cmd, *options)
			defer done()
			status, err := agent.Teardown(cmd.Context(), options)
			if err != nil && cmd.Context().Err() == nil {
				return withExitCode(err)
			}
			return exitForTeardown(status)
		},
	}
}

func exitForTeardown(status bootstrap.Status) error {
	hasFailed := func(step bootstrap.Step) bool {
		return strings.HasPrefix(step.ID, "preterminate/") && step.State == bootstrap.StepWarned
	}
	switch {
	case status.State != bootstrap.Terminated:
		return cli.Unfinished
	case status.Termination.Error != nil || slices.ContainsFunc(status.Steps, hasFailed):
		return cli.Failed
	}
	return nil
}

func watchCommand(options *agent.Options) *cobra.Command {
	return &cobra.Command{
		Use:   "watch",
		Short: "Tear this node down when its machine is about to end",
		Long: `Tear this node down on a spot notice, a preemption, a scale-in or a power-off.
nodeboot starts this as nodeboot-watch.service where the config needs it.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options, done := withLog(cmd, *options)
			defer done()
			return withExitCode(agent.Watch(cmd.Context(), options))
		},
	}
}
