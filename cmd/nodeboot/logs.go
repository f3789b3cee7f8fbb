package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/agent"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/console"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

func logsCommand(options *agent.Options) *cobra.Command {
	return &cobra.Command{
		Use:               "logs [STEP]",
		Short:             "Print the output of a step, of a phase, or of all steps",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeSteps(options),
		RunE: func(cmd *cobra.Command, args []string) error {
			seen, err := agent.Observe(options.Root)
			if err != nil {
				return withExitCode(err)
			}
			word := strings.Join(args, "")
			logs := seen.Logs(word)
			if len(logs) == 0 && word != "" {
				return cli.Usagef("there is no step %q; nodeboot status lists them", word)
			}
			out, printed := cmd.OutOrStdout(), false
			for _, log := range logs {
				output, err := os.ReadFile(log.Path)
				if errors.Is(err, fs.ErrNotExist) {
					continue
				} else if err != nil {
					return err
				}
				if printed = true; len(logs) > 1 || word == "" {
					fmt.Fprintf(out, "==> %s %s <==\n", log.ID, printable.Line(log.Name))
				}
				if console.IsTerminal(out) {
					output = []byte(printable.Text(string(output)))
				}
				if _, err := out.Write(output); err != nil {
					return nil //nolint:nilerr // the reader has seen enough
				}
			}
			if !printed {
				fmt.Fprintln(cmd.ErrOrStderr(), "There is no output.")
			}
			return nil
		},
	}
}
