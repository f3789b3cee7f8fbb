package main

import (
	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/agent"
	"github.com/nodeboot/nodeboot/internal/node/pcluster"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
)

func pclusterCommand(options *agent.Options) *cobra.Command {
	return &cobra.Command{
		Use:                "pcluster FLAGS",
		Short:              "Stand in for ParallelCluster's custom_action_executor.py",
		Long:               pcluster.Usage,
		DisableFlagParsing: true, // they follow the rules of Python's argparse
		RunE: func(cmd *cobra.Command, args []string) error {
			root, kind, err := locate(options)
			if err != nil {
				return err
			}
			executor := pcluster.Executor{Root: root, Cloud: kind, Stdout: cmd.OutOrStdout(), Stderr: cmd.ErrOrStderr()}
			if !executor.Run(cmd.Context(), args) {
				return cli.Failed
			}
			return nil
		},
	}
}
