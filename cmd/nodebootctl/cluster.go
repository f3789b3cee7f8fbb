package main

import (
	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/nodeboot/nodeboot/internal/controller/cluster"
	"github.com/nodeboot/nodeboot/internal/controller/provider"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/managed"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

func clusterCommand(account *account) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cluster",
		Short: "Bring a whole cluster up from one file, use it, and take it down",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return cli.Usagef("give one of up, status, kubeconfig, scale, run and down")
		},
	}
	cmd.AddCommand(
		upCommand(account),
		clusterStatusCommand(account),
		kubeconfigCommand(account),
		scaleCommand(account),
		runCommand(account),
		downCommand(account),
		tokenCommand(account),
	)
	return cmd
}

// clusterRun is the body of a command whose first argument is a cluster file.
type clusterRun func(cmd *cobra.Command, args []string, c *cluster.Cluster, d *display) error

func withCluster(account *account, run clusterRun) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		d := newDisplay()
		cmd.SetContext(retry.WithNotice(ctx, func(err error) { d.log.Warn(err.Error() + "; trying again") }))
		c, err := d.open(ctx, account, args[0])
		if err == nil {
			err = run(cmd, args, c, d)
		}
		return d.fail(ctx, err)
	}
}

func kubeconfigCommand(account *account) *cobra.Command {
	return &cobra.Command{
		Use:   "kubeconfig FILE",
		Short: "Print a kubeconfig that calls nodebootctl for each token, so that none goes stale",
		Args:  cli.Args(1, 1),
		RunE: withCluster(account, func(cmd *cobra.Command, _ []string, c *cluster.Cluster, _ *display) error {
			kubeconfig, err := c.Kubeconfig(cmd.Context())
			if err != nil {
				return err
			}
			text, err := clientcmd.Write(*kubeconfig)
			if err != nil {
				return err
			}
			_, err = cmd.OutOrStdout().Write(text)
			return err
		}),
	}
}

func tokenCommand(account *account) *cobra.Command {
	return &cobra.Command{
		Use:    "token eks NAME REGION|gke|aks",
		Short:  "Print a token, for the kubeconfig that cluster kubeconfig has printed",
		Hidden: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			token, err := provider.Token(cmd.Context(), account.cloud(), args)
			if err != nil {
				return err
			}
			_, err = cmd.OutOrStdout().Write(managed.Encode(token))
			return err
		},
	}
}
