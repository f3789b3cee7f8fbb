package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/provider"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
)

// This file decides what up and down do. It has no I/O.

// checkUsable returns nil for a cluster whose API server runs, and provider.Pending for one that is being created.
func checkUsable(name string, have provider.Cluster) error {
	switch {
	case have.IsUsable():
		return nil
	case have.State == provider.Creating:
		return provider.Pendingf(bootstrap.ClusterUnavailable, "the cluster %s is still %s", name, have.Status)
	case have.State == provider.Missing:
		return bootstrap.Failf(bootstrap.ClusterUnavailable, "the cluster %s does not exist", name).
			WithHint("Check its name and region. Unless the file has attach: true, cluster up creates it.")
	}
	hints := map[provider.State]string{
		provider.Failed:   "Fix the cause. A cluster that was never created whole is removed by cluster down.",
		provider.Stopped:  "Start it at the cloud, and run the command again.",
		provider.Deleting: "Run the command again once it has gone.",
	}
	reason := provider.ReasonOf(have.Problem, bootstrap.ClusterUnavailable)
	return bootstrap.Failf(reason, "the cluster %s is %s", name, have.Condition).WithHint(hints[have.State])
}

// shouldCreateCluster returns the error of checkUsable for a cluster that up may use.
func shouldCreateCluster(file *config.ClusterFile, have provider.Cluster) (bool, error) {
	name := file.Cloud().Name
	switch {
	case file.Attach:
		return false, checkUsable(name, have)
	case have.State == provider.Missing:
		return true, nil
	case have.Owner != file.Name:
		return false, bootstrap.Failf(bootstrap.NotManaged,
			"the cluster %s exists, and does not have the tag %s=%s", name, kube.ManagedLabel, file.Name)
	}
	return false, checkUsable(name, have)
}

// poolGoal is a pool of the file.
type poolGoal struct {
	provider.Pool
	// setsSize is false where the size is an autoscaler's.
	setsSize bool
}

// targetFor returns what a pool that exists should become. Of one that up has not made, only the sizes change.
func (goal poolGoal) targetFor(have provider.Pool) provider.Pool {
	target := have
	target.Limits = goal.Limits
	target.Autoscaled = goal.Autoscaled
	switch {
	case goal.setsSize:
		target.Size = slices.Repeat(goal.Size[:1], len(have.Size))
	case !goal.Autoscaled:
		target.Size = []int{goal.Limits.Clamp(have.Size[0])}
	}
	if have.Owner == goal.Owner {
		target.IsSystem = have.IsSystem || goal.IsSystem
		target.Labels = goal.Labels
		target.Taints = goal.Taints
	}
	return target
}

// changes describes how a pool differs from its target.
func changes(have, target provider.Pool) []string {
	var all []string
	if have.Limits != target.Limits || have.Autoscaled != target.Autoscaled {
		all = append(all, fmt.Sprintf("the limits from %s to %s", limitsText(have.Limits), limitsText(target.Limits)))
	}
	if !slices.Equal(have.Size, target.Size) {
		all = append(all, fmt.Sprintf("the nodes from %d to %d", have.Nodes(), target.Nodes()))
	}
	if !maps.Equal(have.Labels, target.Labels) {
		all = append(all, "the labels")
	}
	if !slices.Equal(have.Taints, target.Taints) {
		all = append(all, "the taints")
	}
	if have.IsSystem != target.IsSystem {
		all = append(all, "the mode to System")
	}
	if len(all) == 0 && have.Unfinished {
		all = append(all, "what its last change has left undone")
	}
	return all
}

func limitsText(limits provider.Limits) string {
	if limits.Max == 0 {
		return "none"
	}
	return fmt.Sprintf("%d..%d", limits.Min, limits.Max)
}

// fixedDifferences describes what the file asks of a pool of ours, and only a new pool can have.
func (goal poolGoal) fixedDifferences(have provider.Pool) []string {
	if have.Owner != goal.Owner {
		return nil
	}
	var all []string
	for _, key := range slices.Sorted(maps.Keys(goal.Fixed)) {
		if strings.EqualFold(have.Fixed[key], goal.Fixed[key]) {
			continue
		}
		if key == provider.TemplateKey {
			all = append(all, "launch template, which has the image, the disk, the labels, the taints and the text of config")
		} else {
			all = append(all, fmt.Sprintf("%s from %s to %s", key, cmp.Or(have.Fixed[key], "none"), goal.Fixed[key]))
		}
	}
	return all
}

