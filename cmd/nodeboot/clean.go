package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/agent"
	"github.com/nodeboot/nodeboot/internal/shared/blocking"
	"github.com/nodeboot/nodeboot/internal/shared/console"
)

func cleanCommand(options *agent.Options) *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "clean",
		Short: "Prepare this machine for imaging: remove the state, the logs and the join",
		Long: `Prepare this machine for imaging. This removes the state, the logs, the join's
credentials, and the mounts and network settings of this instance, and lists them.
On a terminal, it asks before it takes a node out of its cluster.
What scripts and host.files have written stays, and may hold secrets.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options, done := withDebugLog(cmd, *options)
			defer done()
			removal, err := agent.WouldClean(cmd.Context(), options)
			if err != nil {
				return withExitCode(err)
			}
			asks := removal.Unjoins && !yes && console.IsTerminal(os.Stdin)
			if asks && !confirm(cmd.Context(), removal) {
				return errors.New("nothing was removed")
			}
			if err := agent.Clean(cmd.Context(), options); err != nil {
				return withExitCode(err)
			}
			for _, item := range removal.Items {
				fmt.Fprintln(os.Stderr, "removed", item)
			}
			return nil
		},
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

func confirm(ctx context.Context, removal agent.Removal) bool {
	fmt.Fprintf(os.Stderr, "This removes:\n  %s\nGo on? [y/N] ", strings.Join(removal.Items, "\n  "))
	answer, _ := blocking.Call(ctx, 0, func() (string, error) { return bufio.NewReader(os.Stdin).ReadString('\n') })
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes"
}
