package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/agent"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

func validateCommand(options *agent.Options) *cobra.Command {
	var fetch, layers bool
	var policyPath string
	cmd := &cobra.Command{
		Use:   "validate SRC...",
		Short: "Print every mistake in a config or in user data, with its place",
		Long: `Print every mistake in a config or in user data, with its file, line and column.
SRC is a path, a URL, or - for stdin. The exit code is 1 if there is a finding.
With --policy it also checks signatures, pins and sources, as a node would. Without SRC it then checks the policy.`,
		Args: func(cmd *cobra.Command, sources []string) error {
			if cmd.Flags().Changed("policy") {
				return nil
			}
			return cli.Args(1, math.MaxInt)(cmd, sources)
		},
		RunE: func(cmd *cobra.Command, sources []string) error {
			options, done := withLog(cmd, *options)
			defer done()
			check := func(group []string) error {
				options.Config = group
				if cmd.Flags().Changed("policy") {
					return agent.ValidateUnderPolicy(cmd.Context(), options, policyPath, fetch)
				}
				return agent.Validate(cmd.Context(), options, fetch)
			}
			switch {
			case len(sources) == 0:
				return printVerdict(cmd, policyPath, check(nil))
			case layers:
				return printVerdict(cmd, strings.Join(sources, " + "), check(sources))
			}
			var verdict error
			for _, source := range sources {
				err := printVerdict(cmd, source, check([]string{source}))
				if err != nil && !errors.Is(err, cli.Failed) {
					return err
				}
				verdict = cmp.Or(verdict, err)
			}
			return verdict
		},
	}
	cmd.Flags().BoolVar(&fetch, "fetch", false, "also fetch and check remote includes")
	cmd.Flags().BoolVar(&layers, "layers", false, "merge the sources, as run does with several --config")
	cmd.Flags().StringVar(&policyPath, "policy", "", "check them as a node whose image has the policy in `FILE`")
	return cmd
}

// printVerdict returns cli.Failed if there are findings.
func printVerdict(cmd *cobra.Command, name string, findings error) error {
	switch {
	case errors.Is(findings, agent.ErrUsage):
		return withExitCode(findings)
	case findings != nil:
		fmt.Fprintln(cmd.OutOrStdout(), printable.Text(relative(findings.Error())))
		return cli.Failed
	}
	fmt.Fprintln(cmd.OutOrStdout(), printable.Line(redact.URL(name)+": valid"))
	return nil
}

// relative shortens the file names at the start of findings, as a compiler shows them.
func relative(findings string) string {
	dir, err := os.Getwd()
	if err != nil {
		return findings
	}
	return strings.ReplaceAll("\n"+findings, "\n"+dir+"/", "\n")[1:]
}
