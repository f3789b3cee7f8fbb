// Package ledger records what nodeboot does to the files of host.files, so that it can undo an update
// and remove the files of entries that have left the config. Nothing is deleted without such a record.
//
// An entry is on disk before its first change is made. So a change that is listed may never have happened.
package ledger

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/internal/node/disk"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// smallFile is the size up to which a single file is known by its content, and its original is always kept.
const smallFile = 1 << 20

// Ledger is the record of one machine.
type Ledger struct {
	Disk  disk.FS
	Files Files
	Root  layout.Root

	mu sync.Mutex
	// isUntidy is set once this process has written something that Tidy could fold or remove.
	isUntidy bool
}

// Writer is the step that changes some files.
type Writer struct {
	// Key and Value are those of the step.
	Key   string `json:"key"`
	Value string `json:"value,omitempty"`
	// Restart lists the units that the files are for.
	Restart []string `json:"restart,omitempty"`
	// Update numbers the update that the step is part of. It is 0 unless that can be undone.
	Update int `json:"update,omitempty"`
	// KeepsOriginals has every file backed up that is replaced for the first time.
	// Without it that is done only for a small one, and not by a tree.
	KeepsOriginals bool `json:"-"`
	IsTree         bool `json:"-"`
}

// entry is one line of the ledger.
type entry struct {
	Writer
	// Prunes marks changes that take files out of nodeboot's hands.
	Prunes  bool     `json:"prunes,omitempty"`
	Changes []Change `json:"changes,omitempty"`
	// Forgets lists the paths that a prune has finished with.
	Forgets []Path `json:"forgets,omitempty"`
}

// Change is what becomes of one path. A caller sets only Path, Made and IsMade.
type Change struct {
	// Path has no link before its last element.
	Path Path  `json:"path"`
	Had  Stamp `json:"had,omitzero"`
	Made Stamp `json:"made,omitzero"`
	// Backup, if set, is where what it had is kept.
	Backup string `json:"backup,omitempty"`
	// ForUndo marks a backup that goes once its update is done.
	ForUndo bool `json:"for-undo,omitempty"`
	// IsMade marks a directory that had to be made already, where there was nothing.
	IsMade bool `json:"-"`
}

// Path is stored with Go's escapes, since JSON cannot hold a name that is not UTF-8.
type Path string

// MarshalText implements encoding.TextMarshaler.
func (p Path) MarshalText() ([]byte, error) {
	quoted := strconv.Quote(string(p))
	return []byte(quoted[1 : len(quoted)-1]), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Path) UnmarshalText(text []byte) error {
	path, err := strconv.Unquote(`"` + string(text) + `"`)
	*p = Path(path)
	return err
}

// Record must come before the changes are made. It backs up what they would destroy.
func (l *Ledger) Record(w Writer, changes []Change) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	ours := sync.OnceValues(func() (map[Path]*holding, error) {
		entries, err := l.read()
		return holdings(entries), err
	})
	for i := range changes {
		change := &changes[i]
		if change.IsMade {
			continue
		}
		var err error
		change.Had, err = l.Files.Stamp(string(change.Path), change.Made.Sum != "")
		if err != nil {
			return err
		}
		if !change.Had.isFileOrLink() {
			continue
		}
		l.isUntidy = true
		held, err := ours()
		if err != nil {
			return err
		}
		if err := l.backUp(w, change, held[change.Path] == nil); err != nil {
			return err
		}
	}
	return l.append(entry{Writer: w, Changes: changes})
}

// backUp keeps a file that an undo or a prune may need. An original is one that nodeboot has not written.
func (l *Ledger) backUp(w Writer, change *Change, isOriginal bool) error {
	isNeeded := w.Update != 0 || isOriginal && w.KeepsOriginals
	isCheap := isOriginal && !w.IsTree && change.Had.Size <= smallFile
	if !isNeeded && !isCheap {
		return nil
	}
	name := sha256.Sum256(fmt.Append(nil, change.Path, change.Had, time.Now()))
	backup, err := l.Files.BackUp(string(change.Path), fmt.Sprintf("%x", name[:12]))
	switch {
	case err == nil:
		change.Backup = backup
		change.ForUndo = !isCheap && (!isOriginal || !w.KeepsOriginals)
	case isNeeded:
		return fmt.Errorf("back up %s: %w", change.Path, err)
	}
	return nil
}

// append makes an entry durable, and its backups before it.
func (l *Ledger) append(e entry) error {
	var backups []string
	for _, change := range e.Changes {
		if change.Backup != "" {
			backups = append(backups, change.Backup)
		}
	}
	if err := l.Files.SyncNames(backups); err != nil {
		return err
	}
	path := l.Root.Path(layout.Ledger)
	file, err := l.Disk.Open(path, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	size, err := file.Size()
	if err != nil {
		return err
	}
	if size == 0 {
		return l.Disk.WriteSync(path, e.line(), 0o600) // which also syncs its name
	}
	if _, err := file.WriteAt(e.line(), size); err != nil {
		return err
	}
	return file.Sync()
}

// line starts with the line break, which ends whatever a crash has left of the one before.
func (e entry) line() []byte {
	text, _ := json.Marshal(e) // strings and numbers always encode
	return append([]byte("\n"), text...)
}

// read passes over a line that is torn: none of its changes was made.
func (l *Ledger) read() ([]entry, error) {
	text, err := l.Disk.Read(l.Root.Path(layout.Ledger))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var entries []entry
	for line := range bytes.Lines(text) {
		var e entry
		if json.Unmarshal(line, &e) == nil {
			entries = append(entries, e)
		}
	}
	return entries, nil
}

// rewrite replaces all entries, and removes the backups that none of them names.
func (l *Ledger) rewrite(entries []entry) error {
	var text []byte
	named := map[string]bool{}
	for _, e := range entries {
		text = append(text, e.line()...)
		for _, change := range e.Changes {
			named[change.Backup] = true
		}
	}
	if err := l.Disk.WriteSync(l.Root.Path(layout.Ledger), text, 0o600); err != nil {
		return err
	}
	var errs []error
	for _, dir := range []string{layout.Backups, layout.BackupsInMemory} {
		names, err := l.Disk.List(l.Root.Path(dir))
		errs = append(errs, err)
		for _, name := range names {
			if backup := l.Root.Path(dir, name); !named[backup] {
				errs = append(errs, l.Disk.Remove(backup))
			}
		}
	}
	return errors.Join(errs...)
}
