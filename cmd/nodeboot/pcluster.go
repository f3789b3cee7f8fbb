package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/agent"
	"github.com/nodeboot/nodeboot/internal/cli"
	"github.com/nodeboot/nodeboot/internal/cloud"
	"github.com/nodeboot/nodeboot/internal/layout"
	"github.com/nodeboot/nodeboot/internal/pcluster"
)

func pclusterCommand(options *agent.Options) *cobra.Command {
	return &cobra.Command{
		Use:                "pcluster FLAGS",
		Short:              "Stand in for ParallelCluster's custom_action_executor.py",
		Long:               pcluster.Usage,
		DisableFlagParsing: true, // they follow the rules of Python's argparse
		RunE: func(cmd *cobra.Command, args []string) error {
			root, badRoot := layout.NewRoot(options.Root)
			kind, badCloud := cloud.Detect(options.Cloud, root)
			if err := errors.Join(badRoot, badCloud); err != nil {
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
