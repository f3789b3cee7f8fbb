package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/provider"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
)

// lookTimeout bounds what up asks of the API server only in order to warn early.
const lookTimeout = 30 * time.Second

// upPlanner holds what up has read and seen.
type upPlanner struct {
	*Plan
	prune  bool
	stages []stage
	wanted provider.Plan
	have   provider.Cluster
	pools  []provider.Pool
}

// PlanUp finds every mistake that can be found without a change.
func (c *Cluster) PlanUp(ctx context.Context, prune bool) (*Plan, error) {
	p := upPlanner{Plan: newPlan(c), prune: prune}
	if err := c.file.Unset(); err != nil {
		return nil, bootstrap.AsFailure(err, bootstrap.ConfigInvalid).WithHint("Set the variable.")
	}
	var err error
	p.stages, err = readStages(ctx, c, toApply)
	if err != nil {
		return nil, err
	}
	if err := p.planCloud(ctx); err != nil {
		return nil, err
	}
	if err := p.planStages(ctx); err != nil {
		return nil, err
	}
	if err := p.planPruningObjects(ctx); err != nil {
		return nil, err
	}
	p.planPruningPools()
	for i, check := range c.file.Checks {
		title := strings.TrimSpace(fmt.Sprint("check ", i+1, " ", check.Name))
		p.steps.then()
		p.steps.add(title, stageTimeout, runCheck(c, check))
		p.Changes = append(p.Changes, fmt.Sprintf("run %s, a pod of %s", title, check.Pod.Image))
	}
	return p.Plan, nil
}

func (p *upPlanner) planCloud(ctx context.Context) (err error) {
	c := p.cluster
	if c.cloud != nil {
		p.wanted, err = c.cloud.Plan(ctx)
		if err != nil {
			return bootstrap.AsFailure(err, bootstrap.ConfigInvalid)
		}
		p.Warnings = append(p.Warnings, p.wanted.Warnings...)
	}
	p.have, err = c.look(ctx)
	if err != nil || c.cloud == nil {
		return err
	}
	if err := p.planCluster(); err != nil {
		return err
	}
	p.pools, err = c.pools(ctx)
	if err != nil {
		return err
	}
	p.steps.then()
	for _, planned := range p.wanted.Pools {
		if err := p.planPool(ctx, planned); err != nil {
			return err
		}
	}
	p.steps.then()
	for _, planned := range p.wanted.Pools {
		p.steps.add("pool "+planned.Name, cloudTimeout, ensurePool(c, planned))
	}
	return nil
}

func (p *upPlanner) planCluster() error {
	c := p.cluster
	isMissing, err := shouldCreateCluster(c.file, p.have)
	switch {
	case isMissing:
		p.Changes = append(p.Changes, "create the cluster "+c.Place())
	case provider.IsPending(err):
		p.Changes = append(p.Changes, "wait for the cluster "+c.name())
	case err != nil:
		return err
	}
	if version := c.file.Cloud().Version; !isVersion(p.have.Version, version) {
		p.Warnings = append(p.Warnings, fmt.Sprintf(
			"the cluster has version %s, and the file asks for %s: up does not upgrade", p.have.Version, version))
	}
	if p.have.State == provider.Degraded {
		p.Warnings = append(p.Warnings, "the cluster is "+p.have.String())
	}
	p.steps.add("cluster "+c.name(), cloudTimeout, ensureCluster(c, p.wanted.CreateCluster))
	return nil
}

// isVersion reports whether a version such as 1.34.1-gke.2 is one such as 1.34. It is true if either is not known.
func isVersion(have, want string) bool {
	return have == "" || want == "" || have == want ||
		strings.HasPrefix(have, want+".") || strings.HasPrefix(have, want+"-")
}

// planPool adds the step that makes way for a pool that is replaced.
func (p *upPlanner) planPool(ctx context.Context, planned provider.PlannedPool) error {
	have := provider.Pool{Condition: provider.Condition{State: provider.Missing}}
	if i := slices.IndexFunc(p.pools, func(pool provider.Pool) bool { return pool.Name == planned.Name }); i >= 0 {
		have = p.pools[i]
	}
	goal := goalOf(p.cluster, planned)
	action, err := goal.decide(have)
	switch {
	case p.prune && goal.shouldReplace(have):
		p.Deletions = append(p.Deletions, fmt.Sprintf("%s, which is %s, to create it anew", poolText(have), have.Status))
		p.steps.add("delete pool "+have.Name, cloudTimeout, removePool(p.cluster, have.Name))
		return p.planNewPool(ctx, planned)
	case provider.IsPending(err):
		p.Changes = append(p.Changes, "wait for the pool "+have.Name)
	case err != nil:
		return withNodes(ctx, p.cluster, planned, have, err)
	case action == createPool:
		return p.planNewPool(ctx, planned)
	case action == updatePool:
		what := strings.Join(changes(have, goal.targetFor(have)), ", ")
		p.Changes = append(p.Changes, fmt.Sprintf("change the pool %s: %s", have.Name, what))
	}
	return nil
}

func (p *upPlanner) planNewPool(ctx context.Context, planned provider.PlannedPool) error {
	p.Changes = append(p.Changes, "create "+poolText(planned.Pool))
	if planned.CheckCreate == nil {
		return nil
	}
	if err := planned.CheckCreate(ctx); err != nil {
		return fmt.Errorf("the pool %s: %w", planned.Name, err)
	}
	return nil
}

// planStages has a cluster that runs try each object, so that it refuses a mistake before the first change.
func (p *upPlanner) planStages(ctx context.Context) error {
	c := p.cluster
	var previewer *kube.Previewer
	if p.have.IsUsable() && len(p.stages) > 0 {
		client, err := c.Client(ctx)
		if err != nil {
			return err
		}
		previewer = kube.NewPreviewer(client, c.owner())
	}
	preview, cancel := context.WithTimeout(ctx, min(lookTimeout, c.file.Timeouts.Stage))
	defer cancel()
	for i, s := range p.stages {
		title := fmt.Sprint("manifests ", i+1)
		p.steps.then()
		p.steps.add(title, stageTimeout, applyStage(c, p.stages, i))
		for _, o := range s.objects {
			effect, err := effectOf(preview, previewer, o, i+1)
			if err != nil {
				return fmt.Errorf("%s: %w", title, err)
			}
			if effect != kube.NoEffect {
				p.Changes = append(p.Changes, fmt.Sprintf("%s %s in stage %d", effect, o, i+1))
			}
		}
	}
	if previewer != nil && preview.Err() != nil {
		p.Warnings = append(p.Warnings, "the API server has not tried all objects in time")
	}
	return context.Cause(ctx)
}

// effectOf takes nil for a cluster that does not run yet.
func effectOf(ctx context.Context, previewer *kube.Previewer, o kube.Object, stage int) (kube.Effect, error) {
	if previewer == nil || hasStandIn(o) {
		return kube.UnknownEffect, nil
	}
	return previewer.Try(ctx, o, stage)
}
