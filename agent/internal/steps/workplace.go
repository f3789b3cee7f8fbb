package steps

import (
	"cmp"
	"crypto/rand"
	"os"
	"path/filepath"
	"sync"

	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// Workplace is where scripts are kept, and where they run.
//
// What a script starts under another user must be able to enter the working directory by its path. Yet other users
// must not read what scripts leave there. So it has a random name, in a directory that they cannot list.
type Workplace struct {
	// Cwd is the working directory.
	Cwd string
	// Private leads to Cwd, by a way that only root can take. So ps may show it.
	Private string
	// Public is for the files of scripts that run as another user.
	Public string
}

// enterOnly lets other users into a directory, and not list it.
const enterOnly = 0o711

// WorkDir returns the directory that scripts run from.
func WorkDir(root layout.Root) string {
	dir := cmp.Or(os.Getenv("NODEBOOT_WORK_DIR"), root.Path(layout.WorkDir))
	if absolute, err := filepath.Abs(dir); err == nil {
		return absolute
	}
	return dir
}

// makingWorkplace keeps steps that start together from making one each.
var makingWorkplace sync.Mutex

// MakeWorkplace implements Effects.
func (m Machine) MakeWorkplace() (Workplace, error) {
	makingWorkplace.Lock()
	defer makingWorkplace.Unlock()
	public := WorkDir(m.Root)
	if os.Getenv("NODEBOOT_WORK_DIR") != "" { // who may enter that is for its owner to say
		return Workplace{Cwd: public, Private: public, Public: public}, os.MkdirAll(public, 0o700)
	}
	private := m.Root.Path(layout.WorkLink)
	cwd, _ := os.Readlink(private)
	if info, _ := os.Stat(cwd); info != nil && filepath.Dir(cwd) == public {
		return Workplace{Cwd: cwd, Private: private, Public: public}, nil
	}
	if err := m.MakeScriptDir(public); err != nil {
		return Workplace{}, err
	}
	cwd, err := linkWorkDir(private, public)
	return Workplace{Cwd: cwd, Private: private, Public: public}, err
}

// linkWorkDir makes the working directory and the link to it. The first release had a directory in the link's place,
// which moves with all that is in it.
func linkWorkDir(link, parent string) (cwd string, err error) {
	cwd = filepath.Join(parent, rand.Text())
	// A run that was killed before it made the link has left a directory with such a name.
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		name := entry.Name()
		hasRandomName := len(name) == len(filepath.Base(cwd)) && name[0] != '.'
		if entry.IsDir() && hasRandomName {
			cwd = filepath.Join(parent, name)
		}
	}
	if isDir(link) {
		_ = os.Rename(link, cwd)
	}
	if isDir(link) { // the state is on another filesystem, so other users stay out
		return link, nil
	}
	if err := os.MkdirAll(cwd, 0o700); err != nil {
		return "", err
	}
	if err := os.Chmod(cwd, enterOnly); err != nil {
		return "", err
	}
	_ = os.Remove(link) // one that leads nowhere
	return cwd, os.Symlink(cwd, link)
}

func isDir(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.IsDir()
}

// MakeScriptDir implements Effects.
func (Machine) MakeScriptDir(path string) error {
	if info, _ := os.Stat(path); info != nil {
		return nil
	}
	if err := atomicfile.MakeDirs(filepath.Dir(path), atomicfile.Unchanged); err != nil {
		return err
	}
	return atomicfile.MakeDir(path, enterOnly, atomicfile.Unchanged)
}
