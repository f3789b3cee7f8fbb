package host

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/program"
)

// sectorSize is the unit of sizes in sysfs, for every disk.
const sectorSize = 512

// disk is a whole block device, as it was when it was inspected.
type disk struct {
	// path is its device file, and sys its directory in sysfs.
	path, sys string
	size      config.Size
	// kind, label and uuid are those of its first signature, and empty for a disk that has none.
	kind, label, uuid string
	// notBlank says why it must not be formatted, such as "has partitions".
	notBlank string
	// onlyIfOurs marks one of another kind than was asked for. It is used if it has our label, and never formatted.
	onlyIfOurs bool
	// checkErr is set when it could not be checked, which also rules out formatting it.
	checkErr error
}

// blankError returns why the disk must not be formatted, or nil if it is blank. It does no I/O.
func (d disk) blankError() error {
	if d.notBlank == "" {
		return d.checkErr
	}
	return bootstrap.Failf(bootstrap.HostSetupFailed, "%s %s, so nodeboot leaves it alone", d.path, d.notBlank).
		WithHint("nodeboot formats only blank disks. Choose another, or wipe this one yourself if its data is of no use.")
}

func paths(disks []disk) []string {
	paths := make([]string, len(disks))
	for i, d := range disks {
		paths[i] = d.path
	}
	return paths
}

// isNamed reports whether the config names a device by its path, and not by a kind such as unused.
func isNamed(device string) bool { return strings.HasPrefix(device, "/") }

// inspector looks at disks. It changes nothing.
type inspector struct {
	runner program.Runner
	ec2    EC2
}

// find inspects the disks that the config selects. With optional, a named disk that is missing is skipped.
func (in inspector) find(ctx context.Context, devices []string, optional bool) (disks []disk, err error) {
	if isNamed(devices[0]) {
		disks, err = in.namedDisks(ctx, devices, optional)
	} else {
		disks, err = in.disksOfKind(ctx, devices[0])
	}
	if err != nil {
		return nil, err
	}
	for i := range disks {
		disks[i], err = in.inspect(ctx, disks[i])
		if err != nil {
			return nil, err
		}
	}
	return disks, nil
}

// inspect returns a disk with its current size and signature, and with why it is not blank.
func (in inspector) inspect(ctx context.Context, d disk) (disk, error) {
	kind, label, err := in.signature(ctx, d.path)
	if err != nil {
		return disk{}, err
	}
	d.kind, d.label = kind, label
	if label != "" { // only such a disk can be ours
		d.uuid, _ = in.uuid(ctx, d.path) // it may have none
	}
	d.size = diskSize(d.sys)
	d.notBlank, d.checkErr = whyNotBlank(d)
	return d, nil
}

// signature reads the first signature of a disk or a file.
// Unlike blkid, wipefs tells a blank disk from one that it could not read.
func (in inspector) signature(ctx context.Context, path string) (kind, label string, err error) {
	out, err := in.runner.Output(ctx, "wipefs", "--no-act", "--noheadings", "--output", "TYPE,LABEL", path)
	if err != nil {
		return "", "", err
	}
	first, _, _ := strings.Cut(out, "\n")
	kind, label, _ = strings.Cut(first, " ")
	return kind, strings.TrimSpace(label), nil
}

// uuid reads the UUID of a filesystem or an array from the disk itself, since blkid's cache may be behind.
func (in inspector) uuid(ctx context.Context, path string) (string, error) {
	return in.runner.Output(ctx, "blkid", "-p", "-s", "UUID", "-o", "value", path)
}

// requireBlank inspects disks again, and fails unless all are blank.
// It is the guard right before every command that overwrites a disk.
func (in inspector) requireBlank(ctx context.Context, disks ...disk) error {
	for _, d := range disks {
		current, err := in.inspect(ctx, d)
		if err != nil {
			return err
		}
		if err := current.blankError(); err != nil {
			return err
		}
	}
	return nil
}

// whyNotBlank returns "" for a disk that holds nothing and is not in use. The root disk always has a reason.
func whyNotBlank(d disk) (string, error) {
	partitions, _ := filepath.Glob(d.sys + "/*/partition")
	holders, _ := os.ReadDir(d.sys + "/holders")
	switch {
	case d.kind != "":
		return "holds a signature of " + d.kind, nil
	case attribute(d.sys, "partition") != "":
		return "is a partition, and not a whole disk", nil
	case len(partitions) > 0:
		return "has partitions", nil
	case len(holders) > 0:
		return "is part of " + holders[0].Name(), nil
	}
	// The kernel refuses this while anything has the disk mounted or claimed, in any namespace.
	claim, err := os.OpenFile(d.path, os.O_RDONLY|os.O_EXCL, 0)
	if errors.Is(err, syscall.EBUSY) {
		return "is in use", nil
	}
	if err != nil {
		return "", err
	}
	return "", claim.Close()
}

func diskSize(sys string) config.Size {
	sectors, _ := strconv.ParseInt(attribute(sys, "size"), 10, 64)
	return config.Size(sectors * sectorSize)
}

// attribute reads a file of sysfs or procfs. It returns "" for one that is missing.
func attribute(path ...string) string {
	text, _ := os.ReadFile(filepath.Join(path...))
	return strings.TrimSpace(string(text))
}
