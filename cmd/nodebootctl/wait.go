package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/internal/controller/fleet"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/console"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// waitFlags are shared by wait and launch.
type waitFlags struct {
	status, kubeconfig string
	labels, untaint    []string
	timeout            time.Duration
	asJSON             bool
}

func (f *waitFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.status, "status", "", "the s3://`PREFIX` that the node's s3 reporter writes to")
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "confirm the Node with the credentials in `FILE`")
	flags.StringArrayVar(&f.labels, "label", nil, "set `KEY=VALUE` on the Node once it is bootstrapped; may be repeated")
	flags.StringArrayVar(&f.untaint, "untaint", nil,
		"remove the taint with this `KEY` once it is bootstrapped; may be repeated")
	flags.DurationVar(&f.timeout, "timeout", 35*time.Minute,
		"how long to wait; the default is longer than a node's own timeout")
	flags.BoolVar(&f.asJSON, "json", false, "print the outcome as JSON")
}

// waiter checks the flags and connects to the sources.
func (f *waitFlags) waiter(ctx context.Context, account *account) (fleet.Waiter, error) {
	labels, labelErr := pairs("label", f.labels)
	if err := errors.Join(labelErr, checkPrefix(f.status)); err != nil {
		return fleet.Waiter{}, err
	}
	switch {
	case f.status == "" && f.kubeconfig == "":
		return fleet.Waiter{}, cli.Usagef("there is nothing to wait on: give --status, --kubeconfig, or both")
	case f.kubeconfig == "" && len(f.labels)+len(f.untaint) > 0:
		return fleet.Waiter{}, cli.Usagef("--label and --untaint need --kubeconfig")
	case f.timeout <= 0:
		return fleet.Waiter{}, cli.Usagef("--timeout must be longer than 0")
	}
	w := fleet.Waiter{Labels: labels, Untaint: f.untaint, Note: note}
	w.AwaitEnd = func(context.Context, string) error { return nil }
	if launcher, err := account.launcher(ctx); err == nil { // a cluster alone needs no AWS
		w.AwaitEnd = launcher.AwaitEnd
	}
	if f.status != "" {
		client, err := account.s3(ctx)
		if err != nil {
			return fleet.Waiter{}, err
		}
		w.Store = &fleet.Store{Client: client, Prefix: f.status}
	}
	if f.kubeconfig != "" {
		cluster, err := kube.Open(f.kubeconfig, nil)
		if err != nil {
			return fleet.Waiter{}, err
		}
		w.Cluster = cluster
	}
	return w, nil
}

func (f *waitFlags) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, f.timeout, fmt.Errorf("%w within %v", fleet.ErrTimeout, f.timeout))
}

// print shows the outcome of a wait that ended with err. The caller shows err itself.
func (f *waitFlags) print(cmd *cobra.Command, o fleet.Outcome, err error) {
	if o.Error != nil {
		console.WriteFailure(os.Stderr, *o.Error)
	}
	if f.asJSON {
		line, _ := json.Marshal(o) // strings and numbers always encode
		fmt.Fprintln(cmd.OutOrStdout(), printable.Text(string(line)))
	} else if err == nil {
		fmt.Fprintf(cmd.OutOrStdout(), "%s\t%s\t%s\n",
			o.InstanceID, printable.Line(o.Address), printable.Line(o.NodeName))
	}
}

func waitCommand(account *account) *cobra.Command {
	var flags waitFlags
	cmd := &cobra.Command{
		Use:   "wait INSTANCE-ID",
		Short: "Wait until a node is ready (exit 0), or has failed or died (exit 1)",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx, cancel := flags.withTimeout(cmd.Context())
			defer cancel()
			waiter, err := flags.waiter(ctx, account)
			if err != nil {
				return err
			}
			outcome, err := waiter.Wait(ctx, args[0])
			flags.print(cmd, outcome, err)
			return err
		},
	}
	flags.add(cmd)
	return cmd
}
