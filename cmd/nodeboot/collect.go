package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/agent"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
)

func collectCommand(options *agent.Options) *cobra.Command {
	var output string
	cmd := &cobra.Command{
		Use:   "collect",
		Short: "Pack the status, events, logs, config and journals into one redacted archive",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options, done := withDebugLog(cmd, *options)
			defer done()
			switch output {
			case "-", "/dev/stdout":
				return withExitCode(agent.Collect(cmd.Context(), options, cmd.OutOrStdout()))
			case "":
				output = time.Now().UTC().Format("nodeboot-20060102-150405.tar.gz")
			}
			file, err := atomicfile.Create(output, 0o600)
			if err != nil {
				return err
			}
			defer file.Discard()
			if err := agent.Collect(cmd.Context(), options, file); err != nil {
				return withExitCode(err)
			}
			if err := file.Commit(); err != nil {
				return err
			}
			fmt.Fprintln(cmd.OutOrStdout(), output)
			return nil
		},
	}
	cmd.Flags().StringVarP(&output, "output", "o", "",
		"write to `FILE`, or with - to stdout (default: nodeboot-DATE-TIME.tar.gz)")
	return cmd
}
