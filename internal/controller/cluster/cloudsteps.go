package cluster

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/provider"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// This file has the steps at the cloud.

func ensureCluster(c *Cluster, create provider.Change) work {
	return func(ctx context.Context, note func(string)) error {
		return converge(ctx, note, func(ctx context.Context) (*move, error) {
			have, err := c.cloud.Cluster(ctx)
			if err != nil {
				return nil, err
			}
			if isMissing, err := shouldCreateCluster(c.file, have); !isMissing {
				return nil, err
			}
			return &move{doing: "creating the cluster", change: create, seen: have.Condition}, nil
		})
	}
}

func goalOf(c *Cluster, planned provider.PlannedPool) poolGoal {
	written, _ := c.file.Pool(planned.Name)
	return poolGoal{Pool: planned.Pool, setsSize: written.Size != nil && !planned.Autoscaled}
}

func ensurePool(c *Cluster, planned provider.PlannedPool) work {
	goal := goalOf(c, planned)
	return func(ctx context.Context, note func(string)) error {
		err := converge(ctx, note, func(ctx context.Context) (*move, error) {
			have, err := c.cloud.Pool(ctx, planned.Name)
			if err != nil {
				return nil, err
			}
			action, err := goal.decide(have)
			switch action {
			case createPool:
				return &move{doing: "creating the pool", change: planned.Create, seen: have.Condition}, nil
			case updatePool:
				return updateMove(c, have, goal.targetFor(have)), nil
			default:
				return nil, withNodes(ctx, c, planned, have, err)
			}
		})
		if err == nil || ctx.Err() != nil || NeedsPrune(err) {
			return err
		}
		// An operation that has failed may have left a pool that can only be replaced.
		if left, lookErr := c.cloud.Pool(ctx, planned.Name); lookErr == nil && goal.shouldReplace(left) {
			return withReplaceHint(err)
		}
		return err
	}
}

func updateMove(c *Cluster, have, target provider.Pool) *move {
	return &move{
		doing:  "changing " + strings.Join(changes(have, target), ", "),
		change: func(ctx context.Context) (provider.Operation, error) { return c.cloud.UpdatePool(ctx, have, target) },
		seen:   have.Condition,
	}
}

// withNodes adds to the verdict on a pool that of its nodes, where those are known. Their own failure comes first.
func withNodes(ctx context.Context, c *Cluster, planned provider.PlannedPool, have provider.Pool, verdict error) error {
	// The nodes of a pool that differs from the file are not those that it describes.
	isOutdated := have.State == provider.Deleting || bootstrap.HasReason(verdict, bootstrap.ConfigInvalid)
	if planned.CheckNodes == nil || isOutdated {
		return verdict
	}
	err := planned.CheckNodes(ctx, have)
	if _, haveFailed := errors.AsType[provider.NodeFailures](err); haveFailed {
		if have.State == provider.Creating || have.State == provider.Failed {
			return withReplaceHint(err)
		}
		return err
	}
	if verdict != nil {
		return verdict
	}
	if errors.Is(err, provider.ErrNodesUnseen) {
		c.options.Log.Warn(fmt.Sprintf("the pool %s: %v", have.Name, err))
		return nil
	}
	return err
}

func poolText(pool provider.Pool) string {
	if pool.State == provider.Remnant {
		return "the launch template of the pool " + pool.Name
	}
	nodes := printable.Count(pool.Nodes(), "node")
	return fmt.Sprintf("the pool %s, with %s of type %s", pool.Name, nodes, pool.Fixed["type"])
}

// removePool looks at the tag again before each call, since somebody else's pool may have taken the name.
func removePool(c *Cluster, name string) work {
	return func(ctx context.Context, note func(string)) error {
		return converge(ctx, note, func(ctx context.Context) (*move, error) {
			have, err := c.cloud.Pool(ctx, name)
			switch {
			case err != nil || have.State == provider.Missing:
				return nil, err
			case have.Owner != c.file.Name:
				return nil, bootstrap.Failf(bootstrap.NotManaged, "the pool %s is no longer one that up has made", name)
			case have.State == provider.Deleting:
				return nil, provider.Pendingf(bootstrap.PoolFailed, "the pool %s is still %s", name, have.Condition)
			}
			doing := "deleting the pool"
			if have.State == provider.Remnant {
				doing = "deleting its launch template"
			}
			remove := func(ctx context.Context) (provider.Operation, error) { return c.cloud.DeletePool(ctx, have) }
			return &move{doing: doing, change: remove, seen: have.Condition}, nil
		})
	}
}

// removeCluster decides again before its call, since a prompt or the steps before it may have taken long.
func removeCluster(c *Cluster) work {
	return func(ctx context.Context, note func(string)) error {
		return converge(ctx, note, func(ctx context.Context) (*move, error) {
			have, err := c.cloud.Cluster(ctx)
			switch {
			case err != nil || have.State == provider.Missing:
				return nil, err
			case have.State == provider.Deleting:
				return nil, provider.Pendingf(bootstrap.ClusterUnavailable, "the cluster is still %s", have.Condition)
			}
			pools, err := c.pools(ctx)
			if err != nil {
				return nil, err
			}
			removal, err := decideDown(c.file, have, pools)
			if err != nil {
				return nil, err
			}
			if !removal.cluster {
				return nil, bootstrap.Failf(bootstrap.NotManaged, "the cluster is no longer one that up has made")
			}
			return &move{doing: "deleting the cluster", change: c.cloud.DeleteCluster, seen: have.Condition}, nil
		})
	}
}
