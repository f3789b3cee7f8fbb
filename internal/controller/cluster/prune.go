package cluster

import (
	"context"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/internal/controller/inventory"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
)

// This file is what up does about all that has left the file.

const pruneAdvice = " left the file, and only --prune deletes: "

func (p *upPlanner) planPruningObjects(ctx context.Context) error {
	c := p.cluster
	if p.prune && p.have.IsUsable() && !c.usesAPI() && (c.cloud == nil || c.file.Attach) {
		p.Warnings = append(p.Warnings, objectsUnseen)
	}
	if !c.usesAPI() || !p.have.IsUsable() {
		return nil
	}
	objects := objectsOf(p.stages)
	choice := objectChoice{
		manifests: func() ([]kube.Object, error) { return objects, nil },
		shouldGo:  func(item inventory.Item) bool { return !item.IsRun() && !slices.ContainsFunc(objects, item.Is) },
	}
	if !p.prune {
		p.warnOfLeftObjects(ctx, choice)
		return nil
	}
	removal, err := findRemoval(ctx, c, choice)
	p.Warnings = append(p.Warnings, removal.warnings...)
	p.Deletions = append(p.Deletions, removal.lines()...)
	if len(removal.items) > 0 {
		p.steps.then()
		p.steps.add("delete objects", stageTimeout, removal.step(c))
	}
	return err
}

// warnOfLeftObjects never fails, since this up may be what repairs the API that does not answer.
func (p *upPlanner) warnOfLeftObjects(ctx context.Context, choice objectChoice) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	removal, err := findRemoval(ctx, p.cluster, choice)
	if err != nil {
		p.Warnings = append(p.Warnings, "whether objects have left the file is not known: "+err.Error())
	} else if len(removal.items) > 0 {
		p.Warnings = append(p.Warnings, "objects have"+pruneAdvice+strings.Join(removal.lines(), ", "))
	}
}

func (p *upPlanner) planPruningPools() {
	p.steps.then()
	for _, pool := range leftovers(p.cluster.file, p.pools) {
		if !p.prune {
			p.Warnings = append(p.Warnings, "a pool has"+pruneAdvice+pool.Name)
			continue
		}
		p.Deletions = append(p.Deletions, poolText(pool))
		p.steps.add("delete pool "+pool.Name, cloudTimeout, removePool(p.cluster, pool.Name))
	}
}
