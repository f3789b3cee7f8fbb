package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/systemd"
)

// This file moves the directory of a container runtime or the kubelet onto a disk. An image may
// keep things there that no node can fetch again, as EKS's does with the pause image.

// serviceDirectories lists the units that work in each such directory, in the order in which they are stopped.
var serviceDirectories = map[string][]string{
	"/var/lib/containerd": {"containerd.service"},
	"/var/lib/docker":     {"docker.socket", "docker.service"},
	"/var/lib/kubelet":    {"kubelet.service"},
}

// serviceDir is a mount point, seen as the directory of some units. For most there is none, and nothing to do.
type serviceDir struct {
	volume volume
	units  []string
}

func serviceDirOf(v volume) serviceDir {
	for dir, units := range serviceDirectories {
		if v.mountPoint == dir || strings.HasPrefix(v.mountPoint, dir+"/") {
			return serviceDir{volume: v, units: units}
		}
	}
	return serviceDir{volume: v}
}

// stoppedFile lists the units that we have stopped on this boot, so that they are started even after a crash.
func (s serviceDir) stoppedFile() string { return layout.RunDir + "/stopped-for-" + s.volume.label }

func (s serviceDir) stop(ctx context.Context) error {
	if len(s.units) == 0 || !s.volume.host.HasSystemd() {
		return nil
	}
	return s.volume.host.Systemd(ctx, func(m *systemd.Manager) error {
		for _, name := range s.units {
			if err := s.stopUnit(ctx, m, name); err != nil {
				return err
			}
		}
		return nil
	})
}

// stopUnit notes the units that require one too, since systemd passes a stop on to them, but not a start.
func (s serviceDir) stopUnit(ctx context.Context, m *systemd.Manager, name string) error {
	unit, err := m.Inspect(ctx, name)
	if err != nil || !unit.IsWanted() {
		return err
	}
	others, err := m.StoppedWith(ctx, name)
	if err != nil {
		return err
	}
	stopped := append(strings.Fields(attribute(s.stoppedFile())), name)
	for _, other := range others {
		unit, err := m.Inspect(ctx, other)
		if err != nil {
			return err
		}
		if unit.IsWanted() {
			stopped = append(stopped, other)
		}
	}
	if err := atomicfile.WriteUnsynced(s.stoppedFile(), []byte(strings.Join(stopped, " ")), 0o600); err != nil {
		return err
	}
	s.volume.host.Note("stopping " + name + " for the mount")
	return m.Stop(ctx, name)
}

func (s serviceDir) start(ctx context.Context) error {
	stopped := strings.Fields(attribute(s.stoppedFile()))
	if len(stopped) == 0 {
		return nil
	}
	return s.volume.host.Systemd(ctx, func(m *systemd.Manager) error {
		for _, name := range stopped {
			if err := s.startUnit(ctx, m, name); err != nil {
				return err
			}
		}
		return os.Remove(s.stoppedFile())
	})
}

// startUnit insists only on the directory's own units.
// Another may be ordered after this very bootstrap, or be one that cannot be started by hand.
func (s serviceDir) startUnit(ctx context.Context, m *systemd.Manager, name string) error {
	if !slices.Contains(s.units, name) {
		if err := m.StartLater(ctx, name); err != nil {
			s.volume.host.Note(fmt.Sprintf("cannot start %s again: %v", name, err))
		}
		return ctx.Err()
	}
	if err := m.Start(ctx, name); err != nil {
		return withJournal(ctx, s.volume.host.Runner, name, err)
	}
	return nil
}

// The copy is made under one name, and gets the other once it is whole and on disk. So
// the filesystem itself says how far a copy has come, whenever the power was cut.
const (
	copyingName = ".nodeboot-copying"
	copiedName  = ".nodeboot-copied"
)

// copyStage is what is left to do on a filesystem.
type copyStage string

const (
	copyAll     copyStage = "copy the directory"
	moveCopy    copyStage = "move the copy into place"
	copyNothing copyStage = "leave it as it is"
)

// planCopy decides by the names in a filesystem's top directory. One that has been in use is never written to.
func planCopy(names []string) copyStage {
	if slices.Contains(names, copiedName) {
		return moveCopy
	}
	for _, name := range names {
		if name != "lost+found" && name != copyingName {
			return copyNothing
		}
	}
	return copyAll
}

// carryOver copies what a service's directory holds onto a filesystem that is still empty.
func (s serviceDir) carryOver(ctx context.Context, disks []disk, filesystem string) error {
	if len(s.units) == 0 {
		return nil
	}
	return s.volume.mountAside(ctx, disks, filesystem, func(top string) error { return s.fill(ctx, top) })
}

func (s serviceDir) fill(ctx context.Context, top string) error {
	names, err := namesIn(top)
	if err != nil {
		return err
	}
	stage := planCopy(names)
	if stage == copyNothing {
		return nil
	}
	if stage == copyAll {
		if err := s.copyTo(ctx, top); err != nil {
			return err
		}
	}
	return moveUp(filepath.Join(top, copiedName))
}

func (s serviceDir) copyTo(ctx context.Context, top string) error {
	copying := filepath.Join(top, copyingName)
	if err := os.RemoveAll(copying); err != nil {
		return err
	}
	// cp keeps what image layers need: hard links, devices and extended attributes.
	args := []string{"--archive", "--one-file-system", "--no-target-directory", s.volume.mountPoint + "/.", copying}
	if err := s.volume.host.Run(ctx, "cp", args...); err != nil {
		return err
	}
	if err := atomicfile.SyncFilesystem(top); err != nil {
		return err
	}
	return os.Rename(copying, filepath.Join(top, copiedName))
}

// moveUp puts a directory's entries, its mode and its owner in the place of its parent's.
func moveUp(dir string) error {
	top := filepath.Dir(dir)
	names, err := namesIn(dir)
	if err != nil {
		return err
	}
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return name == "lost+found" }) {
		if err := os.Rename(filepath.Join(dir, name), filepath.Join(top, name)); err != nil {
			return err
		}
	}
	var stat syscall.Stat_t
	if err := syscall.Stat(dir, &stat); err != nil {
		return err
	}
	ownerErr := os.Chown(top, int(stat.Uid), int(stat.Gid))
	modeErr := os.Chmod(top, fs.FileMode(stat.Mode).Perm())
	if err := errors.Join(ownerErr, modeErr); err != nil {
		return err
	}
	return os.RemoveAll(dir)
}

func namesIn(dir string) ([]string, error) {
	open, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	defer open.Close()
	return open.Readdirnames(0)
}
