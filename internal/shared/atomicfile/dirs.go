package atomicfile

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Owner is a user and a group by number. -1 leaves either as the kernel makes it.
type Owner struct{ UID, GID int }

// Unchanged is the Owner that changes nothing.
var Unchanged = Owner{-1, -1}

// Over returns the owner that a file has once this one is set over its present one.
func (o Owner) Over(present Owner) Owner {
	if o.UID >= 0 {
		present.UID = o.UID
	}
	if o.GID >= 0 {
		present.GID = o.GID
	}
	return present
}

// MakeDirs creates a directory and those above it. New ones have mode 0755 whatever the umask, and the owner.
func MakeDirs(path string, owner Owner) error {
	info, err := os.Stat(path)
	if err == nil && !info.IsDir() {
		return &fs.PathError{Op: "mkdir", Path: path, Err: syscall.ENOTDIR}
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MakeDirs(filepath.Dir(path), owner); err != nil {
		return err
	}
	return MakeDir(path, 0o755, owner)
}

// MakeDir creates a directory that has its mode and owner from the moment that it appears.
// If another has appeared there meanwhile, that one stays.
func MakeDir(path string, mode fs.FileMode, owner Owner) error {
	pending := filepath.Join(filepath.Dir(path), ".nodeboot-"+rand.Text())
	if err := os.Mkdir(pending, 0o700); err != nil {
		return &fs.PathError{Op: "mkdir", Path: path, Err: errors.Unwrap(err)}
	}
	defer os.Remove(pending)
	dir, err := os.OpenFile(pending, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	info, err := dir.Stat()
	if err != nil {
		return err
	}
	inherited := info.Mode() & fs.ModeSetgid
	if err := errors.Join(dir.Chown(owner.UID, owner.GID), dir.Chmod(mode|inherited)); err != nil {
		return err
	}
	err = renameNew(pending, path)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// renameNew replaces nothing. A plain rename would replace an empty directory that another writer is about to use.
func renameNew(from, to string) error {
	err := unix.Renameat2(unix.AT_FDCWD, from, unix.AT_FDCWD, to, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOSYS) { // as on NFS
		plainRenames.Lock()
		defer plainRenames.Unlock()
		return os.Rename(from, to) // which looks for a directory first
	}
	if err != nil {
		return &fs.PathError{Op: "mkdir", Path: to, Err: err}
	}
	return nil
}

var plainRenames sync.Mutex
