package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/agent"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/report"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/git"
	"github.com/nodeboot/nodeboot/internal/shared/managed"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

// helperCommands are what units, kubeconfigs and nodeboot itself call. They are hidden, and must keep working.
func helperCommands(options *agent.Options) []*cobra.Command {
	return []*cobra.Command{listenCommand(options), tokenCommand(options), mayStartCommand(options), gitCommand()}
}

func gitCommand() *cobra.Command {
	return &cobra.Command{
		Use:    git.HelperCommand + " SOURCE DIR",
		Short:  "Check out a git:: source",
		Hidden: true,
		Args:   cobra.ExactArgs(2),
		RunE:   func(cmd *cobra.Command, args []string) error { return git.Get(cmd.Context(), args[0], args[1]) },
	}
}

func listenCommand(options *agent.Options) *cobra.Command {
	return &cobra.Command{
		Use:    "listen PORT",
		Short:  "Hold a port open until the node fails, is torn down or is cleaned",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, stop := context.WithCancel(cmd.Context())
			go func() {
				defer stop()
				waitUntilNotReady(ctx, options.Root)
			}()
			return report.Listen(ctx, args[0])
		},
	}
}

func waitUntilNotReady(ctx context.Context, root string) {
	for retry.Sleep(ctx, 2*time.Second) == nil {
		seen, err := agent.Observe(root)
		if errors.Is(err, agent.ErrNoStatus) || seen.State == bootstrap.Failed || seen.State.IsTornDown() {
			return
		}
	}
}

func tokenCommand(options *agent.Options) *cobra.Command {
	return &cobra.Command{
		Use:    "token CLUSTER...",
		Short:  "Print a token for a managed cluster, as a kubeconfig asks for it",
		Hidden: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			root, kind, err := locate(options)
			if err != nil {
				return err
			}
			credential, err := managed.ExecCredential(cmd.Context(), cloud.New(kind, root, transport.New()), args)
			if err != nil {
				return err
			}
			_, err = cmd.OutOrStdout().Write(credential)
			return err
		},
	}
}

func mayStartCommand(options *agent.Options) *cobra.Command {
	return &cobra.Command{
		Use:       "may-start UNIT",
		Short:     "Exit with 1 if kubelet or nodeadm must not start now",
		Hidden:    true,
		ValidArgs: []string{"kubelet", "nodeadm"},
		Args:      cobra.MatchAll(cobra.ExactArgs(1), cobra.OnlyValidArgs),
		RunE: func(cmd *cobra.Command, args []string) error {
			//nolint:staticcheck // it is deprecated for all programs but this one
			may, doubt := agent.MayStart(cmd.Context(), *options, args[0])
			if doubt != nil {
				fmt.Fprintln(cmd.ErrOrStderr(), "nodeboot:", doubt)
			}
			if !may {
				fmt.Fprintf(cmd.ErrOrStderr(), "nodeboot: %s waits for the join phase\n", args[0])
				return cli.Failed
			}
			return nil
		},
	}
}
