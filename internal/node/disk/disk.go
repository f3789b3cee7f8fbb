// Package disk is how the agent reads and writes its own files. Each call says
// whether it survives a power cut, so that a simulated disk can lose the rest.
package disk

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// FS is a filesystem. Only WriteSync, File.Sync and SyncAll make anything durable.
type FS interface {
	// MakeDirs creates the directories for the state and the logs.
	MakeDirs() error
	Read(path string) ([]byte, error)
	// List returns the names in a directory. A missing directory is empty.
	List(dir string) ([]string, error)
	// Write replaces a file atomically. After a power cut it may be the old one, or empty.
	Write(path string, data []byte, mode fs.FileMode) error
	// WriteSync replaces a file atomically and durably.
	WriteSync(path string, data []byte, mode fs.FileMode) error
	// Open opens a file for reading and writing. It creates the file and its directory if need be.
	Open(path string, mode fs.FileMode) (File, error)
	Rename(from, to string) error
	// Remove removes a file or a tree, if it exists.
	Remove(path string) error
	// SyncAll makes all earlier writes to local filesystems durable, whichever process made them.
	SyncAll() error
}

// File is an open file.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	Truncate(size int64) error
	Sync() error
}

// OS is the machine's own filesystem.
type OS struct{ Root layout.Root }

// MakeDirs implements FS.
func (o OS) MakeDirs() error { return o.Root.MakeDirs() }

// Read implements FS.
func (OS) Read(path string) ([]byte, error) { return os.ReadFile(path) }

// List implements FS.
func (OS) List(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, err
}

// Write implements FS.
func (OS) Write(path string, data []byte, mode fs.FileMode) error {
	return atomicfile.WriteUnsynced(path, data, mode)
}

// WriteSync implements FS.
func (OS) WriteSync(path string, data []byte, mode fs.FileMode) error {
	return atomicfile.Write(path, data, mode)
}

// Open implements FS.
func (OS) Open(path string, mode fs.FileMode) (File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, mode)
	if errors.Is(err, fs.ErrNotExist) {
		if err := atomicfile.MakeDirs(filepath.Dir(path), atomicfile.Unchanged); err != nil {
			return nil, err
		}
		file, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE, mode)
	}
	if err != nil {
		return nil, err
	}
	return osFile{file}, nil
}

// Rename implements FS.
func (OS) Rename(from, to string) error { return os.Rename(from, to) }

// Remove implements FS.
func (OS) Remove(path string) error { return os.RemoveAll(path) }

type osFile struct{ *os.File }

func (f osFile) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// Sync skips the file's times, which saves a commit of the filesystem's own journal where the size is unchanged.
func (f osFile) Sync() error {
	conn, err := f.SyscallConn()
	if err != nil {
		return err
	}
	var syncErr error
	if err := conn.Control(func(fd uintptr) { syncErr = syscall.Fdatasync(int(fd)) }); err != nil {
		return err
	}
	if syncErr != nil {
		return &fs.PathError{Op: "sync", Path: f.Name(), Err: syncErr}
	}
	return nil
}
