package main

import (
	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/agent"
)

func cleanCommand(options *agent.Options) *cobra.Command {
	return &cobra.Command{
		Use:   "clean",
		Short: "Prepare this machine for imaging: remove the state, the logs and all that belongs to this instance",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options, done := withDebugLog(cmd, *options)
			defer done()
			return withExitCode(agent.Clean(cmd.Context(), options))
		},
	}
}
