package cluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/provider"
)

// Target is a pool or a workload, and its new size.
type Target struct {
	// Kind is pool, deployment or statefulset. A pool has no Namespace.
	Kind, Namespace, Name string
	Size                  int
}

func (t Target) String() string {
	if t.Kind == poolKind {
		return t.Kind + "/" + t.Name
	}
	return t.Kind + "/" + t.Namespace + "/" + t.Name
}

const poolKind = "pool"

// ParseTargets reads pool/NAME=N, deployment/NAMESPACE/NAME=N and statefulset/NAMESPACE/NAME=N.
func ParseTargets(args []string) ([]Target, error) {
	var targets []Target
	for _, arg := range args {
		path, number, _ := strings.Cut(arg, "=")
		parts := strings.Split(path, "/")
		size, err := strconv.ParseUint(number, 10, 31)
		target := Target{Kind: strings.ToLower(parts[0]), Name: parts[len(parts)-1], Size: int(size)}
		_, isWorkload := workloadKinds[target.Kind]
		isValid := target.Kind == poolKind && len(parts) == 2 || isWorkload && len(parts) == 3
		if err != nil || !isValid || slices.Contains(parts, "") {
			return nil, fmt.Errorf("%q is not pool/NAME=N, deployment/NAMESPACE/NAME=N or statefulset/NAMESPACE/NAME=N", arg)
		}
		if isWorkload {
			target.Namespace = parts[1]
		}
		if slices.ContainsFunc(targets, func(other Target) bool { return other.String() == target.String() }) {
			return nil, fmt.Errorf("%s is given twice", target)
		}
		targets = append(targets, target)
	}
	return targets, nil
}

// PlanScale checks all targets, so that none is resized if one is refused. They are then resized at the same time.
func (c *Cluster) PlanScale(ctx context.Context, targets []Target) (*Plan, error) {
	p := newPlan(c)
	wanted := sync.OnceValues(func() (provider.Plan, error) { return c.cloud.Plan(ctx) })
	if err := c.awaitUsable(ctx); err != nil {
		return nil, err
	}
	for _, target := range targets {
		var err error
		if target.Kind == poolKind {
			err = planScalingPool(ctx, p, target, wanted)
		} else {
			err = planScalingWorkload(ctx, p, target)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", target, err)
		}
	}
	return p, nil
}

func planScalingPool(ctx context.Context, p *Plan, target Target, wanted func() (provider.Plan, error)) error {
	c := p.cluster
	written, isInFile := c.file.Pool(target.Name)
	if !isInFile {
		return bootstrap.Failf(bootstrap.ConfigInvalid, "the file has no such pool").WithHint("Check its name under pools.")
	}
	plan, err := wanted()
	if err != nil {
		return bootstrap.AsFailure(err, bootstrap.ConfigInvalid)
	}
	have, err := c.cloud.Pool(ctx, target.Name)
	if err != nil {
		return err
	}
	if _, err := resized(c.file, written, have, target.Size); err != nil {
		return err
	}
	i := slices.IndexFunc(plan.Pools, func(planned provider.PlannedPool) bool { return planned.Name == target.Name })
	p.steps.add(target.String(), cloudTimeout, scalePool(c, plan.Pools[i], target.Size))
	return nil
}

// resized returns a pool with another size, or why it cannot have that.
func resized(file *config.ClusterFile, written config.Pool, have provider.Pool, size int) (provider.Pool, error) {
	resizable := []provider.State{provider.Creating, provider.Running, provider.Updating, provider.Degraded}
	if !slices.Contains(resizable, have.State) {
		return have, bootstrap.Failf(bootstrap.PoolFailed, "the pool is %s", cmp.Or(have.Condition.String(), "not there")).
			WithHint("Run cluster up first.")
	}
	target := have
	target.Size = slices.Repeat([]int{size}, len(have.Size))
	switch {
	case file.EKS != nil && written.Max == 0:
		target.Limits = provider.FixedLimits(size)
	case file.AKS != nil && have.Autoscaled:
		return have, bootstrap.Failf(bootstrap.ConfigInvalid, "AKS lets only its autoscaler resize a pool that has max").
			WithHint("Change min and max in the file, and run cluster up.")
	case have.IsSystem && size == 0:
		return have, bootstrap.Failf(bootstrap.ConfigInvalid, "a system pool of AKS needs a node").WithHint("Give 1 or more.")
	case have.Limits.Max > 0 && have.Limits.Clamp(size) != size:
		return have, bootstrap.Failf(bootstrap.ConfigInvalid,
			"%d is outside its limits of %s", size, limitsText(have.Limits)).
			WithHint("Change min and max in the file, and run cluster up.")
	}
	return target, nil
}

func scalePool(c *Cluster, planned provider.PlannedPool, size int) work {
	written, _ := c.file.Pool(planned.Name)
	return func(ctx context.Context, note func(string)) error {
		wasAsked := false
		return converge(ctx, note, func(ctx context.Context) (*move, error) {
			have, err := c.cloud.Pool(ctx, planned.Name)
			if err != nil {
				return nil, err
			}
			target, err := resized(c.file, written, have, size)
			if err != nil {
				return nil, err
			}
			goal := poolGoal{Pool: target, setsSize: !wasAsked || !have.Autoscaled} // the autoscaler may step in at once
			action, err := goal.decide(have)
			if action != updatePool {
				return nil, withNodes(ctx, c, planned, have, err)
			}
			next := updateMove(c, have, goal.targetFor(have))
			update := next.change
			next.change = func(ctx context.Context) (provider.Operation, error) {
				operation, err := update(ctx)
				wasAsked = err == nil
				return operation, err
			}
			return next, nil
		})
	}
}
