package host

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/systemd"
)

// This file has host.mounts: filesystems that nodeboot does not make. storage.go has those that it does.

// mountMark tells their lines in fstab from those of host.storage.
const mountMark = "x-nodeboot.mount"

func hasMountMark(line string) bool {
	fields := strings.Fields(line)
	return len(fields) > 3 && strings.Contains(fields[3], mountMark)
}

// RemoteTypes are filesystems on servers. Each needs a helper, such as mount.nfs.
var RemoteTypes = []string{"efs", "nfs", "nfs4", "cifs", "lustre", "glusterfs", "ceph"}

// IsRemote reports whether a mount comes from a server.
func IsRemote(m config.Mount) bool {
	isPath := strings.HasPrefix(m.Source, "/") && !strings.HasPrefix(m.Source, "//")
	isRemoteType := slices.Contains(RemoteTypes, m.Type)
	return isRemoteType || !isPath && (strings.Contains(m.Source, ":") || strings.HasPrefix(m.Source, "//"))
}

// FstabLine returns the line for an entry.
func FstabLine(m config.Mount) string {
	options := cmp.Or(m.Options, "defaults") + ",nofail," + mountMark
	if IsRemote(m) {
		options += ",_netdev"
	} else {
		options += beforeNodeServices()
	}
	fields := []string{escapeField(m.Source), escapeField(string(m.Path)), cmp.Or(m.Type, "auto"), options, "0", "0"}
	return strings.Join(fields, " ")
}

// MountPoint is a path of host.mounts.
type MountPoint struct {
	Host Host
	Path string
}

// MountState is what there is at a MountPoint.
type MountState struct {
	// Source is what is mounted there, or "".
	Source string
	// Line is ours in fstab, or "". HasOtherLine says that host.storage or somebody else has one.
	Line         string
	HasOtherLine bool
	// HasFiles is set for a directory that is no mount, and is not empty.
	HasFiles bool
}

// Inspect changes nothing.
func (p MountPoint) Inspect() MountState {
	state := MountState{Source: mountSource(p.Host.Root, p.Path)}
	isForPath := func(line string) bool { return isLineFor(line, p.Path) }
	ours, others := readFstab(p.Host.Root)
	state.HasOtherLine = slices.ContainsFunc(others, isForPath)
	if i := slices.IndexFunc(ours, isForPath); i >= 0 && hasMountMark(ours[i]) {
		state.Line = ours[i]
	} else if i >= 0 {
		state.HasOtherLine = true
	}
	if state.Source == "" {
		entries, _ := os.ReadDir(p.Host.Root.Path(p.Path)) // it may not exist yet
		state.HasFiles = len(entries) > 0
	}
	return state
}

// SetLine changes what later boots mount. With "" they mount nothing.
func (p MountPoint) SetLine(ctx context.Context, line string) error {
	if line == "" && p.Inspect().Line == "" {
		return nil // a line of host.storage stays
	}
	return setFstabLine(ctx, p.Host, p.Path, line)
}

// Mount mounts an entry whose line is set. It goes through systemd where that runs: on a later boot, systemd may
// be mounting it just now, and a helper's daemon belongs in the mount's unit.
func (p MountPoint) Mount(ctx context.Context, m config.Mount) error {
	h := p.Host
	path := h.Root.Path(p.Path)
	if err := h.makeDirs(ctx, path); err != nil {
		return err
	}
	if !h.HasSystemd() {
		options := cmp.Or(m.Options, "defaults")
		return runUnlessTrial(ctx, h.Runner, "mount", "-t", cmp.Or(m.Type, "auto"), "-o", options, m.Source, path)
	}
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	name := unit.UnitNamePathEscape(path) + ".mount"
	err = h.Systemd(ctx, func(manager *systemd.Manager) error {
		if found, _ := manager.Inspect(ctx, name); !found.Exists || found.Stale { // a kill may have come before the reload
			if err := manager.Reload(ctx); err != nil {
				return err
			}
		}
		return manager.Start(ctx, name)
	})
	if err != nil {
		return bootstrap.Failf(bootstrap.HostSetupFailed, "cannot mount %s: %w", m.Source, err).
			WithStderr(h.Journal(ctx, name))
	}
	return nil
}

// Unmount fails if the filesystem is in use.
func (p MountPoint) Unmount(ctx context.Context) error {
	return runUnlessTrial(ctx, p.Host.Runner, "umount", p.Host.Root.Path(p.Path))
}

// ourMountPoints returns the paths of host.mounts that fstab has, the last first.
func ourMountPoints(root layout.Root) []string {
	lines, _ := readFstab(root)
	var paths []string
	for _, line := range slices.Backward(lines) {
		if hasMountMark(line) {
			paths = append(paths, unescapeField(strings.Fields(line)[1]))
		}
	}
	return paths
}

// UnmountAll detaches all of host.mounts, and takes them out of fstab.
func UnmountAll(ctx context.Context, h Host) error {
	var errs []error
	for _, path := range ourMountPoints(h.Root) {
		var err error
		if mountSource(h.Root, path) != "" && !h.Root.Confined() {
			_, err = h.Output(ctx, "umount", "--lazy", path)
		}
		if err == nil {
			err = setFstabLine(ctx, h, path, "")
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// DescribeUnmounts says what UnmountAll would remove.
func DescribeUnmounts(root layout.Root) []string {
	var found []string
	for _, path := range ourMountPoints(root) {
		found = append(found, "the mount on "+path+"; its data stays")
	}
	return found
}
