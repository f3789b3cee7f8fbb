package archive

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
)

// installer moves what is staged into place. Its names are relative to the base, which is the target if that exists.
type installer struct {
	*stage
	base *os.Root
	// moves are the files and the whole directories that are renamed. merged are the directories that exist.
	moves  []move
	merged []move
}

// move has the name of something in the stage, and of its place. They differ beyond a link of the machine.
type move struct{ from, to string }

func (in *installer) staged(name string) string {
	return path.Join(filepath.Base(in.scratch), stageName, name)
}

// install gives each entry its mode before it appears, and syncs first, so that no kill leaves one half done.
func install(s *stage, base string) error {
	root, err := os.OpenRoot(base)
	if err != nil {
		return err
	}
	defer root.Close()
	in := &installer{stage: s, base: root}
	if err := in.plan(move{".", "."}); err != nil {
		return err
	}
	if err := in.finishNewDirs(); err != nil {
		return err
	}
	if err := s.flusher.finish(); err != nil {
		return err
	}
	if s.Record != nil {
		if err := s.Record(in.placed); err != nil {
			return err
		}
	}
	if s.BeforeChange != nil && slices.ContainsFunc(in.moves, in.changes) {
		if err := s.BeforeChange(); err != nil {
			return err
		}
	}
	paths, err := in.moveAll()
	if err != nil {
		return err
	}
	if s.Installed != nil {
		s.Installed(paths)
	}
	return in.setTimes()
}

// placed yields the path at which each entry is staged, and that of its place.
func (in *installer) placed(yield func(staged, place string) bool) {
	for _, m := range in.merged {
		place := filepath.Join(in.base.Name(), m.to)
		isAboveTarget := m.from == "." && in.missing != "."
		if !isAboveTarget && !yield(place, place) {
			return
		}
	}
	goesOn := true
	for _, m := range in.moves {
		top := filepath.Join(in.base.Name(), in.staged(m.from))
		_ = filepath.WalkDir(top, func(staged string, _ fs.DirEntry, _ error) error { // what is not listed is never deleted
			goesOn = goesOn && yield(staged, filepath.Join(in.base.Name(), m.to, staged[len(top):]))
			return nil
		})
	}
}

// moveAll returns the paths of what it has moved. A directory may have appeared since the plan was made:
// by another machine, or by an earlier move, where a link gives it two names. That one is merged into.
func (in *installer) moveAll() (paths []string, err error) {
	for i := 0; i < len(in.moves); i++ { // plan adds to them
		m := in.moves[i]
		err := in.rename(m)
		if errors.Is(err, fs.ErrExist) {
			err = in.plan(m)
		}
		if err != nil {
			return nil, err
		}
		paths = append(paths, filepath.Join(in.base.Name(), m.to))
	}
	return paths, nil
}

// plan lists what to rename. A directory that is there already is merged into, and keeps its mode.
func (in *installer) plan(dir move) error {
	in.merged = append(in.merged, dir)
	entries, err := readDir(in.base, in.staged(dir.from))
	if err != nil {
		return err
	}
	for _, e := range entries {
		next := move{from: path.Join(dir.from, e.Name()), to: path.Join(dir.to, e.Name())}
		present, err := in.base.Lstat(next.to)
		switch {
		case err != nil || !e.IsDir() && !present.IsDir():
			in.moves = append(in.moves, next)
			continue
		case e.IsDir() && present.Mode()&fs.ModeSymlink != 0:
			next.to, err = in.follow(next.to)
		case e.IsDir() != present.IsDir():
			err = fmt.Errorf("%s is in the way: only one of it and the archive's entry is a directory here", next.to)
		}
		if err == nil {
			err = in.plan(next)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// follow returns the directory that a link leads to, as /var/run does to /run, if that is within the target.
func (in *installer) follow(link string) (string, error) {
	at := filepath.Join(in.base.Name(), link)
	candidates := []string{at}
	if target, _ := os.Readlink(at); in.Root.Confined() && filepath.IsAbs(target) {
		candidates = append(candidates, in.Root.Path(target))
	}
	for _, candidate := range candidates {
		resolved, err := filepath.EvalSymlinks(candidate)
		name, _ := filepath.Rel(in.base.Name(), resolved)
		if info, _ := in.base.Stat(name); err == nil && info != nil && info.IsDir() && in.missing == "." {
			return name, nil
		}
	}
	return "", fmt.Errorf("%s is in the way: it is a link, and leads to no directory within the target", link)
}

// finishNewDirs sets the modes and times of the directories that move whole, the innermost first.
func (in *installer) finishNewDirs() error {
	exists := map[string]bool{}
	for _, m := range in.merged {
		exists[m.from] = true
	}
	innermostFirst := func(a, b string) int { return len(path.Join("/", b)) - len(path.Join("/", a)) }
	for _, name := range slices.SortedFunc(maps.Keys(in.dirs), innermostFirst) {
		dir := in.dirs[name]
		if exists[path.Join(in.missing, name)] {
			continue
		}
		if name == "." {
			dir.mode = 0o755 // the archive's is that of wherever it was made, such as a directory of mktemp
		}
		err := errors.Join(in.target.Chtimes(name, dir.modified, dir.modified), in.target.Chmod(name, dir.mode))
		if err != nil {
			return err
		}
	}
	return nil
}

func (in *installer) changes(m move) bool {
	return !atomicfile.Same(filepath.Join(in.base.Name(), in.staged(m.from)), filepath.Join(in.base.Name(), m.to))
}

func (in *installer) rename(m move) error {
	err := in.base.Rename(in.staged(m.from), m.to)
	if errors.Is(err, syscall.EXDEV) {
		return copyAcross(in.base, in.staged(m.from), m.to, in.Writer)
	}
	if !errors.Is(err, fs.ErrPermission) {
		return err
	}
	// Only root may move a directory that is read-only.
	info, statErr := in.base.Lstat(in.staged(m.from))
	if statErr != nil || !info.IsDir() || in.base.Chmod(in.staged(m.from), 0o700) != nil {
		return err
	}
	return errors.Join(in.base.Rename(in.staged(m.from), m.to), in.base.Chmod(m.to, info.Mode()))
}

// setTimes is for the directories that the renames have touched. One of another user keeps its time.
func (in *installer) setTimes() error {
	if err := os.RemoveAll(in.scratch); err != nil {
		return err
	}
	for _, m := range slices.Concat(in.moves, in.merged) {
		name, _ := filepath.Rel(in.missing, m.from)
		if dir, listed := in.dirs[name]; listed {
			_ = in.base.Chtimes(m.to, dir.modified, dir.modified)
		}
	}
	return nil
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
