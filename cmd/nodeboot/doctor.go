package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/agent"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/console"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// examination is what doctor --json prints.
type examination struct {
	OK     bool    `json:"ok"`
	Checks []check `json:"checks"`
}

type check struct {
	Subject string `json:"subject"`
	OK      bool   `json:"ok"`
	Finding string `json:"finding"`
	Remedy  string `json:"remedy,omitempty"`
}

func doctorCommand(options *agent.Options) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check all that this config will need, and change nothing",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options, done := withDebugLog(cmd, *options)
			results, err := agent.Diagnose(cmd.Context(), options)
			done()
			if len(results) == 0 && err != nil {
				return withExitCode(err)
			}
			found := examine(results)
			found.OK = found.OK && err == nil
			if !asJSON {
				printChecks(cmd.OutOrStdout(), found.Checks)
			} else if err := console.WriteJSON(cmd.OutOrStdout(), found); err != nil {
				return err
			}
			if !found.OK && err == nil {
				return cli.Failed
			}
			return withExitCode(err)
		},
	}
	addConfigFlag(cmd, options)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the checks as JSON")
	return cmd
}

func examine(results []agent.Diagnosis) examination {
	var checks []check
	for _, d := range results {
		checks = append(checks, check{d.Subject, d.Remedy == "", strings.TrimPrefix(d.Finding, d.Subject+": "), d.Remedy})
	}
	return examination{OK: !slices.ContainsFunc(checks, func(c check) bool { return !c.OK }), Checks: checks}
}

func printChecks(out io.Writer, checks []check) {
	style := console.StyleFor(out)
	for _, c := range checks {
		line := printable.Line(c.Subject + ": " + c.Finding)
		if c.OK {
			fmt.Fprintln(out, style.Good("✓"), line)
		} else {
			fmt.Fprintf(out, "%s %s\n    %s\n", style.Bad("✗"), line, printable.Line(c.Remedy))
		}
	}
}
