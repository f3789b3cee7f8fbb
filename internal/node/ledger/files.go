package ledger

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// Files is how a Ledger reaches the managed files. The model test has a simulated one.
type Files interface {
	Stamp(path string, byContent bool) (Stamp, error)
	// BackUp keeps a file or a link under a name, and returns where.
	BackUp(path, name string) (backup string, err error)
	// Restore replaces what is at a path with a backup, which stays.
	Restore(backup, path string) error
	// RestoreDir makes a directory if need be, and gives it a mode and an owner.
	RestoreDir(path string, stamp Stamp) error
	// Remove removes a file, a link or an empty directory.
	Remove(path string) error
	// SyncNames makes it durable that these paths were made, replaced or removed.
	SyncNames(paths []string) error
}

// ErrStays is wrapped by the error for a path that is rightly left as it is.
var ErrStays = errors.New("it stays")

type stays string

func (s stays) Error() string { return string(s) }

func (stays) Is(target error) bool { return target == ErrStays }

// OS is the machine's own files. A backup is a hard link where it can be, and else a copy.
type OS struct {
	Root layout.Root
	// Writer is as in atomicfile.PendingName.
	Writer string
	// Label gives a path that was made anew its SELinux label.
	Label func(path string)
}

// Stamp implements Files.
func (OS) Stamp(path string, byContent bool) (Stamp, error) { return StampOf(path, byContent) }

// BackUp implements Files. What was only in memory, as a secret may be, stays there.
func (o OS) BackUp(path, name string) (string, error) {
	dir := o.Root.Path(layout.Backups)
	var filesystem unix.Statfs_t
	if unix.Statfs(filepath.Dir(path), &filesystem) == nil && filesystem.Type == unix.TMPFS_MAGIC {
		dir = o.Root.Path(layout.BackupsInMemory)
	}
	if _, err := os.Stat(dir); err != nil {
		if err := errors.Join(os.MkdirAll(dir, 0o700), atomicfile.SyncDir(filepath.Dir(dir))); err != nil {
			return "", err
		}
	}
	backup := filepath.Join(dir, name)
	_, err := linkOrCopy(path, backup)
	return backup, err
}

// Restore implements Files.
func (o OS) Restore(backup, path string) error {
	if err := checkPlace(path); err != nil {
		return err
	}
	pending := atomicfile.PendingName(path, o.Writer)
	if err := os.RemoveAll(pending); err != nil {
		return err
	}
	defer os.Remove(pending)
	copied, err := linkOrCopy(backup, pending)
	if err != nil {
		return err
	}
	if err := os.Rename(pending, path); err != nil {
		return err
	}
	if copied {
		o.Label(path)
	}
	return nil
}

// RestoreDir implements Files.
func (o OS) RestoreDir(path string, stamp Stamp) error {
	if err := checkPlace(path); err != nil {
		return err
	}
	opened, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if errors.Is(err, fs.ErrNotExist) {
		defer o.Label(path)
		return atomicfile.MakeDir(path, stamp.Mode, atomicfile.Owner{UID: stamp.UID, GID: stamp.GID})
	}
	if err != nil {
		return err
	}
	defer opened.Close()
	return errors.Join(opened.Chown(stamp.UID, stamp.GID), opened.Chmod(stamp.Mode))
}

// Remove implements Files.
func (OS) Remove(path string) error {
	if err := checkPlace(path); err != nil {
		return err
	}
	err := os.Remove(path)
	if errors.Is(err, syscall.ENOTEMPTY) || errors.Is(err, syscall.EEXIST) || errors.Is(err, syscall.EBUSY) {
		return stays("it is in use")
	}
	return err
}

// SyncNames implements Files.
func (OS) SyncNames(paths []string) error {
	synced := map[string]bool{}
	for _, path := range paths {
		dir := filepath.Dir(path)
		if synced[dir] {
			continue
		}
		synced[dir] = true
		err := atomicfile.SyncDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
			return err
		}
	}
	return nil
}

// checkPlace refuses a path that leads elsewhere than it did when it was recorded.
func checkPlace(path string) error {
	resolved, err := filepath.EvalSymlinks(filepath.Dir(path))
	if err == nil && resolved != filepath.Dir(path) {
		return stays("a directory above it has become a link")
	}
	return err
}

// linkOrCopy gives a copy the same Stamp, and syncs it.
func linkOrCopy(from, to string) (copied bool, err error) {
	if os.Link(from, to) == nil {
		return false, nil
	}
	info, err := os.Lstat(from)
	if err != nil {
		return false, err
	}
	owner := atomicfile.OwnerOf(info)
	if target, err := os.Readlink(from); err == nil {
		return true, errors.Join(os.Symlink(target, to), os.Lchown(to, owner.UID, owner.GID))
	}
	if err := copyFile(from, to, info); err != nil {
		return false, errors.Join(err, os.RemoveAll(to))
	}
	return true, nil
}

func copyFile(from, to string, info fs.FileInfo) error {
	source, err := openRegular(from)
	if err != nil {
		return err
	}
	defer source.Close()
	file, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := io.Copy(file, source); err != nil {
		return err
	}
	owner := atomicfile.OwnerOf(info)
	modified := unix.NsecToTimespec(info.ModTime().UnixNano())
	return errors.Join(
		file.Chown(owner.UID, owner.GID),
		file.Chmod(info.Mode()),
		unix.UtimesNanoAt(unix.AT_FDCWD, to, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW),
		file.Sync(),
	)
}
