package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"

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
			return printLogs(cmd, logs, len(logs) > 1 || word == "")
		},
	}
}

func printLogs(cmd *cobra.Command, logs []agent.StepLog, withHeadings bool) error {
	out := cmd.OutOrStdout()
	printed := false
	for _, log := range logs {
		output, err := os.ReadFile(log.Path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return err
		}
		printed = true
		if withHeadings {
			fmt.Fprintf(out, "==> %s %s <==\n", log.ID, printable.Line(log.Name))
		}
		if console.IsTerminal(out) {
			output = []byte(printable.Text(string(output)))
		}
		_, err = out.Write(output)
		if errors.Is(err, syscall.EPIPE) {
			return nil // the reader has seen enough
		}
		if err != nil {
			return err
		}
	}
	if !printed {
		fmt.Fprintln(cmd.ErrOrStderr(), "There is no output.")
	}
	return nil
}
