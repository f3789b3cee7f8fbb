// Package atomicfile replaces files so that a reader, or the machine after a
// crash, sees the old content or the new and never a part.
package atomicfile

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"
)

// File is a file that appears at its path only when it is committed.
type File struct {
	*renameio.PendingFile
	path string
	// ownDir is the directory that holds nothing but the pending file, if there is one.
	ownDir string
}

// Create starts a file with exactly the given mode, making its directory if
// need be. The caller must defer Discard.
func Create(path string, mode fs.FileMode) (*File, error) {
	dir := filepath.Dir(path)
	if err := MakeDirs(dir, Unchanged); err != nil {
		return nil, err
	}
	return create(path, dir, mode)
}

// CreateAlone is Create for a writer that makes one call at a time for the path, whose directory must exist.
// The pending file has a fixed place, so that the next call removes what a process that was killed has left.
func CreateAlone(path, writer string, mode fs.FileMode) (*File, error) {
	ownDir := PendingName(path, writer)
	if err := os.RemoveAll(ownDir); err != nil {
		return nil, err
	}
	if err := os.Mkdir(ownDir, 0o700); err != nil {
		return nil, err
	}
	file, err := create(path, ownDir, mode)
	if err != nil {
		return nil, errors.Join(err, os.Remove(ownDir))
	}
	file.ownDir = ownDir
	return file, nil
}

// PendingName returns a fixed name beside a path, which is short however long that is.
// Each writer has its own, since several machines may write one path of a shared filesystem.
func PendingName(path, writer string) string {
	sum := sha256.Sum256([]byte(filepath.Base(path) + "/" + writer))
	return filepath.Join(filepath.Dir(path), fmt.Sprintf(".nodeboot-%x", sum[:8]))
}

// create shortens the name that renameio goes by, which makes the pending file's from it by adding to it.
func create(path, tempDir string, mode fs.FileMode) (*File, error) {
	const maxName = 200
	name := filepath.Base(path)
	shortened := filepath.Join(tempDir, name[:min(len(name), maxName)])
	pending, err := renameio.NewPendingFile(shortened, renameio.WithTempDir(tempDir), renameio.WithStaticPermissions(mode))
	if err != nil {
		return nil, err
	}
	return &File{PendingFile: pending, path: path}, nil
}

// Commit puts the file in place, durably.
func (f *File) Commit() error {
	if err := f.Sync(); err != nil {
		return err
	}
	if err := f.CommitUnsynced(); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(f.path))
}

// CommitUnsynced puts the file in place without waiting for the disk, for
// content that a power cut may lose.
func (f *File) CommitUnsynced() error {
	if err := f.Close(); err != nil {
		return err
	}
	return os.Rename(f.Name(), f.path)
}

// Discard removes the file unless it was committed.
func (f *File) Discard() {
	_ = f.Cleanup() // after a commit there is nothing left to remove
	if f.ownDir != "" {
		_ = os.Remove(f.ownDir)
	}
}

// WriteFunc is Write or WriteUnsynced.
type WriteFunc func(path string, data []byte, mode fs.FileMode) error

// Write replaces the file at path, durably.
func Write(path string, data []byte, mode fs.FileMode) error {
	return write(path, data, mode, (*File).Commit)
}

// WriteUnsynced replaces the file at path without waiting for the disk.
func WriteUnsynced(path string, data []byte, mode fs.FileMode) error {
	return write(path, data, mode, (*File).CommitUnsynced)
}

func write(path string, data []byte, mode fs.FileMode, commit func(*File) error) error {
	file, err := Create(path, mode)
	if err == nil {
		defer file.Discard()
		if _, err = file.Write(data); err == nil {
			err = commit(file)
		}
	}
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err // its path is the temporary one, which means nothing to a reader
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", path, err)
	}
	return nil
}

// SyncTree makes a file, or a directory with all that it holds, durable together with its name.
// What does not exist is passed over.
func SyncTree(path string) error {
	err := filepath.WalkDir(path, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && (entry.IsDir() || entry.Type().IsRegular()) {
			err = SyncDir(path)
		}
		return ignoreMissing(err)
	})
	return errors.Join(err, ignoreMissing(SyncDir(filepath.Dir(path))))
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// SyncDir makes the names in a directory durable.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// SyncFilesystem makes all that was written to the filesystem of a directory durable.
func SyncFilesystem(dir string) error {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil {
		err = errors.Join(unix.Syncfs(fd), unix.Close(fd))
	}
	if err != nil {
		return fmt.Errorf("sync the filesystem of %s: %w", dir, err)
	}
	return nil
}
