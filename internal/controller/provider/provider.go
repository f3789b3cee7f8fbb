// Package provider puts EKS, GKE and AKS behind one interface, on their makers' SDKs.
// It makes the calls and says what their errors mean. What to call, and when, is for package cluster to decide.
package provider

import (
	"context"
	"errors"
	"maps"

	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
)

// Cloud is one cluster at a cloud. Each method retries what is transient. None waits for an operation.
type Cloud interface {
	// Location says where the cluster is looked for.
	Location() string
	// Plan builds the requests for a file, and so finds its last mistakes. It changes nothing.
	Plan(ctx context.Context) (Plan, error)
	// Cluster and Pool return the state Missing for what does not exist.
	Cluster(ctx context.Context) (Cluster, error)
	Pool(ctx context.Context, name string) (Pool, error)
	PoolNames(ctx context.Context) ([]string, error)
	// UpdatePool makes at least one of the changes from have to want.
	UpdatePool(ctx context.Context, have, want Pool) (Operation, error)
	DeletePool(ctx context.Context, pool Pool) (Operation, error)
	DeleteCluster(ctx context.Context) (Operation, error)
	// Kubeconfig holds no token: it calls this program for a fresh one.
	Kubeconfig(ctx context.Context) (*api.Config, error)
}

// New returns the cloud of a file that has one. Only the metadata service of the machine's own cloud is ever asked.
func New(ctx context.Context, file *config.ClusterFile, machine *cloud.Machine) (Cloud, error) {
	switch {
	case file.EKS != nil:
		return newEKS(ctx, file, machine)
	case file.GKE != nil:
		return newGKE(ctx, file, machine)
	default:
		return newAKS(file, machine)
	}
}

// Operation looks once at a change that is under way. Its error says that the change has failed.
// One that cannot be read counts as ended, since the state of the cluster or the pool tells the rest.
type Operation func(ctx context.Context) (hasEnded bool, err error)

// Change starts a change. The Operation is nil where only the state shows how it goes.
type Change func(ctx context.Context) (Operation, error)

// Plan is what a file asks of its cloud.
type Plan struct {
	CreateCluster Change
	Pools         []PlannedPool
	Warnings      []string
}

// PlannedPool is a pool as the cloud will show it.
type PlannedPool struct {
	Pool
	Create Change
	// CheckCreate, if set, asks the cloud what would keep a new pool from coming up. It needs no cluster.
	CheckCreate func(context.Context) error
	// CheckNodes returns nil if the nodes of the pool are up, and otherwise Pending, ErrNodesUnseen or their failure.
	// It is nil where the pool's own state says all.
	CheckNodes func(ctx context.Context, have Pool) error
}

// ErrNodesUnseen says that a pool runs by its own state, and that there is no more to go by.
var ErrNodesUnseen = errors.New("it has no Auto Scaling group that can be seen, so its nodes were not checked")

// State is the same for all clouds, and is shown by status --json.
type State string

// The states.
const (
	Missing  State = "missing"
	Creating State = "creating"
	Running  State = "running"
	Updating State = "updating"
	// Degraded takes changes, and Failed can only be deleted.
	Degraded State = "degraded"
	Failed   State = "failed"
	Stopped  State = "stopped"
	Deleting State = "deleting"
	// Remnant is a pool of which only the launch template exists.
	Remnant State = "remnant"
)

// Condition is what clusters and pools both have.
type Condition struct {
	State State
	// Status is the cloud's own word for it, and Problem its explanation.
	Status, Problem string
	// Owner is the value of the tag nodeboot-managed.
	Owner string
}

func (c Condition) String() string {
	if c.Problem == "" {
		return c.Status
	}
	return c.Status + ": " + c.Problem
}

// Cluster is a control plane.
type Cluster struct {
	Condition
	Version string
}

// IsUsable reports whether its API server runs.
func (c Cluster) IsUsable() bool {
	return c.State == Running || c.State == Updating || c.State == Degraded
}

// Limits bound an autoscaler. They are zero for a pool that has none.
type Limits struct{ Min, Max int }

// Clamp returns the size within the limits that is nearest to one.
func (l Limits) Clamp(size int) int { return min(max(size, l.Min), l.Max) }

// Pool is a group of nodes.
type Pool struct {
	Condition
	Name string
	// Fixed holds what cannot change on a pool that exists, by its key in the file. Unset keys are left out.
	Fixed map[string]string
	// Size is the number of nodes that the pool is set to. On GKE it has one number for each zone.
	Size   []int
	Limits Limits
	// Autoscaled says that the cloud's own autoscaler sets the size.
	Autoscaled bool
	// IsSystem is set on AKS, which needs one such pool.
	IsSystem bool
	// Labels and Taints leave out those that the cloud adds. Taints are sorted.
	Labels map[string]string
	Taints []config.Taint
	// Unfinished says that the last change has failed, and may be asked for again.
	Unfinished bool
}

// Nodes returns the number of nodes that the pool is set to, in all zones.
func (p Pool) Nodes() (total int) {
	for _, size := range p.Size {
		total += size
	}
	return total
}

// withOwner returns tags with ours among them.
func withOwner(tags map[string]string, owner string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, tags)
	all[kube.ManagedLabel] = owner
	return all
}

func valueOf[T any](pointer *T) (value T) {
	if pointer != nil {
		return *pointer
	}
	return value
}
