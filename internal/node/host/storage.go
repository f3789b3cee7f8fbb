package host

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/node/program"
)

const fstab = "/etc/fstab"

// labelFor names a filesystem, and its array, after its mount point. That is how
// later boots know it, so it is part of what a release stores. xfs allows 12 characters.
func labelFor(mount config.Path) string {
	sum := sha256.Sum256([]byte(mount))
	return fmt.Sprintf("nb-%x", sum[:4])
}

// Mount has a filesystem of ours mounted, and first makes it if the disks are blank, as instance store is after a stop.
// A node in service takes no unused disk in place of a plain directory: the disk is a workload's, and the directory holds data.
func (h Host) Mount(ctx context.Context, s config.Storage, inService bool) error {
	if h.Root.Confined() {
		return fmt.Errorf("%w, disks too", program.ErrConfined)
	}
	label, filesystem, mount := labelFor(s.Mount), cmp.Or(s.Filesystem, "ext4"), string(s.Mount)
	if mounted, err := h.mountedOurs(ctx, mount, label); mounted || err != nil {
		return err
	}
	disks, named, err := h.findDisks(ctx, s.Devices, s.Optional)
	if err != nil {
		return err
	}
	ours := slices.DeleteFunc(slices.Clone(disks), func(d disk) bool { return !strings.HasSuffix(d.label, label) })
	switch {
	case len(ours) > 0 && ours[0].kind == "linux_raid_member":
		ours, err = h.array(ctx, label, "--assemble", paths(ours))
	case len(ours) == 0 && inService && s.Optional && s.Devices[0] == config.Unused:
	case len(ours) == 0:
		if ours, err = h.blank(disks, named); len(ours) > 1 && filesystem != "btrfs" {
			ours, err = h.array(ctx, label, "--create", append([]string{"--run", "--level=0", "--name=" + label, "--raid-devices=" + strconv.Itoa(len(ours))}, paths(ours)...))
		}
	}
	if err == nil && len(ours) == 0 {
		if !s.Optional {
			return fmt.Errorf("this machine has no blank disk that is %s", s.Devices[0])
		}
		h.Note("there is no such disk, so " + mount + " is a plain directory")
		return os.MkdirAll(mount, 0o755)
	}
	if err == nil && ours[0].label != label {
		err = h.format(ctx, ours, filesystem, label)
		ours[0].kind = filesystem
	}
	if err != nil {
		return err
	}
	return h.mount(ctx, ours, mount, s.Options, label)
}

// mountedOurs reports whether our filesystem is mounted there. Any other one is an error.
func (h Host) mountedOurs(ctx context.Context, mount, label string) (bool, error) {
	if target, err := filepath.EvalSymlinks(mount); err == nil {
		mount = target
	}
	var source string
	for line := range strings.Lines(attribute("/proc/self/mounts")) {
		if fields := strings.Fields(line); len(fields) > 1 && fields[1] == escapeField(mount) {
			source = fields[0]
		}
	}
	if d := (disk{path: source}); source == "" || h.probe(ctx, &d) == nil && d.label == label {
		return source != "", nil
	}
	return false, fmt.Errorf("%s is mounted on %s already, and nodeboot did not make it", source, mount)
}

// array has mdadm create or assemble our RAID, unless udev has done that, and returns it as the only disk.
func (h Host) array(ctx context.Context, label, verb string, args []string) ([]disk, error) {
	path := "/dev/md/" + label
	if found, _ := filepath.Glob("/dev/md/*" + label + "*"); verb == "--assemble" && len(found) > 0 {
		path = found[0] // udev puts a host name before it, or a number after
	} else if err := h.Run(ctx, "mdadm", append([]string{verb, path}, args...)...); err != nil {
		return nil, err
	}
	disks, _, err := h.findDisks(ctx, []string{path}, false)
	return disks, err
}

func (h Host) format(ctx context.Context, disks []disk, filesystem, label string) error {
	if _, err := h.blank(disks, true); err != nil {
		return err
	}
	// No flag forces anything, so that mkfs has its own say too. A new disk needs no discard, which can take minutes.
	args := append([]string{"-q", "-L", label}, map[string][]string{"ext4": {"-E", "nodiscard"}, "xfs": {"-K"}, "btrfs": {"-K"}}[filesystem]...)
	if len(disks) > 1 {
		args = append(args, "-d", "raid0", "-m", "raid0")
	}
	return h.Run(ctx, "mkfs."+filesystem, append(args, paths(disks)...)...)
}

func (h Host) mount(ctx context.Context, disks []disk, mount, options, label string) error {
	uuid, err := h.Output(ctx, "blkid", "-p", "-s", "UUID", "-o", "value", disks[0].path)
	if err = errors.Join(err, os.MkdirAll(mount, 0o755)); err != nil {
		return err
	}
	options = cmp.Or(options, "defaults")
	atBoot := options + ",nofail,x-systemd.device-timeout=10s"
	for _, runtime := range runtimes { // nofail alone would let them start on the directory beneath
		atBoot += ",x-systemd.before=" + runtime
	}
	entry := fmt.Sprintf("UUID=%s %s %s %s 0 0", uuid, escapeField(mount), disks[0].kind, atBoot)
	changed, err := h.editBlock(fstab, func(lines []string) []string {
		if i := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, " "+escapeField(mount)+" ") }); i >= 0 {
			return slices.Replace(lines, i, i+1, entry)
		}
		return append(lines, entry)
	})
	if changed && err == nil {
		err = h.refresh(ctx) // or systemd, which still waits for the old UUID, would unmount the new one
	}
	if err != nil {
		return err
	}
	for _, d := range disks[1:] {
		options += ",device=" + d.path
	}
	err = h.Run(ctx, "mount", "-t", disks[0].kind, "-o", options, disks[0].path, mount)
	if mounted, _ := h.mountedOurs(ctx, mount, label); mounted {
		return nil // systemd may have been quicker
	}
	return err
}

// escapeField writes a path as fstab and /proc/self/mounts have it.
func escapeField(path string) string {
	return strings.NewReplacer(`\`, `\134`, " ", `\040`, "\t", `\011`).Replace(path)
}
