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

// Prune takes back the writes of steps that have left the config, and those that a step has not repeated when it last ran.
// isWanted is asked for both the keys of steps, and paths that the config writes by other means.
func (l *Ledger) Prune(w Writer, isWanted func(keyOrPath string) bool, observer Observer) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	entries, err := l.read()
	if err != nil {
		return err
	}
	planned, err := l.plan(staleHoldings(entries, isWanted), decidePrune)
	if err != nil || len(planned) == 0 {
		return err
	}
	for _, p := range planned {
		if p.now.Kind != dir && p.action != keepChanged && p.action != keepNoBackup {
			w.Restart = union(w.Restart, entries[p.last].Restart)
		}
	}
	l.isUntidy = true
	if err := l.recordPrune(w, planned); err != nil {
		return err
	}
	left, err := l.carryOut(planned, observer.Note)
	if err != nil {
		return err
	}
	if err := observer.Restart(w.Restart); err != nil {
		return err
	}
	finished := entry{Writer: Writer{Key: w.Key, Update: w.Update}}
	for _, p := range planned {
		mayBecomeEmpty := p.now.Kind == dir && p.action == remove && left[p.first.Path]
		if !mayBecomeEmpty {
			finished.Forgets = append(finished.Forgets, p.first.Path)
		}
	}
	return l.append(finished)
}

// staleHoldings spares a path that a wanted step has written when it last ran, even if another has written over it:
// through a link, two entries can share a file without the config showing it.
func staleHoldings(entries []entry, isWanted func(keyOrPath string) bool) map[Path]*holding {
	stale := holdings(entries)
	for key, last := range lastEntries(entries) {
		if !isWanted(key) || entries[last].Prunes {
			continue
		}
		for _, change := range entries[last].Changes {
			delete(stale, change.Path)
		}
	}
	maps.DeleteFunc(stale, func(path Path, _ *holding) bool { return isWanted(string(path)) })
	return stale
}

// recordPrune lets an undo bring back what is pruned.
func (l *Ledger) recordPrune(w Writer, planned plan) error {
	if w.Update == 0 {
		return nil
	}
	pruning := entry{Writer: w, Prunes: true}
	for _, p := range planned {
		if p.action != remove && p.action != restore {
			continue
		}
		change := Change{Path: p.first.Path, Had: p.now, Made: p.first.Had}
		if p.now.isFileOrLink() {
			if err := l.backUp(w, &change, false); err != nil {
				return err
			}
		}
		pruning.Changes = append(pruning.Changes, change)
	}
	return l.append(pruning)
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// Writers returns the keys of the steps that an update has run.
func (l *Ledger) Writers(update int) ([]string, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	entries, err := l.read()
	var keys []string
	for _, e := range entries {
		if e.Update == update {
			keys = append(keys, e.Key)
		}
	}
	return keys, err
}

// Undo puts back what an update has changed, and reports whether all that was there before is there again.
// It can be repeated until Drop.
func (l *Ledger) Undo(update int, observer Observer) (isWhole bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	entries, err := l.read()
	if err != nil {
		return false, err
	}
	// What the update has pruned is in nodeboot's hands again, even if a retry comes before Drop.
	forgets := func(e entry) bool { return e.Update == update && len(e.Forgets) > 0 }
	if slices.ContainsFunc(entries, forgets) {
		entries = slices.DeleteFunc(entries, forgets)
		if err := l.rewrite(entries); err != nil {
			return false, err
		}
	}
	changed, units := changesOf(update, entries)
	planned, err := l.plan(changed, decideUndo)
	if err != nil {
		return false, err
	}
	left, err := l.carryOut(planned, observer.Note)
	if err != nil {
		return false, err
	}
	isLost := func(p plannedAction) bool { return left[p.first.Path] && p.first.Had.Kind != absent }
	return !slices.ContainsFunc(planned, isLost), observer.Restart(units)
}

// changesOf returns the paths of an update, bar those that were written again outside it, and the units of those that differ.
func changesOf(update int, entries []entry) (changed map[Path]*holding, units []string) {
	changed = map[Path]*holding{}
	for i, e := range entries {
		differs := false
		for _, change := range e.Changes {
			if e.Update != update {
				delete(changed, change.Path)
				continue
			}
			if changed[change.Path] == nil {
				changed[change.Path] = &holding{first: change}
			}
			changed[change.Path].add(change, i)
			differs = differs || !change.Made.isSurely(change.Had)
		}
		if differs {
			units = union(units, e.Restart)
		}
	}
	return changed, units
}

// Drop forgets an update that has been undone. It returns the value with which each step had last run before, by its key.
func (l *Ledger) Drop(update int) (values map[string]string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	entries, err := l.read()
	if err != nil {
		return nil, err
	}
	entries = slices.DeleteFunc(entries, func(e entry) bool { return e.Update == update })
	values = map[string]string{}
	for _, e := range entries {
		values[e.Key] = e.Value
	}
	return values, l.rewrite(entries)
}
