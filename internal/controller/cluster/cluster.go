// Package cluster brings a whole cluster up from one file, shows it, resizes it and takes it down.
//
// It stores nothing. Each command looks at the cloud and the cluster, and does what is missing,
// so one that is cut off goes on when it is run again.
package cluster

import (
	"context"
	"log/slog"
	"os"
	"slices"
	"sync"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/provider"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

// Cluster is a file, and the way to its cloud and its API server.
type Cluster struct {
	file    *config.ClusterFile
	options Options
	// cloud is nil for a file with kubeconfig.
	cloud provider.Cloud

	clientMu sync.Mutex
	client   *kube.Client
}

// Options are what a Cluster needs of its program.
type Options struct {
	Machine *cloud.Machine
	// Region is that of the command line, if it has one.
	Region string
	// Redactor is told each secret. Log must redact with it.
	Redactor *redact.Redactor
	Log      *slog.Logger
}

// Open reads a file. It contacts neither its cloud nor its cluster.
func Open(ctx context.Context, path string, options Options) (*Cluster, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, bootstrap.AsFailure(err, bootstrap.ConfigInvalid).WithHint("Check the path of the cluster file.")
	}
	file, err := config.ParseCluster(path, text, func(name string) (string, bool) {
		value, isSet := os.LookupEnv(name)
		options.Redactor.AddNamed(name, value)
		return value, isSet
	})
	if err != nil {
		return nil, bootstrap.AsFailure(err, bootstrap.ConfigInvalid)
	}
	hideFileSecrets(options.Redactor, file)
	if file.EKS != nil && options.Region != "" && file.EKS.Region != "" && options.Region != file.EKS.Region {
		const format = "--region is %s, and the file has the region %s"
		return nil, bootstrap.Failf(bootstrap.ConfigInvalid, format, options.Region, file.EKS.Region).
			WithHint("Leave out one of the two.")
	}
	c := &Cluster{file: file, options: options}
	if file.Cloud() != nil {
		c.cloud, err = provider.New(ctx, file, options.Machine)
	}
	return c, err
}

func (c *Cluster) owner() kube.Owner { return kube.Owner(c.file.Name) }

// usesAPI reports whether up, status and down have anything to do at the API server.
func (c *Cluster) usesAPI() bool { return c.file.HasManifests || len(c.file.Checks) > 0 }

// name is the cluster's at the cloud.
func (c *Cluster) name() string {
	if c.cloud == nil {
		return c.file.Name
	}
	return c.file.Cloud().Name
}

// Place says where the commands look, for a user to check before anything is deleted.
func (c *Cluster) Place() string { return c.name() + " in " + c.location() }

func (c *Cluster) location() string {
	if c.cloud != nil {
		return c.cloud.Location()
	}
	kubeconfig, err := readKubeconfig(*c.file.Kubeconfig)
	if err != nil {
		return c.file.Kubeconfig.Path
	}
	return "the context " + kubeconfig.CurrentContext
}

// look takes a cluster that has only a kubeconfig for one that runs.
func (c *Cluster) look(ctx context.Context) (provider.Cluster, error) {
	if c.cloud == nil {
		return provider.Cluster{Condition: provider.Condition{State: provider.Running}}, nil
	}
	return c.cloud.Cluster(ctx)
}

// pools returns all that exist, in the order of their names.
func (c *Cluster) pools(ctx context.Context) ([]provider.Pool, error) {
	if c.cloud == nil {
		return nil, nil
	}
	names, err := c.cloud.PoolNames(ctx)
	if err != nil {
		return nil, err
	}
	slices.Sort(names)
	var pools []provider.Pool
	for _, name := range names {
		pool, err := c.cloud.Pool(ctx, name)
		if err != nil {
			return nil, err
		}
		if pool.State != provider.Missing {
			pools = append(pools, pool)
		}
	}
	return pools, nil
}

// awaitUsable waits for a cluster that is being created.
func (c *Cluster) awaitUsable(ctx context.Context) error {
	return within(ctx, c.file.Timeouts.Cloud, cloudTimeout, func(ctx context.Context) error {
		note := func(message string) { c.options.Log.Info(message) }
		return converge(ctx, note, func(ctx context.Context) (*move, error) {
			have, err := c.look(ctx)
			if err != nil {
				return nil, err
			}
			return nil, checkUsable(c.Place(), have)
		})
	})
}
