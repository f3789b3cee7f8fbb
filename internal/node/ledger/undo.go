package ledger

import "slices"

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

// changesOf returns the paths of an update, bar those that were written again outside it,
// and the units of those that differ.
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

// Drop forgets an update that has been undone.
// It returns the value with which each step had last run before, by its key.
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
