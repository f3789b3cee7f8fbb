package ledger

import "slices"

// This file decides what is deleted and what is restored. It does no I/O.

// action is what is done to a path to take nodeboot's writes back.
type action string

const (
	nothing action = "nothing"
	// remove takes a directory only if it is empty.
	remove     action = "remove"
	restore    action = "restore"
	restoreDir action = "restore the directory"
	// The others leave the path as it is, and say why.
	keepChanged  action = "it has changed since nodeboot wrote it"
	keepNoBackup action = "there is no backup of the file that it replaced"
)

// decidePrune touches only what is still as nodeboot left it.
func decidePrune(h holding, now Stamp) action {
	had := h.first.Had
	switch {
	case now.isSurely(had) || had.Kind == dir:
		return nothing
	case now.Kind == absent && h.first.Backup == "":
		return nothing
	case now.Kind != absent && !slices.ContainsFunc(h.made, now.is):
		return keepChanged
	case had.Kind == absent:
		return remove
	case h.first.Backup == "":
		return keepNoBackup
	}
	return restore
}

// decideUndo restores a file whatever has become of it, as any write of a managed file would.
// It deletes only what is still as the update left it.
func decideUndo(h holding, now Stamp) action {
	had := h.first.Had
	switch {
	case had.Kind == dir:
		return decideUndoOfDir(h, now)
	case now.isSurely(had):
		return nothing
	case had.Kind == absent && slices.ContainsFunc(h.made, now.is):
		return remove
	case had.Kind == absent || now.Kind == dir:
		return keepChanged
	case h.first.Backup == "":
		return keepNoBackup
	}
	return restore
}

// decideUndoOfDir is for a directory that was there before.
// The update may have pruned it, or changed its mode or owner.
func decideUndoOfDir(h holding, now Stamp) action {
	if now != h.first.Had && slices.Contains(h.made, now) {
		return restoreDir
	}
	return nothing
}
