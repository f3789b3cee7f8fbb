package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/cluster"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/console"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

type runFlags struct {
	job    cluster.Job
	noWait bool
}

func runCommand(account *account) *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run FILE POD.yaml",
		Short: "Run a pod to its end with its log shown, and delete it",
		Long: `Run a pod to its end with its log on the standard output, and delete it. POD.yaml may be -.
A pod that fails is replaced as often as --retries allows. An image that cannot be pulled ends the command.`,
		Args: cli.Args(2, 2),
		RunE: withCluster(account, f.run),
	}
	flags := cmd.Flags()
	limits := &f.job.Limits
	flags.IntVar(&limits.Retries, "retries", 0, "replace a pod that fails up to `N` times")
	flags.DurationVar(&limits.Pending, "pending", 10*time.Minute, "how long a pod may wait for a node and its image")
	flags.DurationVar(&limits.Timeout, "timeout", 0, "how long each pod may take (default: no limit)")
	flags.BoolVar(&f.job.Expand, "expand", false, "expand $(...) in the pod, as in a manifest with expand: true")
	flags.BoolVar(&f.noWait, "no-wait", false, "create the pod, print its namespace and name, and leave it")
	for _, name := range []string{"retries", "pending", "timeout"} {
		cmd.MarkFlagsMutuallyExclusive("no-wait", name)
	}
	return cmd
}

func (f *runFlags) run(cmd *cobra.Command, args []string, c *cluster.Cluster, d *display) (err error) {
	if limits := f.job.Limits; limits.Retries < 0 || limits.Timeout < 0 || limits.Pending <= 0 {
		return cli.Usagef("--retries and --timeout must be 0 or more, and --pending longer than 0")
	}
	f.job.Name = args[1]
	f.job.Text, err = readFile(args[1])
	if err != nil {
		return bootstrap.AsFailure(err, bootstrap.ManifestInvalid).WithHint("Check the path of the pod's manifest.")
	}
	ctx, stop := context.WithCancel(cmd.Context())
	defer stop()
	out := cmd.OutOrStdout()
	isTerminal := console.IsTerminal(out)
	f.job.Line = func(container, line string) {
		if container != "" {
			line = container + " | " + line
		}
		if isTerminal {
			line = printable.Text(line)
		}
		if _, err := fmt.Fprintln(out, line); err != nil { // as when head has read enough
			stop()
		}
	}
	pod, err := c.PodRun(ctx, f.job)
	if err != nil {
		return err
	}
	if !f.noWait {
		return d.fail(ctx, pod.Run(ctx))
	}
	name, err := pod.Start(ctx)
	if err == nil {
		fmt.Fprintln(out, name)
	}
	return err
}
