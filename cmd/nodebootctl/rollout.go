package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/controller/rollout"
	"github.com/nodeboot/nodeboot/internal/shared/bucket"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/console"
)

func rolloutCommand(account *account) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollout",
		Short: "Give a fleet a new config in waves, and take it back if nodes fail",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return cli.Usagef("write: nodebootctl rollout start|status|undo")
		},
	}
	cmd.AddCommand(rolloutStartCommand(account), rolloutStatusCommand(account), rolloutUndoCommand(account))
	return cmd
}

func newRollout(ctx context.Context, account *account, channel string) (*rollout.Rollout, error) {
	_, key, err := bucket.Parse(channel)
	if err != nil || key == "" || strings.HasSuffix(key, "/") || strings.Contains(key, "$(") {
		return nil, cli.Usagef("%q is not a channel: write s3://BUCKET/KEY, as the nodes include it", channel)
	}
	client, err := account.s3(ctx)
	return &rollout.Rollout{
		Channel: rollout.Channel{Client: client, URL: channel},
		Fetcher: fetch.New(fetch.Options{AWS: account.cloud().AWS}),
		Note:    note,
	}, err
}

func checkSettings(settings *rollout.Settings) error {
	const all = 100
	waves := settings.Waves
	grows := slices.IsSorted(waves) && len(slices.Compact(slices.Clone(waves))) == len(waves)
	switch {
	case len(waves) == 0 || !grows || waves[0] < 1 || waves[len(waves)-1] > all:
		return cli.Usagef("--waves takes growing percentages from 1 to 100, as in 5,25,100")
	case settings.MaxFailed < 0 || settings.Soak < 0:
		return cli.Usagef("--max-failed and --soak cannot be negative")
	case settings.Status == "":
		return cli.Usagef("--status needs s3://BUCKET/PREFIX")
	}
	if waves[len(waves)-1] < all {
		settings.Waves = append(waves, all)
	}
	return checkPrefix(settings.Status)
}

func rolloutStartCommand(account *account) *cobra.Command {
	var settings rollout.Settings
	var key channelKeyFlags
	cmd := &cobra.Command{
		Use:   "start CHANNEL CONFIG",
		Short: "Roll a config out, and wait until all nodes have it (exit 0) or it has stopped (exit 1)",
		Long: `Roll a config out, and wait until all nodes have it (exit 0) or it has stopped (exit 1).

CHANNEL is the s3:// URL that the nodes include. If this command is cut off
(exit 3), the channel stays at its wave, and the same command goes on from there.`,
		Example: "  nodebootctl rollout start s3://acme-boot/live.yaml node.yaml --status s3://acme-boot/status",
		Args:    cli.Args(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := checkSettings(&settings); err != nil {
				return err
			}
			r, err := newRollout(cmd.Context(), account, args[0])
			if err != nil {
				return err
			}
			text, err := readFile(args[1])
			if err != nil {
				return err
			}
			if r.Channel.Signing, err = key.signing(cmd, account, args[0]); err != nil {
				return err
			}
			view := &rolloutView{out: os.Stderr}
			r.Note = view.note
			r.Show = view.show
			err = r.Start(cmd.Context(), rollout.Config{Name: args[1], Text: text}, settings)
			return endRollout(cmd, view, err)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&settings.Status, "status", "", "the s3://`PREFIX` that the nodes' s3 reporter writes to")
	flags.IntSliceVar(&settings.Waves, "waves", []int{5, 25, 100},
		"the `NUMBERS` of cohorts, of 100, that have it after each wave")
	flags.IntVar(&settings.MaxFailed, "max-failed", 0, "stop once more than `N` nodes have failed")
	flags.DurationVar(&settings.Soak, "soak", 2*time.Minute, "how long a wave that has passed is watched before the next")
	key.add(cmd)
	_ = cmd.MarkFlagRequired("status")
	return cmd
}

// endRollout prints the last report, and says of an error in what state it leaves the channel.
func endRollout(cmd *cobra.Command, view *rolloutView, err error) error {
	last := view.close()
	hasEnded := last != nil && last.State != rollout.Running
	if hasEnded {
		printRollout(cmd.OutOrStdout(), *last)
	}
	switch {
	case err == nil || hasEnded:
		return err
	case cmd.Context().Err() != nil && last != nil:
		const format = "interrupted; the cohorts 0-%d keep the new config. Run the same command again, or rollout undo"
		return cli.WithCode(fmt.Errorf(format, last.Exposed-1), cli.Unfinished)
	case cmd.Context().Err() != nil:
		return cli.WithCode(errors.New("interrupted; run the same command again to go on"), cli.Unfinished)
	case last != nil && !errors.Is(err, rollout.ErrReplaced):
		return fmt.Errorf("%w\nThe channel stays at its wave. Run the same command again to go on", err)
	}
	return err
}

func rolloutStatusCommand(account *account) *cobra.Command {
	var (
		prefix string
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "status CHANNEL",
		Short: "Show a channel's last rollout, by wave and by digest",
		Args:  cli.Args(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			r, err := newRollout(cmd.Context(), account, args[0])
			if err := errors.Join(err, checkPrefix(prefix)); err != nil {
				return err
			}
			report, err := r.Status(cmd.Context(), prefix)
			if err != nil {
				return err
			}
			if asJSON {
				return console.WriteJSON(cmd.OutOrStdout(), report)
			}
			printRollout(cmd.OutOrStdout(), report)
			return nil
		},
	}
	cmd.Flags().StringVar(&prefix, "status", "", "the s3://`PREFIX` of the Statuses (default: that of the rollout)")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print it as JSON")
	return cmd
}

func rolloutUndoCommand(account *account) *cobra.Command {
	var key channelKeyFlags
	cmd := &cobra.Command{
		Use:   "undo CHANNEL",
		Short: "Give all nodes the config before the last rollout, at once",
		Args:  cli.Args(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			r, err := newRollout(cmd.Context(), account, args[0])
			if err != nil {
				return err
			}
			if r.Channel.Signing, err = key.signing(cmd, account, args[0]); err != nil {
				return err
			}
			old, err := r.Undo(cmd.Context())
			if err == nil {
				fmt.Fprintf(cmd.OutOrStdout(), "%s has the config %s\n", args[0], shortDigest(cell(old.SHA256)))
			}
			return err
		},
	}
	key.add(cmd)
	return cmd
}
