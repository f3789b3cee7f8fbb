package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/agent"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/console"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

func doctorCommand(options *agent.Options) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check all that this config will need, and change nothing",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options, done := withDebugLog(cmd, *options)
			results, err := agent.Diagnose(cmd.Context(), options)
			done()
			out := cmd.OutOrStdout()
			style := console.StyleFor(out)
			for _, d := range results {
				line := printable.Line(d.Subject + ": " + strings.TrimPrefix(d.Finding, d.Subject+": "))
				if d.Remedy == "" {
					fmt.Fprintln(out, style.Good("✓"), line)
					continue
				}
				fmt.Fprintf(out, "%s %s\n    %s\n", style.Bad("✗"), line, printable.Line(d.Remedy))
				err = cli.Failed
			}
			return withExitCode(err)
		},
	}
	addConfigFlag(cmd, options)
	return cmd
}
