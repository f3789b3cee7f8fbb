package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// This file finds out which disk is which: the one that a path means, and those that are lost on a stop.

// attachTimeout is how long a named disk may take to appear.
const attachTimeout = 30 * time.Second

// EC2 is what the metadata service knows of an instance's disks. It is nil on any other machine.
type EC2 interface {
	// BlockDevices maps the names of the block device mapping, such as ebs1 or ephemeral0, to devices such as sdb.
	BlockDevices(ctx context.Context) (map[string]string, error)
}

// instanceStoreModel matches the whole of what AWS, GCE and Azure call the disks that are lost on a stop.
// A persistent disk's model can start in the same way: GCE's is nvme_card-pd.
var instanceStoreModel = regexp.MustCompile(
	`^((Amazon EC2 NVMe )?Instance Storage|nvme_card\d*|EphemeralDisk|(Microsoft )?NVMe Direct Disk( v\d+)?)$`)

// onceInstanceStore is the looser rule by which the first release chose. What it formatted must still be found.
var onceInstanceStore = regexp.MustCompile(`Instance Storage|nvme_card|EphemeralDisk|NVMe Direct Disk`)

// isInstanceStore decides by a disk's model. Xen's disks have none, so there it goes by the block device mapping.
func isInstanceStore(name, model string, mapping map[string]string) bool {
	if !isXen(name) {
		return instanceStoreModel.MatchString(model)
	}
	ephemeral := false
	for role, device := range mapping {
		if xenName(device) != name {
			continue
		}
		// A mapping may list instance store that the instance type does not have, under a name that EBS has taken.
		if !strings.HasPrefix(role, "ephemeral") {
			return false
		}
		ephemeral = true
	}
	return ephemeral
}

func isXen(name string) bool { return strings.HasPrefix(name, "xvd") }

// xenName returns what the kernel calls a device of the block device mapping under Xen: xvdb for /dev/sdb.
func xenName(device string) string {
	name := filepath.Base(device)
	if letters, isSCSI := strings.CutPrefix(name, "sd"); isSCSI {
		return "xvd" + letters
	}
	return name
}

// disksOfKind lists the real, writable disks of a kind: instance-store or unused.
func (in inspector) disksOfKind(ctx context.Context, kind string) ([]disk, error) {
	disks := realDisks(in.runner.Root)
	var mapping map[string]string
	hasXen := slices.ContainsFunc(disks, func(d disk) bool { return isXen(filepath.Base(d.path)) })
	if hasXen && in.ec2 != nil {
		var err error
		mapping, err = in.ec2.BlockDevices(ctx)
		if err != nil {
			return nil, fmt.Errorf("cannot tell which disks are instance store: %w", err)
		}
	}
	wantsLocal := kind == config.InstanceStore
	var found []disk
	for _, d := range disks {
		model := attribute(d.sys, "device", "model")
		isOfKind := isInstanceStore(filepath.Base(d.path), model, mapping) == wantsLocal
		if isOfKind || onceInstanceStore.MatchString(model) == wantsLocal {
			d.onlyIfOurs = !isOfKind
			found = append(found, d)
		}
	}
	return found, nil
}

func realDisks(root layout.Root) []disk {
	var disks []disk
	devices, _ := filepath.Glob(root.Path("/sys/block/*/device")) // loop, md, dm and zram have none
	for _, device := range devices {
		sys := filepath.Dir(device)
		d := disk{path: "/dev/" + filepath.Base(sys), sys: sys}
		if isUsable(root, d) {
			disks = append(disks, d)
		}
	}
	return disks
}

func isUsable(root layout.Root, d disk) bool {
	if _, err := os.Stat(root.Path(d.path)); err != nil {
		return false
	}
	return diskSize(d.sys) > 0 && attribute(d.sys, "ro") != "1" && attribute(d.sys, "removable") != "1"
}

func (in inspector) namedDisks(ctx context.Context, devices []string, optional bool) ([]disk, error) {
	var disks []disk
	for _, name := range devices {
		if _, err := in.resolve(name); errors.Is(err, fs.ErrNotExist) && optional {
			continue
		}
		d, err := in.waitForDisk(ctx, name)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(disks, func(other disk) bool { return other.sys == d.sys }) {
			return nil, fmt.Errorf("%s names a disk for the second time", name)
		}
		disks = append(disks, d)
	}
	return disks, nil
}

func (in inspector) waitForDisk(ctx context.Context, name string) (disk, error) {
	ctx, cancel := context.WithTimeout(ctx, attachTimeout)
	defer cancel()
	var path string
	err := retry.Poll(ctx, func() (err error) {
		path, err = in.resolve(name)
		return err
	})
	if err != nil {
		return disk{}, err
	}
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return disk{}, fmt.Errorf("%s: %w", path, err)
	}
	if stat.Mode&unix.S_IFMT != unix.S_IFBLK {
		return disk{}, fmt.Errorf("%s is not a block device", path)
	}
	sys := fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(stat.Rdev), unix.Minor(stat.Rdev))
	return disk{path: path, sys: sys}, nil
}

// FindDisk returns the device file that a path in the config means.
func (h Host) FindDisk(name string) (string, error) { return h.inspector().resolve(name) }

// mappingName matches the names under which EC2 attaches a volume.
var mappingName = regexp.MustCompile(`^/dev/(sd|xvd)[a-z]{1,2}$`)

// resolve returns the device file for a path. On EC2, the kernel
// does not use the name that a volume was attached under, and only some images link to it.
func (in inspector) resolve(name string) (string, error) {
	root := in.runner.Root
	_, err := os.Stat(root.Path(name))
	if !errors.Is(err, fs.ErrNotExist) || in.ec2 == nil || !mappingName.MatchString(name) {
		return name, err
	}
	var controllers []controller
	for _, d := range realDisks(root) {
		kernelName := filepath.Base(d.path)
		if kernelName == xenName(name) {
			return d.path, nil
		}
		if !strings.HasPrefix(kernelName, "nvme") {
			continue
		}
		c, err := identifyController(root, d.path)
		if err != nil {
			return "", err
		}
		controllers = append(controllers, c)
	}
	return attachedAs(name, controllers)
}

// attachedAs finds the EBS volume that was attached under a name.
func attachedAs(name string, controllers []controller) (string, error) {
	var others []string
	for _, c := range controllers {
		if c.attachedAs == name {
			return c.path, nil
		}
		others = append(others, c.String())
	}
	if len(others) == 0 {
		return "", fmt.Errorf("%s: %w", name, syscall.ENOENT)
	}
	return "", fmt.Errorf("%s: %w; the NVMe disks are %s", name, syscall.ENOENT, strings.Join(others, ", "))
}
