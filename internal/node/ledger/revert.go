package ledger

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
)

// Observer is told what a prune or an undo does.
type Observer struct {
	// Note is given a line for each path.
	Note func(message string)
	// Restart is given the units of the files that have changed, once those are on disk. Its error has the work repeated.
	Restart func(units []string) error
}

// plan is the action for each of some paths.
type plan []plannedAction

type plannedAction struct {
	action action
	holding
	now Stamp
}

func (l *Ledger) plan(held map[Path]*holding, decide func(holding, Stamp) action) (plan, error) {
	var planned plan
	for _, path := range slices.Sorted(maps.Keys(held)) {
		h := *held[path]
		now, err := l.Files.Stamp(string(path), h.isKnownByContent())
		if err != nil {
			return nil, err
		}
		planned = append(planned, plannedAction{decide(h, now), h, now})
	}
	return planned, nil
}

// carryOut returns the paths that are not as they were before nodeboot wrote them.
// It restores from the top down, and then removes from the bottom up.
func (l *Ledger) carryOut(planned plan, note func(string)) (left map[Path]bool, err error) {
	ordered := slices.DeleteFunc(slices.Clone(planned), func(p plannedAction) bool { return p.action == remove })
	for _, p := range slices.Backward(planned) {
		if p.action == remove {
			ordered = append(ordered, p)
		}
	}
	left = map[Path]bool{}
	var paths []string // all of them, since an earlier process may have died before its sync
	for _, p := range ordered {
		path := p.first.Path
		paths = append(paths, string(path))
		done, err := l.apply(p)
		switch {
		case errors.Is(err, ErrStays) || errors.Is(err, fs.ErrNotExist):
			left[path] = true
			if p.now.Kind != dir { // one that holds others' files is no news
				note(fmt.Sprintf("%s stays as it is: %v", path, err))
			}
		case err != nil:
			return nil, err
		case done != "":
			note(done + " " + string(path))
		}
	}
	return left, l.Files.SyncNames(paths)
}

// apply returns a word for what it has done, or "".
func (l *Ledger) apply(p plannedAction) (done string, err error) {
	path := string(p.first.Path)
	switch p.action {
	case nothing:
		return "", nil
	case remove:
		return "removed", l.Files.Remove(path)
	case restore:
		return "restored", l.Files.Restore(p.first.Backup, path)
	case restoreDir:
		return "restored", l.Files.RestoreDir(path, p.first.Had)
	default:
		return "", stays(string(p.action))
	}
}
