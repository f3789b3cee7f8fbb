package host

import (
	"errors"
	"io/fs"
	"iter"
	"os"
	"path/filepath"

	"github.com/nodeboot/nodeboot/internal/node/ledger"
)

// This file tells the ledger what an entry of host.files comes to.

func missingParents(path string) []string {
	var missing []string
	for dir := filepath.Dir(path); ; dir = filepath.Dir(dir) {
		if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
			return missing
		}
		missing = append(missing, dir)
	}
}

func (p placement) recordFile(pending string) error {
	made, err := ledger.StampOf(pending, true)
	if err != nil {
		return err
	}
	return p.record(p.path, made)
}

// recordDirectory follows a link at the path, as makeDirectory does.
func (p placement) recordDirectory(made ledger.Stamp) error {
	path := p.path
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	return p.record(path, made)
}

// record names each path without links, so that two names of one file count as one.
func (p placement) record(path string, made ledger.Stamp) error {
	if p.Record == nil {
		return nil
	}
	parent, err := filepath.EvalSymlinks(filepath.Dir(path))
	if err != nil {
		return err
	}
	changes := []ledger.Change{{Path: ledger.Path(filepath.Join(parent, filepath.Base(path))), Made: made}}
	for range p.newParents {
		stamp, err := ledger.StampOf(parent, false)
		if err != nil {
			return err
		}
		changes = append(changes, ledger.Change{Path: ledger.Path(parent), Made: stamp, IsMade: true})
		parent = filepath.Dir(parent)
	}
	return p.Record(changes)
}

// recordArchive knows files by their size and time, since to hash them would take as long as to unpack them.
func (p placement) recordArchive(placed iter.Seq2[string, string]) error {
	if p.Record == nil {
		return nil
	}
	var changes []ledger.Change
	for staged, place := range placed {
		made, err := ledger.StampOf(staged, false)
		if err != nil {
			continue // what is not listed is never deleted
		}
		changes = append(changes, ledger.Change{Path: ledger.Path(place), Made: made})
	}
	return p.Record(changes)
}
