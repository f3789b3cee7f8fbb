package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// Outcome says what Mount or Swap did. With an error it is 0, which is none of the constants.
type Outcome int

const (
	// NoDisk means that a plain directory stands in for an optional disk.
	NoDisk Outcome = iota + 1
	// Reused means that what was there already is in use.
	Reused
	// Created means that it was formatted or made now.
	Created
)

// Mount mounts a filesystem of ours. It first makes one if the disks are blank, as instance store is after a stop.
func (h Host) Mount(ctx context.Context, s config.Storage, history History) (Outcome, error) {
	if h.Root.Confined() {
		return 0, fmt.Errorf("%w, disks too", program.ErrConfined)
	}
	v := newVolume(h, s)
	mounted, err := v.isMounted(ctx)
	if err != nil {
		return 0, err
	}
	if mounted {
		// An attempt that was cut off may have left its mark, or a service stopped.
		return outcomeOf(Reused, errors.Join(v.forgetUnfinished(), serviceDirOf(v).start(ctx)))
	}
	found, err := v.find(ctx, s.Devices, s.Optional)
	if err != nil {
		return 0, err
	}
	return v.apply(ctx, planStorage(found, s, history))
}

// volume carries out the plan for one entry of host.storage.
type volume struct {
	host       Host
	inspector  inspector
	mountPoint string
	label      string
	filesystem string
	options    string
}

func newVolume(h Host, s config.Storage) volume {
	return volume{
		host:       h,
		inspector:  h.inspector(),
		mountPoint: string(s.Mount),
		label:      labelFor(s.Mount),
		filesystem: FilesystemOf(s),
		options:    cmp.Or(s.Options, "defaults"),
	}
}

func (v volume) apply(ctx context.Context, plan storagePlan) (Outcome, error) {
	for _, reason := range plan.skipped {
		v.host.Note(reason)
	}
	if plan.err != nil {
		return 0, plan.err
	}
	switch plan.action {
	case useDirectory:
		v.host.Note("there is no such disk, so " + v.mountPoint + " is a plain directory")
		return outcomeOf(NoDisk, v.makeMountPoint(ctx))
	case mountExisting:
		return outcomeOf(Reused, v.mount(ctx, plan.disks, plan.disks[0].kind))
	case formatDisks:
		if err := v.format(ctx, plan.disks); err != nil {
			return 0, err
		}
		return outcomeOf(Created, v.mount(ctx, plan.disks, v.filesystem))
	case assembleArray:
		path, err := v.assembleArray(ctx, plan.disks)
		if err != nil {
			return 0, err
		}
		return v.useArray(ctx, path)
	case createArray:
		path, err := v.createArray(ctx, plan.disks)
		if err != nil {
			return 0, err
		}
		return v.useArray(ctx, path)
	}
	return 0, fmt.Errorf("unknown storage action %q", plan.action)
}

// outcomeOf returns the outcome of a last action, or only its error.
func outcomeOf(outcome Outcome, err error) (Outcome, error) {
	if err != nil {
		return 0, err
	}
	return outcome, nil
}

// isMounted reports whether our filesystem is on the mount point. Any other one there is an error.
func (v volume) isMounted(ctx context.Context) (bool, error) {
	source := mountSource(v.host.Root, v.mountPoint)
	if source == "" {
		return false, nil
	}
	if _, label, err := v.inspector.signature(ctx, source); err == nil && label == v.label {
		return true, nil
	}
	return false, fmt.Errorf("%s is mounted on %s already, and nodeboot did not make it", source, v.mountPoint)
}

// assembleArray assembles our array, unless udev has done that, and returns its path.
func (v volume) assembleArray(ctx context.Context, members []disk) (string, error) {
	// udev puts a host name before the label, or a number after it.
	if found, _ := filepath.Glob("/dev/md/*" + v.label + "*"); len(found) > 0 {
		return found[0], nil
	}
	path := "/dev/md/" + v.label
	args := []string{"--assemble", path}
	return path, v.host.Run(ctx, "mdadm", append(args, paths(members)...)...)
}

// createArray makes a RAID 0 of blank disks, and returns its path.
func (v volume) createArray(ctx context.Context, members []disk) (string, error) {
	if err := v.inspector.requireBlank(ctx, members...); err != nil {
		return "", err
	}
	path := "/dev/md/" + v.label
	return path, v.create(ctx, "mdadm", func(uuid string) []string {
		args := []string{
			"--create", path, "--run", "--level=0", "--name=" + v.label, "--uuid=" + uuid,
			"--raid-devices=" + strconv.Itoa(len(members)),
		}
		return append(args, paths(members)...)
	})
}

