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
)

func logsCommand(options *agent.Options) *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use:               "logs [STEP]",
		Short:             "Print the output of a step, of a phase, or of all steps",
		Args:              cli.Args(0, 1),
		ValidArgsFunction: completeSteps(options),
		RunE: func(cmd *cobra.Command, args []string) error {
			word := strings.Join(args, "")
			if follow {
				return followLogs(cmd, options.Root, word)
			}
			seen, err := agent.Observe(options.Root)
			if err != nil {
				return withExitCode(err)
			}
			logs := seen.Logs(word)
			if len(logs) == 0 && word != "" {
				return noSuchStep(word)
			}
			return printLogs(cmd, logs, len(logs) > 1 || word == "")
		},
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing until the run, update or teardown has ended")
	return cmd
}

func noSuchStep(word string) error {
	return cli.Usagef("there is no step %q; nodeboot status lists them", word)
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
			writeHeading(out, log)
		}
		err = writeOutput(out, output)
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
