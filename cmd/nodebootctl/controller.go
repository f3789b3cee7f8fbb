package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/internal/controller/admit"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
)

type controllerFlags struct {
	options admit.Options
	labels  []string
	cluster clusterFlags
	metrics string
}

func controllerCommand(account *account) *cobra.Command {
	var f controllerFlags
	cmd := &cobra.Command{
		Use:     "controller",
		Short:   "Run in a cluster: probe each Node that has bootstrapped, set its labels and lift its taints",
		Example: "  nodebootctl controller --untaint example.com/starting --metrics :8080",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.check(); err != nil {
				return err
			}
			return f.run(cmd.Context(), account)
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&f.options.Untaint, "untaint", nil, "lift the taint with this `KEY`; may be repeated")
	flags.StringArrayVar(&f.labels, "label", nil, "set `KEY=VALUE`; may be repeated")
	flags.StringVar(&f.options.Probe, "probe", "", "first run a pod of this `IMAGE` on the Node, which must exit with 0")
	flags.StringVar(&f.options.Namespace, "namespace", "", "run the probes in this `NAMESPACE` (default: this pod's)")
	flags.StringVar(&f.metrics, "metrics", "", "serve /metrics, /healthz and /readyz on this `ADDRESS`, such as :8080")
	f.cluster.add(cmd, "admit Nodes")
	return cmd
}

func (f *controllerFlags) check() (err error) {
	f.options.Labels, err = pairs("label", f.labels)
	if err := errors.Join(err, checkLabels(f.options.Labels, f.options.Untaint)); err != nil {
		return err
	}
	if len(f.labels)+len(f.options.Untaint) == 0 {
		return cli.Usagef("there is nothing to do: give --untaint, --label, or both")
	}
	if !f.cluster.given() && !kube.InPod() {
		return cli.Usagef("outside a pod, give --kubeconfig or --cluster")
	}
	f.cluster.inCluster = f.cluster.inCluster || !f.cluster.given()
	if f.options.Namespace == "" {
		f.options.Namespace = f.ownNamespace()
	}
	return nil
}

func (f *controllerFlags) ownNamespace() string {
	var name []byte
	if f.cluster.inCluster {
		name, _ = os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
	}
	return cmp.Or(strings.TrimSpace(string(name)), "default")
}

func (f *controllerFlags) run(ctx context.Context, account *account) error {
	client, err := f.cluster.open(ctx, account)
	if err != nil {
		return err
	}
	f.options.Log = slog.New(slog.NewTextHandler(os.Stderr, nil))
	controller, err := admit.New(kube.RESTConfig(client), f.options)
	if err != nil {
		return err
	}
	if f.metrics != "" {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", f.metrics)
		if err != nil {
			return err
		}
		defer listener.Close()
		server := &http.Server{Handler: controller.Handler(), ReadHeaderTimeout: 10 * time.Second}
		go func() { _ = server.Serve(listener) }() // until the listener is closed
	}
	return controller.Run(ctx)
}
