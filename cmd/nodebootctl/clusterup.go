package main

import (
	"bufio"
	"context"
	"fmt"
	"math"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/nodeboot/nodeboot/internal/controller/cluster"
	"github.com/nodeboot/nodeboot/internal/shared/blocking"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// planFlags are shared by up and down.
type planFlags struct{ dryRun, yes bool }

func (f *planFlags) add(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "print what would be done, and change nothing")
	cmd.Flags().BoolVar(&f.yes, "yes", false, "delete without asking")
}

func upCommand(account *account) *cobra.Command {
	var (
		flags planFlags
		prune bool
	)
	cmd := &cobra.Command{
		Use:   "up FILE",
		Short: "Create the cluster and its pools, apply the manifests, and run the checks",
		Long: `Create the cluster if it is missing, add and resize pools, apply the manifests, and run the checks.
If it is cut off, run it again. It deletes nothing without --prune.`,
		Args: cli.Args(1, 1),
		RunE: withCluster(account, func(cmd *cobra.Command, args []string, c *cluster.Cluster, d *display) error {
			ctx := cmd.Context()
			plan, err := c.PlanUp(ctx, prune)
			if err != nil {
				return err
			}
			if goOn, err := flags.present(cmd, d, c, plan); !goOn {
				return err
			}
			if err := d.live(func() error { return plan.Run(ctx) }); err != nil {
				again := "up " + shellWord(args[0])
				if prune || cluster.NeedsPrune(err) {
					again += " --prune"
				}
				return unfinished(ctx, d, c, err,
					"Go on with:   nodebootctl cluster "+again,
					"Remove with:  nodebootctl cluster down "+shellWord(args[0]))
			}
			d.log.Info("the cluster is up", "kind", "ready")
			return nil
		}),
	}
	flags.add(cmd)
	cmd.Flags().BoolVar(&prune, "prune", false,
		"delete the pools and objects that have left the file, and replace a pool that has failed")
	return cmd
}

func downCommand(account *account) *cobra.Command {
	var flags planFlags
	cmd := &cobra.Command{
		Use:   "down FILE",
		Short: "Delete the objects, the pools and the cluster, as far as up has made them",
		Long: `Delete the objects in reverse order, then the pools and the cluster, and wait.
It lists them and asks first. It deletes only what up has made, and never an attached cluster.`,
		Args: cli.Args(1, 1),
		RunE: withCluster(account, func(cmd *cobra.Command, args []string, c *cluster.Cluster, d *display) error {
			ctx := cmd.Context()
			plan, err := c.PlanDown(ctx)
			if err != nil {
				return err
			}
			if goOn, err := flags.present(cmd, d, c, plan); !goOn {
				return err
			}
			if len(plan.Deletions) == 0 {
				d.log.Info("there is nothing to delete of " + c.Place())
			}
			if err := d.live(func() error { return plan.Run(ctx) }); err != nil {
				return unfinished(ctx, d, c, err, "Go on with:  nodebootctl cluster down "+shellWord(args[0]))
			}
			return nil
		}),
	}
	flags.add(cmd)
	return cmd
}

// unfinished shows why a plan has stopped, what exists now, and the commands to go on with.
func unfinished(ctx context.Context, d *display, c *cluster.Cluster, err error, commands ...string) error {
	code := d.fail(ctx, err)
	d.list(os.Stderr, "\nWhat exists", c.Existing(ctx))
	fmt.Fprintf(os.Stderr, "\n%s\n", strings.Join(commands, "\n"))
	return code
}

var plainWord = regexp.MustCompile(`^[\w./@:=+-]+$`)

// shellWord makes a path safe to paste into a shell.
func shellWord(path string) string {
	if plainWord.MatchString(path) {
		return path
	}
	return "'" + strings.ReplaceAll(printable.Line(path), "'", `'\''`) + "'"
}

// present shows a plan, and reports whether to carry it out.
func (f *planFlags) present(cmd *cobra.Command, d *display, c *cluster.Cluster, plan *cluster.Plan) (bool, error) {
	for _, warning := range plan.Warnings {
		d.log.Warn(warning)
	}
	place := printable.Line(c.Place())
	if f.dryRun {
		d.list(cmd.OutOrStdout(), "This would", plan.Changes)
		d.list(cmd.OutOrStdout(), "From "+place+", this would delete", plan.Deletions)
		if len(plan.Changes)+len(plan.Deletions) == 0 {
			fmt.Fprintln(cmd.OutOrStdout(), "There is nothing to do.")
		}
		return false, nil
	}
	d.list(os.Stderr, "From "+place+", this will delete", plan.Deletions)
	if len(plan.Deletions) == 0 || f.yes {
		return true, nil
	}
	err := askToDelete(cmd.Context())
	return err == nil, err
}

func askToDelete(ctx context.Context) error {
	if !term.IsTerminal(int(os.Stdin.Fd())) || !term.IsTerminal(int(os.Stderr.Fd())) {
		return cli.Usagef("nothing was changed: without a terminal to ask on, deleting needs --yes")
	}
	fmt.Fprint(os.Stderr, "Type yes to go on: ")
	answer, _ := blocking.Call(ctx, 0, func() (string, error) { return bufio.NewReader(os.Stdin).ReadString('\n') })
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if !strings.EqualFold(strings.TrimSpace(answer), "yes") {
		fmt.Fprintln(os.Stderr, "\nNothing was changed.")
		return cli.Failed
	}
	return nil
}

func scaleCommand(account *account) *cobra.Command {
	var targets []cluster.Target
	return &cobra.Command{
		Use:     "scale FILE pool/NAME=N|deployment/NAMESPACE/NAME=N|statefulset/NAMESPACE/NAME=N...",
		Short:   "Resize pools and workloads, and wait",
		Example: "  nodebootctl cluster scale cluster.yaml pool/gpu=4 deployment/batch/worker=16",
		Args: func(cmd *cobra.Command, args []string) (err error) {
			if err := cli.Args(2, math.MaxInt)(cmd, args); err != nil {
				return err
			}
			targets, err = cluster.ParseTargets(args[1:])
			return err
		},
		RunE: withCluster(account, func(cmd *cobra.Command, _ []string, c *cluster.Cluster, d *display) error {
			plan, err := c.PlanScale(cmd.Context(), targets)
			if err != nil {
				return err
			}
			return d.live(func() error { return plan.Run(cmd.Context()) })
		}),
	}
}
