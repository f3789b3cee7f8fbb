package main

import (
	"context"
	"errors"
	"io/fs"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
)

// clusterFlags give access to a Kubernetes cluster.
type clusterFlags struct {
	kubeconfig, file string
	inCluster        bool
}

// add declares the flags. use says what the command does with the cluster.
func (f *clusterFlags) add(cmd *cobra.Command, use string) {
	cmd.Flags().StringVar(&f.kubeconfig, "kubeconfig", "", use+" with the credentials in `FILE`")
	cmd.Flags().StringVar(&f.file, "cluster", "", use+" in the cluster that `FILE` of kind Cluster describes")
	cmd.Flags().BoolVar(&f.inCluster, "in-cluster", false, use+" with the service account of this pod")
	cmd.MarkFlagsMutuallyExclusive("kubeconfig", "cluster", "in-cluster")
}

func (f *clusterFlags) given() bool { return f.kubeconfig != "" || f.file != "" || f.inCluster }

// open returns nil if the flags name no cluster.
func (f *clusterFlags) open(ctx context.Context, account *account) (*kube.Client, error) {
	switch {
	case f.inCluster:
		return kube.OpenInCluster()
	case f.kubeconfig != "":
		return kube.Open(f.kubeconfig, nil)
	case f.file != "":
		return openClusterFile(ctx, account, f.file)
	}
	return nil, nil
}

func openClusterFile(ctx context.Context, account *account, path string) (client *kube.Client, err error) {
	d := newDisplay()
	c, err := d.open(ctx, account, path)
	if err == nil {
		client, err = c.Client(ctx)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist) && c == nil:
		return nil, cli.Usagef("--cluster takes a cluster file, and there is no %s; for a name, give --cluster-name", path)
	case err != nil:
		return nil, errors.New("--cluster: " + d.redactor.String(err.Error()))
	}
	return client, nil
}
