package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/internal/controller/launch"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
)

// terminateSearch is how long terminate looks for the instance of a run, which EC2 may not show at once.
const terminateSearch = 5 * time.Second

func terminateCommand(account *account) *cobra.Command {
	var (
		target  targetFlags
		cluster clusterFlags
	)
	cmd := &cobra.Command{
		Use:   "terminate INSTANCE-ID|--run-id ID",
		Short: "Terminate an instance, and delete its Node",
		Long: `Terminate an instance, or all instances of a run, whatever their state. It does not drain them.
It prints the id of each, and succeeds for one that is terminated already.`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			nodes, err := cluster.open(ctx, account)
			if err != nil {
				return err
			}
			launcher, err := account.launcher(ctx)
			if err != nil {
				return err
			}
			instances := []launch.Instance{{ID: target.instanceID}}
			if target.runID != "" {
				instances, err = launcher.OfRun(ctx, target.runID, target.cluster, terminateSearch)
			}
			for _, instance := range instances {
				err = errors.Join(err, terminate(ctx, cmd, launcher, nodes, instance.ID))
			}
			return err
		},
	}
	target.add(cmd)
	cluster.add(cmd, "delete the Node")
	return cmd
}

// terminate ends one instance. nodes may be nil.
func terminate(ctx context.Context, cmd *cobra.Command, launcher launch.Launcher, nodes *kube.Client, id string) error {
	if err := launcher.Terminate(ctx, id); err != nil {
		return fmt.Errorf("terminate %s: %w", id, err)
	}
	fmt.Fprintln(cmd.OutOrStdout(), id)
	if nodes == nil {
		return nil
	}
	return nodes.DeleteNode(ctx, id, "", "")
}
