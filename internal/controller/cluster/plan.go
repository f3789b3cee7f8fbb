package cluster

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/internal/controller/provider"
)

// Plan is what a command is about to do. Making one changes nothing.
type Plan struct {
	// Deletions names all that the command will delete, in order.
	Deletions []string
	// Changes describes the rest of its work, for a dry run.
	Changes  []string
	Warnings []string

	steps   steps
	cluster *Cluster
}

// Run carries the plan out.
func (p *Plan) Run(ctx context.Context) error { return p.steps.run(ctx, p.cluster.options.Log) }

func newPlan(c *Cluster) *Plan { return &Plan{cluster: c, steps: steps{timeouts: c.file.Timeouts}} }

// Existing describes what the cloud has now, for a command that has not finished. It works after ctx has ended.
func (c *Cluster) Existing(ctx context.Context) []string {
	if c.cloud == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	have, err := c.cloud.Cluster(ctx)
	var pools []provider.Pool
	if err == nil {
		pools, err = c.pools(ctx)
	}
	if err != nil {
		return []string{"not known: " + err.Error()}
	}
	lines := []string{fmt.Sprintf("the cluster %s: %s", c.name(), have.Status)}
	if have.State == provider.Missing {
		lines[0] = "no cluster " + c.name()
	}
	for _, pool := range pools {
		lines = append(lines, strings.TrimSuffix(poolText(pool)+": "+pool.Status, ": "))
	}
	return lines
}
