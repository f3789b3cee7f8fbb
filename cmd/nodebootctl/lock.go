package main

import (
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/controller/lock"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
)

func lockCommand(account *account) *cobra.Command {
	locker := lock.Locker{Note: note}
	cmd := &cobra.Command{
		Use:   "lock CONFIG",
		Short: "Print a config with the sha256 of each source filled in",
		Long: `Print a config with the sha256 of each source filled in, and the commit id of each git ref.
It downloads each source, and checks the digests that are there already. Comments stay.
An include that is signed for its URL is left free to change. CONFIG may be - for stdin.`,
		Example: "  nodebootctl lock node.yaml >node.locked.yaml",
		Args:    cli.Args(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			draft, err := readDraft(args[0])
			if err != nil {
				return err
			}
			locker.Fetcher = fetch.New(fetch.Options{AWS: account.cloud().AWS, RetryTimeout: 15 * time.Second})
			text, err := locker.Lock(cmd.Context(), draft)
			if err != nil {
				return err
			}
			_, err = io.WriteString(cmd.OutOrStdout(), text)
			return err
		},
	}
	cmd.Flags().BoolVar(&locker.Update, "update", false, "replace the sha256 of a source that has changed")
	return cmd
}
