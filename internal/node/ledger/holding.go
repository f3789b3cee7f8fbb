package ledger

import "slices"

// holding is what the entries say of one path that nodeboot has written.
type holding struct {
	// first has what was there before.
	first Change
	// made lists all that nodeboot may have left there since.
	made []Stamp
	// last is the index of the last entry that has it.
	last int
}

func (h *holding) add(change Change, index int) {
	h.made = append(h.made, change.Made)
	h.last = index
}

// folded returns the one change that stands for all.
func (h *holding) folded(made Stamp) Change {
	change := Change{Path: h.first.Path, Had: h.first.Had, Made: made}
	if !h.first.ForUndo {
		change.Backup = h.first.Backup
	}
	return change
}

func (h *holding) isKnownByContent() bool {
	return h.first.Had.Sum != "" || slices.ContainsFunc(h.made, func(s Stamp) bool { return s.Sum != "" })
}

// holdings returns the paths that are in nodeboot's hands.
func holdings(entries []entry) map[Path]*holding {
	held := map[Path]*holding{}
	for i, e := range entries {
		for _, path := range e.Forgets {
			delete(held, path)
		}
		if e.Prunes {
			continue
		}
		for _, change := range e.Changes {
			if held[change.Path] == nil {
				held[change.Path] = &holding{first: change}
			}
			held[change.Path].add(change, i)
		}
	}
	return held
}

// lastEntries returns the index of each step's last entry, by its key.
func lastEntries(entries []entry) map[string]int {
	last := map[string]int{}
	for i, e := range entries {
		last[e.Key] = i
	}
	return last
}

// Tidy folds the changes of each path into one, and removes the backups that were only for an undo.
// It does nothing while the update with this number can still be undone.
func (l *Ledger) Tidy(update int) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.isUntidy {
		return nil
	}
	entries, err := l.read()
	if err != nil || slices.ContainsFunc(entries, func(e entry) bool { return e.Update == update }) {
		return err
	}
	return l.rewrite(fold(entries, l.lastMade))
}

// lastMade returns what nodeboot has left at a path. Its last write may never have happened, or have been undone.
func (l *Ledger) lastMade(h *holding) Stamp {
	last := h.made[len(h.made)-1]
	if len(h.made) == 1 {
		return last
	}
	now, err := l.Files.Stamp(string(h.first.Path), h.isKnownByContent())
	for _, made := range slices.Backward(h.made) {
		if err == nil && now.is(made) {
			return made
		}
	}
	return last
}

func fold(entries []entry, lastMade func(*holding) Stamp) []entry {
	held := holdings(entries)
	last := lastEntries(entries)
	hasEntry := map[string]bool{}
	var folded []entry
	for i, e := range entries {
		next := entry{Writer: e.Writer}
		next.Update = 0
		for _, change := range e.Changes {
			if h := held[change.Path]; h != nil && !e.Prunes && (h.last == i || last[e.Key] == i) {
				next.Changes = append(next.Changes, h.folded(lastMade(h)))
			}
		}
		outdatesAnother := last[e.Key] == i && hasEntry[e.Key]
		if len(next.Changes) > 0 || outdatesAnother {
			folded = append(folded, next)
			hasEntry[e.Key] = true
		}
	}
	return folded
}
