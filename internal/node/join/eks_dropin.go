package join

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/nodeadm"
)

// This file keeps our NodeConfig in nodeadm.d, whose files nodeadm lays over each other in the order of their names.

const (
	dropInDir  = "/etc/eks/nodeadm.d"
	dropInName = "nodeboot.yaml"
)

// dropIns returns the paths of the NodeConfigs in nodeadm.d, in order.
func dropIns(root layout.Root) (ours, others []string) {
	entries, _ := os.ReadDir(root.Path(dropInDir)) // an older AMI has no such directory
	for _, entry := range entries {
		name := entry.Name()
		path := root.Path(dropInDir, name)
		switch {
		case name == dropInName || strings.HasSuffix(name, "."+dropInName):
			ours = append(ours, path)
		case slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name))):
			others = append(others, path)
		}
	}
	return ours, others
}

// readOtherDropIns returns, with an error, those that could be read.
func readOtherDropIns(root layout.Root) (nodeadm.Merged, error) {
	var (
		merged nodeadm.Merged
		errs   []error
	)
	_, others := dropIns(root)
	for _, path := range others {
		data, _ := os.ReadFile(path) // it is then no NodeConfig
		configs, err := nodeadm.Read(data)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", path, err))
		}
		merged = append(merged, configs...)
	}
	return merged, errors.Join(errs...)
}

// replaceDropIn writes ours under a name that comes last, since a later flag would replace our taints.
func replaceDropIn(ctx context.Context, runner program.Runner, ours nodeConfig) error {
	if err := removeDropIns(runner.Root); err != nil {
		return err
	}
	path := runner.Root.Path(dropInDir, dropInName)
	_, others := dropIns(runner.Root)
	if len(others) > 0 && slices.Max(others) > path {
		path = slices.Max(others) + "." + dropInName
	}
	return runner.Labelling(ctx, path, func() error { return atomicfile.Write(path, ours.encode(), 0o644) })
}

func removeDropIns(root layout.Root) error {
	ours, _ := dropIns(root)
	for _, path := range ours {
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	return nil
}
