package archive

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Entries are staged inside the target, so that each then moves into place with one rename.
const (
	scratchName = ".nodeboot-unpack"
	stageName   = scratchName + "/stage"
)

type entry struct {
	name     string
	mode     fs.FileMode
	modified time.Time
	size     int64
	target   string // of a link
	hardLink bool
}

// unpacker does all its writing through os.Root, which follows no link out of its directory.
type unpacker struct {
	Options
	root, stage *os.Root
	size        int64
	files       int
	// dirs holds the modes of new directories. They are set last, since one may be read-only.
	dirs map[string]fs.FileMode
}

func (u *unpacker) tooLarge() error {
	return fmt.Errorf("it unpacks to more than the limit of %d bytes (maxSize)", u.MaxSize)
}

func (u *unpacker) add(e entry, content io.Reader) error {
	name := path.Clean(e.name)
	u.files++
	u.size += min(e.size, u.MaxSize+1)
	switch {
	case u.files > u.MaxFiles:
		return fmt.Errorf("the archive has more entries than the limit of %d (maxFiles)", u.MaxFiles)
	case u.size > u.MaxSize:
		return u.tooLarge()
	case !filepath.IsLocal(name) || strings.HasPrefix(name, scratchName):
		return errors.New("it would land outside the directory")
	case e.mode.IsDir():
		if _, err := u.root.Lstat(name); err != nil {
			u.dirs[name] = e.mode
		}
		return u.mkdir(name)
	}
	if err := u.mkdir(path.Dir(name)); err != nil {
		return err
	}
	// Of two entries with one name the later wins, and it must not be written through the earlier.
	_ = u.stage.Remove(name)
	switch {
	case e.hardLink:
		return u.stage.Link(path.Clean(e.target), name)
	case e.mode&fs.ModeSymlink != 0:
		return errors.Join(u.stage.Symlink(e.target, name), u.stage.Lchown(name, u.UID, u.GID))
	case !e.mode.IsRegular():
		return errors.New("it is a device or a pipe")
	}
	return u.writeFile(name, e, content)
}

func (u *unpacker) writeFile(name string, e entry, content io.Reader) error {
	file, err := u.stage.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content) // both readers refuse more than the size that they gave
	return errors.Join(
		err,
		file.Chown(u.UID, u.GID),
		file.Chmod(e.mode),
		file.Close(),
		u.stage.Chtimes(name, e.modified, e.modified),
	)
}

func (u *unpacker) mkdir(name string) error {
	info, err := u.stage.Stat(name)
	if err == nil && info.IsDir() {
		return nil
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return errors.Join(errors.New(name+" is no directory within the archive"), err)
	}
	if err := u.mkdir(path.Dir(name)); err != nil {
		return err
	}
	if err := u.stage.Mkdir(name, 0o755); err != nil {
		return err
	}
	return u.stage.Lchown(name, u.UID, u.GID)
}

// install moves what is staged into place, once it is on disk and known to fit.
func (u *unpacker) install() error {
	moves, err := u.moves(".")
	if err != nil {
		return err
	}
	dir, err := u.root.Open(".")
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := unix.Syncfs(int(dir.Fd())); err != nil {
		return err
	}
	for _, name := range moves {
		if err := u.root.Rename(path.Join(stageName, name), name); err != nil {
			return err
		}
	}
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(u.dirs))) {
		if err := u.root.Chmod(name, u.dirs[name]); err != nil {
			return err
		}
	}
	if u.Installed != nil {
		u.Installed(u.pathsOf(moves))
	}
	return unix.Syncfs(int(dir.Fd()))
}

func (u *unpacker) pathsOf(names []string) []string {
	paths := make([]string, len(names))
	for i, name := range names {
		paths[i] = filepath.Join(u.root.Name(), name)
	}
	return paths
}

// moves lists what to rename. A directory that is there already is merged into, and keeps its mode.
func (u *unpacker) moves(dir string) ([]string, error) {
	entries, err := readDir(u.stage, dir)
	if err != nil {
		return nil, err
	}
	var moves []string
	for _, staged := range entries {
		name := path.Join(dir, staged.Name())
		present, err := u.root.Lstat(name)
		exists := err == nil
		if exists && staged.IsDir() {
			present, _ = u.root.Stat(name) // a link to a directory within is as good, like /bin on most systems
		}
		switch {
		case !exists || !staged.IsDir() && !present.IsDir():
			moves = append(moves, name)
		case present == nil || present.IsDir() != staged.IsDir():
			return nil, fmt.Errorf(
				"%s is in the way: only one of it and the archive's entry is a directory here", name)
		default:
			inner, err := u.moves(name)
			if err != nil {
				return nil, err
			}
			moves = append(moves, inner...)
		}
	}
	return moves, nil
}

// readDir avoids io/fs, which refuses names that are not UTF-8.
func readDir(root *os.Root, name string) ([]fs.DirEntry, error) {
	dir, err := root.Open(name)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	return dir.ReadDir(0)
}