// shouldReplace reports whether --prune may delete a pool that is in the file, so that it is created anew.
// A pool that runs well is never replaced: its pods would have nowhere to go.
func (goal poolGoal) shouldReplace(have provider.Pool) bool {
	if have.Owner != goal.Owner {
		return false
	}
	isUnwell := have.State == provider.Creating || have.State == provider.Degraded
	return have.State == provider.Failed || isUnwell && len(goal.fixedDifferences(have)) > 0
}

// poolAction is what to do about a pool.
type poolAction int

const (
	leavePool poolAction = iota
	createPool
	updatePool
)

// decide returns provider.Pending for a pool that is busy, and the failure of one that up cannot bring to its goal.
func (goal poolGoal) decide(have provider.Pool) (poolAction, error) {
	isBusy := have.State == provider.Creating || have.State == provider.Updating || have.State == provider.Deleting
	differences := goal.fixedDifferences(have)
	switch {
	case have.State == provider.Missing || have.State == provider.Remnant:
		return createPool, nil
	case have.State == provider.Failed || have.State == provider.Stopped:
		return leavePool, goal.unwell(have)
	case len(differences) > 0 && have.State != provider.Deleting:
		return leavePool, goal.cannotChange(have, differences)
	case isBusy:
		return leavePool, provider.Pendingf(bootstrap.PoolFailed, "the pool %s is still %s", have.Name, have.Condition)
	case len(changes(have, goal.targetFor(have))) > 0:
		return updatePool, nil
	case have.State == provider.Degraded:
		return leavePool, goal.unwell(have)
	}
	return leavePool, nil
}

func (goal poolGoal) cannotChange(have provider.Pool, differences []string) error {
	failure := bootstrap.Failf(bootstrap.ConfigInvalid,
		"the pool %s exists, and cannot change its %s", have.Name, strings.Join(differences, ", nor its "))
	if goal.shouldReplace(have) {
		return needsPrune{failure.WithHint(replaceHint)}
	}
	return failure.WithHint("Give the pool another name. cluster up --prune then deletes the old one last.")
}

func (goal poolGoal) unwell(have provider.Pool) error {
	reason := provider.ReasonOf(have.Problem, bootstrap.PoolFailed)
	failure := bootstrap.Failf(reason, "the pool %s is %s", have.Name, have.Condition)
	if goal.shouldReplace(have) {
		return withReplaceHint(failure)
	}
	return failure
}

// leftovers returns the pools that up has made, and that the file no longer has.
func leftovers(file *config.ClusterFile, pools []provider.Pool) []provider.Pool {
	return slices.DeleteFunc(slices.Clone(pools), func(pool provider.Pool) bool {
		_, isInFile := file.Pool(pool.Name)
		return isInFile || pool.Owner != file.Name
	})
}

// cloudRemoval is what down deletes at the cloud.
type cloudRemoval struct {
	cluster bool
	pools   []provider.Pool
}

// decideDown refuses a cluster of ours that holds somebody else's pool, which would go with it.
func decideDown(file *config.ClusterFile, have provider.Cluster, pools []provider.Pool) (cloudRemoval, error) {
	removal := cloudRemoval{cluster: !file.Attach && have.State != provider.Missing && have.Owner == file.Name}
	for _, pool := range pools {
		if pool.Owner == file.Name {
			removal.pools = append(removal.pools, pool)
		} else if removal.cluster && have.State != provider.Deleting {
			return cloudRemoval{}, bootstrap.Failf(bootstrap.NotManaged,
				"the cluster has the pool %s, which %s", pool.Name, origin(pool.Owner)).
				WithHint("Delete that pool first. To keep the cluster and delete the rest, set attach: true.")
		}
	}
	return removal, nil
}

func origin(owner string) string {
	if owner == "" {
		return "up has not made"
	}
	return "belongs to the file with the name " + owner
}
