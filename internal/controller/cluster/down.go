package cluster

import (
	"context"
	"fmt"
	"sync"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/inventory"
	"github.com/nodeboot/nodeboot/internal/controller/provider"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
)

// PlanDown finds all that up has made, also what has left the file since.
func (c *Cluster) PlanDown(ctx context.Context) (*Plan, error) {
	have, err := c.look(ctx)
	if err != nil {
		return nil, err
	}
	pools, err := c.pools(ctx)
	if err != nil {
		return nil, err
	}
	removal, err := decideDown(c.file, have, pools)
	if err != nil {
		return nil, err
	}
	p := newPlan(c)
	if err := planDeletingObjects(ctx, p, have, removal.cluster); err != nil {
		return nil, err
	}
	p.steps.then()
	for _, pool := range removal.pools {
		p.Deletions = append(p.Deletions, poolText(pool))
		// GKE and AKS delete the pools with the cluster, and AKS never lets the last one go before it.
		if !removal.cluster || c.file.EKS != nil {
			p.steps.add("delete pool "+pool.Name, cloudTimeout, removePool(c, pool.Name))
		}
	}
	p.steps.then()
	if removal.cluster {
		p.Deletions = append(p.Deletions, fmt.Sprintf("the cluster %s, with all that is still in it", c.name()))
		p.steps.add("delete cluster "+c.name(), cloudTimeout, removeCluster(c))
	} else if c.cloud != nil && !c.file.Attach && have.State != provider.Missing {
		const format = "the cluster %s stays: it does not have the tag %s=%s"
		p.Warnings = append(p.Warnings, fmt.Sprintf(format, c.name(), kube.ManagedLabel, c.file.Name))
	}
	return p, nil
}

// planDeletingObjects matters also for a cluster that goes: only so are its load balancers and volumes released.
func planDeletingObjects(ctx context.Context, p *Plan, have provider.Cluster, clusterGoes bool) error {
	c := p.cluster
	hasNoObjects := have.State == provider.Missing || have.State == provider.Deleting
	switch {
	case hasNoObjects, !c.usesAPI() && clusterGoes:
		return nil
	case !c.usesAPI():
		p.Warnings = append(p.Warnings, objectsUnseen)
		return nil
	case clusterGoes && !have.IsUsable():
		p.Warnings = append(p.Warnings, fmt.Sprintf(
			"the cluster is %s, so its objects are not deleted first: look for load balancers and disks that stay", have.Status))
		return nil
	}
	manifests := sync.OnceValues(func() ([]kube.Object, error) {
		stages, err := readStages(ctx, c, toName)
		return objectsOf(stages), err
	})
	shouldGo := func(item inventory.Item) bool { return !clusterGoes || !item.IsContainer() }
	removal, err := findRemoval(ctx, c, objectChoice{manifests, shouldGo})
	if err != nil {
		return withWayPastAPIServer(err, clusterGoes)
	}
	p.Warnings = append(p.Warnings, removal.warnings...)
	p.Deletions = append(p.Deletions, removal.lines()...)
	if len(removal.items) > 0 {
		p.steps.add("delete objects", stageTimeout, removal.step(c))
	}
	return nil
}

func withWayPastAPIServer(err error, clusterGoes bool) error {
	failure := bootstrap.AsFailure(err, bootstrap.APIServerUnreachable)
	if clusterGoes {
		failure.Hint += "\nTo delete the cluster without its API server, take manifests and checks out of the file."
	}
	return failure
}
