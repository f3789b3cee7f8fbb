package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// ErrOtherDisk is wrapped by an error of SyncAll where only disks have failed that hold
// neither the system nor the state. It would not help those if a step ran again.
var ErrOtherDisk = errors.New("a data disk cannot be synced")

// SyncAll implements FS. Unlike sync(2), it never waits for a file server.
// Under a root it syncs only the filesystem of that root.
func (o OS) SyncAll() error {
	if err := atomicfile.SyncFilesystem(o.Root.Path(layout.StateDir)); err != nil || o.Root.Confined() {
		return err
	}
	mountInfo, _ := os.ReadFile("/proc/self/mountinfo") // without /proc, only the state's filesystem is known
	return syncMounts(localMounts(string(mountInfo)), atomicfile.SyncFilesystem)
}

// systemMounts are the mount points that hold the system, where they are filesystems of their own.
var systemMounts = []string{"/", "/boot", "/etc", "/opt", "/usr", "/usr/local", "/var"}

func syncMounts(mountPoints []string, sync func(string) error) error {
	var others []error
	for _, mountPoint := range mountPoints {
		err := sync(mountPoint)
		switch {
		case err == nil || isOutOfReach(err):
		case slices.Contains(systemMounts, mountPoint):
			return err
		default:
			others = append(others, err)
		}
	}
	if len(others) > 0 {
		return fmt.Errorf("%w: %w", ErrOtherDisk, errors.Join(others...))
	}
	return nil
}

// isOutOfReach recognises a mount that has just gone, is a single file, or is closed to this user.
func isOutOfReach(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.ENOTDIR)
}

var localTypes = []string{"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs", "bcachefs", "vfat"}

// localMounts returns one mount point for each writable local filesystem in /proc/self/mountinfo.
// It prefers one of systemMounts, and leaves out the volumes of pods, whose writes are not a step's.
func localMounts(mountInfo string) []string {
	var mountPoints []string
	indexOf := map[string]int{}
	for line := range strings.Lines(mountInfo) {
		front, back, _ := strings.Cut(line, " - ")
		mount := strings.Fields(front)
		filesystem := strings.Fields(back)
		if len(mount) < 6 || len(filesystem) == 0 {
			continue
		}
		device := mount[2]
		mountPoint := unescape(mount[4])
		writable := strings.HasPrefix(mount[5], "rw")
		local := slices.Contains(localTypes, filesystem[0]) || mountPoint == "/" && filesystem[0] == "overlay"
		if !local || !writable || strings.HasPrefix(mountPoint, "/var/lib/kubelet/") {
			continue
		}
		switch i, seen := indexOf[device]; {
		case !seen:
			indexOf[device] = len(mountPoints)
			mountPoints = append(mountPoints, mountPoint)
		case slices.Contains(systemMounts, mountPoint) && !slices.Contains(systemMounts, mountPoints[i]):
			mountPoints[i] = mountPoint
		}
	}
	return mountPoints
}

// unescape undoes the octal escapes of mountinfo, such as \040 for a space.
func unescape(path string) string {
	plain, err := strconv.Unquote(`"` + strings.ReplaceAll(path, `"`, `\"`) + `"`)
	if err != nil {
		return path
	}
	return plain
}
