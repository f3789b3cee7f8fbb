package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/agent"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/console"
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
				console.WriteStatus(cmd.OutOrStdout(), viewOf(seen))
			} else if err := printJSON(cmd, seen); err != nil {
				return err
			}
			if seen.EarlierBoot {
				return cli.Unfinished
			}
			return cli.ExitFor(seen.State)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the Status as JSON")
	cmd.Flags().BoolVar(&wait, "wait", false, "first wait until this boot has an outcome")
	return cmd
}

func viewOf(seen agent.Observation) console.View {
	return console.View{Status: seen.Status, Live: seen.Live, EarlierBoot: seen.EarlierBoot}
}

func printJSON(cmd *cobra.Command, seen agent.Observation) error {
	if seen.EarlierBoot || seen.State == bootstrap.Running && !seen.Live {
		fmt.Fprintln(cmd.ErrOrStderr(), viewOf(seen).Explanation())
	}
	return console.WriteJSON(cmd.OutOrStdout(), seen.Status)
}
