package main

import (
	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/agent"
)

func cleanCommand(options *agent.Options) *cobra.Command {
	return &cobra.Command{
		Use:   "clean",
		Short: "Prepare this machine for imaging: remove the state, the logs and the join",
		Long: `Prepare this machine for imaging. This removes the state, the logs, the join's
credentials, and the mounts and network settings of this instance.
What scripts and host.files have written stays, and may hold secrets.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options, done := withDebugLog(cmd, *options)
			defer done()
			return withExitCode(agent.Clean(cmd.Context(), options))
		},
	}
}
