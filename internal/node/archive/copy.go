package archive

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
)

// copyAcross is a rename onto another filesystem, as where the target has one mounted beneath it.
func copyAcross(root *os.Root, from, to, writer string) error {
	pending := atomicfile.PendingName(to, writer)
	if err := root.RemoveAll(pending); err != nil {
		return err
	}
	if err := root.Mkdir(pending, 0o700); err != nil {
		return err
	}
	defer func() { _ = root.RemoveAll(pending) }() // the next call reports what is left
	copied := path.Join(pending, stageName)
	if err := copyTree(root, from, copied); err != nil {
		return err
	}
	if err := atomicfile.SyncTree(filepath.Join(root.Name(), copied)); err != nil {
		return err
	}
	return root.Rename(copied, to)
}

func copyTree(root *os.Root, from, to string) error {
	info, err := root.Lstat(from)
	if err != nil {
		return err
	}
	owner := atomicfile.OwnerOf(info)
	switch {
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := root.Readlink(from)
		if err != nil {
			return err
		}
		return errors.Join(root.Symlink(target, to), root.Lchown(to, owner.UID, owner.GID))
	case info.IsDir():
		err = copyDir(root, from, to)
	default:
		err = copyFile(root, from, to)
	}
	if err != nil {
		return err
	}
	return errors.Join(
		root.Lchown(to, owner.UID, owner.GID),
		root.Chmod(to, info.Mode()),
		root.Chtimes(to, info.ModTime(), info.ModTime()),
	)
}

func copyDir(root *os.Root, from, to string) error {
	entries, err := readDir(root, from)
	if err != nil {
		return err
	}
	if err := root.Mkdir(to, 0o700); err != nil {
		return err
	}
	for _, e := range entries {
		if err := copyTree(root, path.Join(from, e.Name()), path.Join(to, e.Name())); err != nil {
			return err
		}
	}
	return nil
}

func copyFile(root *os.Root, from, to string) error {
	source, err := root.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	file, err := root.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, source)
	return errors.Join(err, file.Close())
}
