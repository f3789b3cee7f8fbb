package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/fleet"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/console"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// waitSearch is how long wait looks for the instance of a run, which may be about to be launched.
const waitSearch = time.Minute

// waitFlags are shared by wait and launch. Each declares --timeout itself.
type waitFlags struct {
	status          string
	cluster         clusterFlags
	labels, untaint []string
	timeout         time.Duration
	asJSON          bool
	// clusterIsGuess is set if no flag names a cluster, and that of this pod is used.
	clusterIsGuess bool
}

func (f *waitFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.status, "status", "", "the s3://`PREFIX` that the node's s3 reporter writes to")
	f.cluster.add(cmd, "confirm the Node")
	flags.StringArrayVar(&f.labels, "label", nil, "set `KEY=VALUE` on the Node once it is bootstrapped; may be repeated")
	flags.StringArrayVar(&f.untaint, "untaint", nil,
		"remove the taint with this `KEY` once it is bootstrapped; may be repeated")
	flags.BoolVar(&f.asJSON, "json", false, "print the outcome as JSON")
}

// check returns the labels, or what is wrong with the flags. hasNode says that there will be a Node to wait on.
func (f *waitFlags) check(hasNode bool) (map[string]string, error) {
	labels, labelErr := pairs("label", f.labels)
	if err := errors.Join(labelErr, checkPrefix(f.status), checkLabels(labels, f.untaint)); err != nil {
		return nil, err
	}
	admits := len(f.labels)+len(f.untaint) > 0
	needsCluster := f.status == "" && hasNode || admits
	if needsCluster && !f.cluster.given() && kube.InPod() {
		note("using the service account of this pod")
		f.cluster.inCluster = true
		f.clusterIsGuess = true
	}
	switch {
	case f.status == "" && !f.cluster.given():
		return nil, cli.Usagef("there is nothing to wait on: give --status, --kubeconfig, or both")
	case admits && !f.cluster.given():
		return nil, cli.Usagef("--label and --untaint need --kubeconfig or --cluster")
	case f.timeout <= 0:
		return nil, cli.Usagef("--timeout must be longer than 0")
	}
	return labels, nil
}

// checkLabels refuses what the API server would refuse once the node is ready, and a taint that no Node can have.
func checkLabels(labels map[string]string, untaint []string) error {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if len(validation.IsQualifiedName(key)) > 0 {
			return cli.Usagef("--label: %q is not a valid label name", key)
		}
		if len(validation.IsValidLabelValue(labels[key])) > 0 {
			return cli.Usagef("--label: %q is not a valid label value: use at most 63 letters, digits, - _ and .", labels[key])
		}
	}
	for _, key := range untaint {
		if len(validation.IsQualifiedName(key)) > 0 {
			return cli.Usagef("--untaint: %q is not the key of a taint: leave out its value and its effect", key)
		}
	}
	return nil
}

// waiter checks the flags and connects to the sources.
func (f *waitFlags) waiter(ctx context.Context, account *account, hasNode bool) (fleet.Waiter, error) {
	labels, err := f.check(hasNode)
	if err != nil {
		return fleet.Waiter{}, err
	}
	w := fleet.Waiter{Labels: labels, Untaint: f.untaint, Note: note}
	if launcher, err := account.launcher(ctx); err == nil { // a cluster alone needs no AWS
		w.Look = launcher.Look
	}
	if f.status != "" {
		client, err := account.s3(ctx)
		if err != nil {
			return fleet.Waiter{}, err
		}
		w.Store = &fleet.Store{Client: client, Prefix: f.status}
	}
	w.Cluster, err = f.cluster.open(ctx, account)
	return w, err
}

func showFailure(event bootstrap.Event) { console.WriteFailure(os.Stderr, event) }

// print shows the outcome of a wait that ended with err. The caller shows err itself.
func (f *waitFlags) print(cmd *cobra.Command, o fleet.Outcome, err error) {
	if f.asJSON {
		line, _ := json.Marshal(o) // strings and numbers always encode
		fmt.Fprintln(cmd.OutOrStdout(), printable.Text(string(line)))
	} else if err == nil {
		printNode(cmd.OutOrStdout(), o)
	}
}

func printNode(w io.Writer, o fleet.Outcome) {
	fmt.Fprintf(w, "%s\t%s\t%s\n", o.InstanceID, printable.Line(o.Address), printable.Line(o.NodeName))
}

func waitCommand(account *account) *cobra.Command {
	var (
		flags  waitFlags
		target targetFlags
	)
	cmd := &cobra.Command{
		Use:   "wait INSTANCE-ID|--run-id ID",
		Short: "Wait until a node is ready (exit 0), or has failed or died (exit 1)",
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := fleet.WithTimeout(cmd.Context(), flags.timeout)
			defer cancel()
			waiter, err := flags.waiter(ctx, account, true)
			if err != nil {
				return err
			}
			instanceID, err := instanceToAwait(ctx, account, target)
			if err != nil {
				return err
			}
			outcome, err := waiter.Wait(ctx, instanceID)
			if outcome.Error != nil {
				showFailure(*outcome.Error)
			}
			flags.print(cmd, outcome, err)
			return err
		},
	}
	cmd.Flags().DurationVar(&flags.timeout, "timeout", 35*time.Minute,
		"how long to wait; the default is longer than that of a node's own timeout")
	flags.add(cmd)
	target.add(cmd)
	return cmd
}

// instanceToAwait returns, for a run, the instance that launch would find, or else its last one.
func instanceToAwait(ctx context.Context, account *account, target targetFlags) (string, error) {
	if target.runID == "" {
		return target.instanceID, nil
	}
	launcher, err := account.launcher(ctx)
	if err != nil {
		return "", err
	}
	instances, err := launcher.OfRun(ctx, target.runID, target.cluster, waitSearch)
	if err != nil {
		return "", err
	}
	for _, instance := range instances {
		if instance.Gone == nil {
			return instance.ID, nil
		}
	}
	return instances[len(instances)-1].ID, nil
}
