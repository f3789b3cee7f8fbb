package main

import (
	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/internal/shared/kube"
)

// clusterFlags give access to a Kubernetes cluster.
type clusterFlags struct {
	kubeconfig string
	inCluster  bool
}

// add declares the flags. use says what the command does with the cluster.
func (f *clusterFlags) add(cmd *cobra.Command, use string) {
	cmd.Flags().StringVar(&f.kubeconfig, "kubeconfig", "", use+" with the credentials in `FILE`")
	cmd.Flags().BoolVar(&f.inCluster, "in-cluster", false, use+" with the service account of this pod")
	cmd.MarkFlagsMutuallyExclusive("kubeconfig", "in-cluster")
}

func (f *clusterFlags) given() bool { return f.kubeconfig != "" || f.inCluster }

// open returns nil if the flags name no cluster.
func (f *clusterFlags) open() (*kube.Client, error) {
	switch {
	case f.inCluster:
		return kube.OpenInCluster()
	case f.kubeconfig != "":
		return kube.Open(f.kubeconfig, nil)
	}
	return nil, nil
}
