package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/controller/inventory"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// This file has the steps at the API server.

func applyStage(c *Cluster, stages []stage, i int) work {
	return func(ctx context.Context, note func(string)) error {
		client, err := c.Client(ctx)
		if err != nil {
			return err
		}
		earlier := objectsOf(stages[:i])
		objects, err := parseStage(c, stages[i].manifests, earlier, readReference(ctx, c, earlier))
		if err != nil {
			return err
		}
		return client.Apply(ctx, kube.Stage{Objects: objects, Owner: c.owner(), Number: i + 1, Note: note})
	}
}

// cloudTaints are those that the clouds put on pools with GPUs, on spot pools and on Arm nodes.
var cloudTaints = []string{"nvidia.com/gpu", "kubernetes.azure.com/scalesetpriority", "kubernetes.io/arch"}

func probeOf(c *Cluster, client *kube.Client, check config.ClusterCheck, note func(string)) kube.Probe {
	tolerated := slices.Concat(cloudTaints, check.Tolerate)
	for _, pool := range c.file.Pools {
		for _, taint := range pool.Taints {
			key, _, _ := taint.Split()
			tolerated = append(tolerated, key)
		}
	}
	slices.Sort(tolerated)
	placement := &kube.Placement{Owner: c.owner(), NodeSelector: check.NodeSelector, Tolerated: slices.Compact(tolerated)}
	return kube.Probe{PodCheck: check.Pod, Client: client, Anywhere: placement, Note: note}
}

func runCheck(c *Cluster, check config.ClusterCheck) work {
	return func(ctx context.Context, note func(string)) error {
		client, err := c.Client(ctx)
		if err != nil {
			return err
		}
		return probeOf(c, client, check, note).Run(ctx)
	}
}

// objectRemoval is the objects that down or --prune deletes.
type objectRemoval struct {
	inventory *inventory.Inventory
	// items are in the order of their deletion.
	items []inventory.Item
	// warnings say what stays, or may.
	warnings []string
}

// objectChoice chooses among the objects that up has made.
type objectChoice struct {
	manifests func() ([]kube.Object, error)
	shouldGo  func(inventory.Item) bool
}

func findRemoval(ctx context.Context, c *Cluster, choice objectChoice) (removal objectRemoval, err error) {
	client, err := c.Client(ctx)
	if err != nil {
		return objectRemoval{}, err
	}
	err = within(ctx, c.file.Timeouts.Stage, stageTimeout, func(ctx context.Context) error {
		removal, err = choice.find(ctx, c, client)
		return err
	})
	return removal, err
}

func (choice objectChoice) find(ctx context.Context, c *Cluster, client *kube.Client) (objectRemoval, error) {
	inv, err := inventory.Open(ctx, client, c.owner())
	if err != nil {
		return objectRemoval{}, err
	}
	owned, err := inv.Owned(ctx, choice.manifests)
	if err != nil {
		return objectRemoval{}, err
	}
	removal := objectRemoval{inventory: inv}
	if count := len(owned.Unlisted); count > 0 {
		removal.warnings = append(removal.warnings, fmt.Sprintf(
			"%s cannot be listed in the whole cluster, such as %s: what has left the manifests may stay unseen",
			printable.Count(count, "kind"), strings.Join(owned.Unlisted[:min(count, 3)], ", ")))
	}
	chosen := slices.DeleteFunc(owned.Items, func(item inventory.Item) bool { return !choice.shouldGo(item) })
	for _, item := range inventory.InOrder(chosen) {
		// One whose contents are not known yet is listed: the deletion looks again.
		if why, _ := inv.WhyKeep(ctx, item, chosen); why != "" {
			removal.warnings = append(removal.warnings, fmt.Sprintf("%s stays: %s", item, why))
		} else {
			removal.items = append(removal.items, item)
		}
	}
	return removal, context.Cause(ctx)
}

func (r objectRemoval) lines() []string {
	var lines []string
	for _, item := range r.items {
		lines = append(lines, item.String())
	}
	return lines
}

func (r objectRemoval) step(c *Cluster) work {
	return func(ctx context.Context, note func(string)) error {
		return r.inventory.Delete(ctx, r.items, note, func(why string) { c.options.Log.Warn(why) })
	}
}

const objectsUnseen = "the file has neither manifests nor checks, so no objects were looked for: " +
	"to have those that up or run has made deleted, write manifests: []"
