package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// attachPatience is how long a disk that is named may take to appear.
const attachPatience = 30 * time.Second

// instanceStoreModels are what AWS, GCE and Azure call the disks that are lost on a stop.
var instanceStoreModels = []string{"Instance Storage", "nvme_card", "EphemeralDisk", "NVMe Direct Disk"}

// disk is a whole block device.
type disk struct {
	path, sys string
	// kind and label are those of its first signature, and empty for a disk that has none.
	kind, label string
}

func attribute(path ...string) string {
	text, _ := os.ReadFile(filepath.Join(path...))
	return strings.TrimSpace(string(text))
}

func (d disk) size() config.Size {
	sectors, _ := strconv.ParseInt(attribute(d.sys, "size"), 10, 64)
	return config.Size(sectors * 512)
}

// disksOfKind lists the real, writable disks that a word of the config means.
func disksOfKind(root layout.Root, kind string) []disk {
	var disks []disk
	all, _ := filepath.Glob(root.Path("/sys/block/*/device")) // loop, md, dm and zram have none
	for _, device := range all {
		d := disk{sys: filepath.Dir(device), path: "/dev/" + filepath.Base(filepath.Dir(device))}
		model := attribute(device, "model")
		ephemeral := slices.ContainsFunc(instanceStoreModels, func(name string) bool { return strings.Contains(model, name) })
		_, missing := os.Stat(root.Path(d.path))
		if missing == nil && d.size() > 0 && attribute(d.sys, "ro") != "1" && attribute(d.sys, "removable") != "1" && ephemeral == (kind == config.InstanceStore) {
			disks = append(disks, d)
		}
	}
	return disks
}

// namedDisk waits for a disk to appear.
func namedDisk(ctx context.Context, path string) (disk, error) {
	waiting, cancel := context.WithTimeout(ctx, attachPatience)
	defer cancel()
	var stat unix.Stat_t
	if err := retry.Poll(waiting, func() error { return unix.Stat(path, &stat) }); err != nil {
		return disk{}, fmt.Errorf("%s: %w", path, err)
	} else if stat.Mode&unix.S_IFMT != unix.S_IFBLK {
		return disk{}, fmt.Errorf("%s is not a block device", path)
	}
	return disk{path: path, sys: fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(stat.Rdev), unix.Minor(stat.Rdev))}, nil
}

// findDisks returns the disks that the config means, with their signatures.
func (h Host) findDisks(ctx context.Context, devices []string, optional bool) (disks []disk, named bool, err error) {
	if named = strings.HasPrefix(devices[0], "/"); !named {
		disks = disksOfKind(h.Root, devices[0])
	}
	for _, path := range devices {
		if _, err := os.Stat(path); !named || err != nil && optional {
			continue
		}
		d, err := namedDisk(ctx, path)
		if err != nil {
			return nil, named, err
		} else if slices.ContainsFunc(disks, func(other disk) bool { return other.sys == d.sys }) {
			return nil, named, fmt.Errorf("%s names a disk for the second time", path)
		}
		disks = append(disks, d)
	}
	for i := range disks {
		if err := h.probe(ctx, &disks[i]); err != nil {
			return nil, named, err
		}
	}
	return disks, named, nil
}

// probe reads a disk's signatures. Unlike blkid, wipefs tells a blank disk from one that it could not read.
func (h Host) probe(ctx context.Context, d *disk) error {
	out, err := h.Output(ctx, "wipefs", "--no-act", "--noheadings", "--output", "TYPE,LABEL", d.path)
	first, _, _ := strings.Cut(out, "\n")
	d.kind, d.label, _ = strings.Cut(first, " ")
	d.label = strings.TrimSpace(d.label)
	return err
}

// checkBlank is the one guard before anything is formatted. The root disk always fails it.
func (d disk) checkBlank() error {
	partitions, _ := filepath.Glob(d.sys + "/*/partition")
	holders, _ := os.ReadDir(d.sys + "/holders")
	var why string
	switch {
	case d.kind != "":
		why = "holds a signature of " + d.kind
	case attribute(d.sys, "partition") != "":
		why = "is a partition, and not a whole disk"
	case len(partitions) > 0:
		why = "has partitions"
	case len(holders) > 0:
		why = "is part of " + holders[0].Name()
	default:
		// The kernel refuses this while anything has the disk mounted or claimed, in any namespace.
		claim, err := os.OpenFile(d.path, os.O_RDONLY|os.O_EXCL, 0)
		if err == nil {
			return claim.Close()
		} else if why = "is in use"; !errors.Is(err, syscall.EBUSY) {
			return err
		}
	}
	return bootstrap.Failf(bootstrap.HostSetupFailed, "%s %s, so nodeboot leaves it alone", d.path, why).
		WithHint("nodeboot formats only blank disks. Choose another, or wipe this one yourself if its data is of no use.")
}

// blank returns the disks that may be formatted. One that was named must be, and others are passed over.
func (h Host) blank(disks []disk, named bool) ([]disk, error) {
	var blank []disk
	for _, d := range disks {
		if err := d.checkBlank(); err == nil {
			blank = append(blank, d)
		} else if named {
			return nil, err
		} else {
			h.Note(err.Error())
		}
	}
	return blank, nil
}

func paths(disks []disk) []string {
	paths := make([]string, len(disks))
	for i, d := range disks {
		paths[i] = d.path
	}
	return paths
}