// useArray mounts a running array. What it holds can be inspected only now, so it gets a plan of its own.
func (v volume) useArray(ctx context.Context, path string) (Outcome, error) {
	found, err := v.find(ctx, []string{path}, false)
	if err != nil {
		return 0, err
	}
	return v.apply(ctx, planArray(found[0], v.label))
}

func (v volume) format(ctx context.Context, disks []disk) error {
	if err := v.inspector.requireBlank(ctx, disks...); err != nil {
		return err
	}
	if v.host.BeforeFormat != nil {
		if err := v.host.BeforeFormat(); err != nil {
			return err
		}
	}
	return v.create(ctx, "mkfs."+v.filesystem, func(uuid string) []string {
		return mkfsArgs(v.filesystem, v.label, uuid, disks)
	})
}

// mkfsArgs has no force flag, so that the checks of mkfs apply too.
// It turns discard off: a new disk needs none, and it can take minutes.
func mkfsArgs(filesystem, label, uuid string, disks []disk) []string {
	args := []string{"-q", "-L", label}
	switch filesystem {
	case "ext4":
		args = append(args, "-U", uuid, "-E", "nodiscard")
	case "xfs":
		args = append(args, "-m", "uuid="+uuid, "-K")
	case "btrfs":
		args = append(args, "-U", uuid, "-K")
	}
	if len(disks) > 1 {
		args = append(args, "-d", "raid0", "-m", "raid0")
	}
	return append(args, paths(disks)...)
}

func (v volume) makeMountPoint(ctx context.Context) error {
	return v.host.makeDirs(ctx, v.mountPoint)
}

// mount puts the filesystem on the disks in the place of the directory, with no service at work in that meanwhile.
func (v volume) mount(ctx context.Context, disks []disk, filesystem string) error {
	if err := v.makeMountPoint(ctx); err != nil {
		return err
	}
	service := serviceDirOf(v)
	if err := service.stop(ctx); err != nil {
		return err
	}
	err := service.carryOver(ctx, disks, filesystem)
	if err == nil {
		err = v.host.Labelling(ctx, v.mountPoint, func() error { return v.mountInPlace(ctx, disks, filesystem) })
	}
	return errors.Join(err, service.start(ctx))
}

// mountInPlace adds the filesystem to fstab, and mounts it.
func (v volume) mountInPlace(ctx context.Context, disks []disk, filesystem string) error {
	uuid, err := v.inspector.uuid(ctx, disks[0].path)
	if err != nil {
		return err
	}
	if err := v.addToFstab(ctx, uuid, filesystem); err != nil {
		return err
	}
	err = v.mountAt(ctx, v.mountPoint, disks, filesystem)
	if mounted, _ := v.isMounted(ctx); mounted {
		return nil // systemd may have mounted it first
	}
	return err
}

// mountAside mounts the filesystem where nothing else sees it, for as long as use runs.
func (v volume) mountAside(ctx context.Context, disks []disk, filesystem string, use func(top string) error) error {
	top := layout.RunDir + "/mount-" + v.label
	_ = unix.Unmount(top, 0) // an attempt that was cut off may have left it mounted
	if err := os.MkdirAll(top, 0o700); err != nil {
		return err
	}
	defer os.Remove(top)
	if err := v.mountAt(ctx, top, disks, filesystem); err != nil {
		return err
	}
	err := use(top)
	return errors.Join(err, unix.Unmount(top, 0))
}

func (v volume) mountAt(ctx context.Context, path string, disks []disk, filesystem string) error {
	options := v.options
	for _, d := range disks[1:] {
		options += ",device=" + d.path
	}
	return v.host.Run(ctx, "mount", "-t", filesystem, "-o", options, disks[0].path, path)
}

// addToFstab adds the entry for the mount point, or replaces an earlier one.
func (v volume) addToFstab(ctx context.Context, uuid, filesystem string) error {
	options := v.options + ",nofail,x-systemd.device-timeout=10s" + beforeNodeServices()
	line := fmt.Sprintf("UUID=%s %s %s %s 0 0", uuid, escapeField(v.mountPoint), filesystem, options)
	return setFstabLine(ctx, v.host, v.mountPoint, line)
}
