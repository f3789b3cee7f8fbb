package main

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/agent"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

func validateCommand(options *agent.Options) *cobra.Command {
	var fetch, layers bool
	cmd := &cobra.Command{
		Use:   "validate SRC...",
		Short: "Print every mistake in a config or in user data, with its place",
		Long: `Print every mistake in a config or in user data, with its file, line and column.
SRC is a path, a URL, or - for stdin. The exit code is 1 if there is a finding.`,
		Args: cli.Args(1, math.MaxInt),
		RunE: func(cmd *cobra.Command, sources []string) error {
			options, done := withLog(cmd, *options)
			defer done()
			size := 1
			if layers {
				size = len(sources)
			}
			var verdict error
			for group := range slices.Chunk(sources, size) {
				options.Config = group
				err := agent.Validate(cmd.Context(), options, fetch)
				switch {
				case errors.Is(err, agent.ErrUsage):
					return withExitCode(err)
				case err != nil:
					fmt.Fprintln(cmd.OutOrStdout(), printable.Text(relative(err.Error())))
					verdict = cli.Failed
				default:
					fmt.Fprintln(cmd.OutOrStdout(), printable.Line(redact.URL(strings.Join(options.Config, " + "))+": valid"))
				}
			}
			return verdict
		},
	}
	cmd.Flags().BoolVar(&fetch, "fetch", false, "also fetch and check remote includes")
	cmd.Flags().BoolVar(&layers, "layers", false, "merge the sources, as run does with several --config")
	return cmd
}

// relative shortens the file names at the start of findings, as a compiler shows them.
func relative(findings string) string {
	dir, err := os.Getwd()
	if err != nil {
		return findings
	}
	return strings.ReplaceAll("\n"+findings, "\n"+dir+"/", "\n")[1:]
}
