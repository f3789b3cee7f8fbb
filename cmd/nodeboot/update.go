package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/agent"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
)

func updateCommand(options *agent.Options) *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "update",
		Short: "Apply a changed config to a ready node, and send the queued reports",
		Long: `Apply a changed config to a ready node, and send the queued reports.
nodeboot-update.timer calls this. When there is nothing to do it prints nothing.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options, done := withLog(cmd, *options)
			defer done()
			err := agent.Update(cmd.Context(), options, force)
			switch {
			case errors.Is(err, agent.ErrUpdateFailed):
				return cli.Failed
			case errors.Is(err, agent.ErrUnfinished):
				return cli.Unfinished
			default:
				return withExitCode(err)
			}
		},
	}
	addConfigFlag(cmd, options)
	cmd.Flags().BoolVar(&force, "force", false,
		"apply the config now and rewrite its files, even if it is unchanged or updates are disabled")
	return cmd
}
