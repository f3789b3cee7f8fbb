package model

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/ledger"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// This file has what rollback and prune do to the managed files, and the rules for that.

// imageFiles are there before nodeboot first runs.
var imageFiles = map[string]string{managedDir + "/a": "the image's a", inArchive: "the image's y"}

const (
	inArchive    = managedDir + "/tree/y"
	leftByScript = managedDir + "/left-by-a-script"
)

func (m *machine) installImage() {
	for path, content := range imageFiles {
		m.disk.write(root.Path(path), []byte(content))
	}
	m.disk.syncAll()
}

// replace puts a file in place whose content is on disk already, as nodeboot does with the managed ones.
func (s storage) replace(path string, data []byte) {
	s.write(path, data)
	s.renamed[path] = true
}

// managed returns the files that entries may write, by their paths in the config.
func (m *machine) managed() map[string]string {
	files := map[string]string{}
	for path, content := range m.disk.live {
		if path = strings.TrimPrefix(path, string(root)); strings.HasPrefix(path, managedDir) && path != leftByScript {
			files[path] = string(content)
		}
	}
	return files
}

func stampOf(content []byte) ledger.Stamp {
	return ledger.Stamp{Kind: ledger.File, Sum: fmt.Sprintf("%x", sha256.Sum256(content))}
}

// managedFiles is the ledger.Files of one process. The simulated disk has no directories.
type managedFiles struct{ *process }

func (f managedFiles) Stamp(path string, _ bool) (stamp ledger.Stamp, err error) {
	f.look(func(m *machine) {
		if content, exists := m.disk.live[path]; exists {
			stamp = stampOf(content)
		}
	})
	return stamp, nil
}

func (f managedFiles) BackUp(path, name string) (string, error) {
	backup := root.Path(layout.Backups, name)
	return backup, f.Restore(path, backup)
}

func (f managedFiles) Restore(backup, path string) (err error) {
	f.act(func(m *machine) {
		content, exists := m.disk.live[backup]
		if !exists {
			err = fs.ErrNotExist
			return
		}
		m.disk.replace(path, content)
	})
	return err
}

func (managedFiles) RestoreDir(string, ledger.Stamp) error { return fs.ErrInvalid }

func (f managedFiles) Remove(path string) error {
	f.act(func(m *machine) {
		if !m.fault.removesNothing {
			delete(m.disk.live, path)
		}
	})
	return nil
}

func (f managedFiles) SyncNames(paths []string) error {
	for _, path := range paths {
		f.act(func(m *machine) {
			delete(m.disk.durable, path)
			if content, exists := m.disk.live[path]; exists {
				m.disk.durable[path] = content
			}
		})
	}
	return nil
}

// checkPruned wants exactly the files of a new node: the image's, with those of the config over them.
func checkPruned(c *checker, cfg *nodeConfig) {
	if !cfg.prunes {
		return
	}
	c.counts["pruned"]++
	want := maps.Clone(imageFiles)
	maps.Copy(want, cfg.files())
	got := c.machine.managed()
	for path, content := range got {
		got[path] = withoutRotation(content)
	}
	// Without prune, an archive keeps no backup of what it replaces.
	_, isWritten := cfg.files()[inArchive]
	if !isWritten && slices.ContainsFunc(c.configs, func(other *nodeConfig) bool { return !other.prunes }) {
		delete(want, inArchive)
		delete(got, inArchive)
	}
	if !maps.Equal(got, want) {
		c.violate(convergence, fmt.Sprintf("with prune, the files are %v, and a new node would have %v", got, want))
	}
}

// checkRollback wants the very files that the node had before the update, unless an earlier one had left a mess.
func checkRollback(c *checker, r ran, shown bootstrap.Status) {
	record := c.record()
	update := shown.Update
	isComparable := c.known.settledFiles != nil && c.known.generation == record.Generation
	if update != nil && update.State == bootstrap.UpdateRolledBack && isComparable && !record.Update.OverLeftovers {
		c.counts["compared after a rollback"]++
		if got := c.machine.managed(); !maps.Equal(got, c.known.settledFiles) {
			c.violate(rollback, fmt.Sprintf("the files are %v, and were %v", got, c.known.settledFiles))
		}
	}
	switch {
	case r.ended == exits && isSettled(update):
		c.known.settledFiles = c.machine.managed()
		c.known.generation = record.Generation
	case record.Update.OverLeftovers:
		c.known.settledFiles = nil
	}
}

func isSettled(update *bootstrap.Update) bool {
	return update == nil || update.State == bootstrap.UpdateDone || update.State == bootstrap.UpdateRolledBack
}
