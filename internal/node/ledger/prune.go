package ledger

import (
	"maps"
	"slices"
)

// Prune takes back the writes of steps that have left the config, and those that a step did not repeat when it last
// ran. isWanted is asked for the keys of steps, and for paths, which the config may write by other means.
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
