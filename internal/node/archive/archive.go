// Package archive unpacks tar and zip archives, with their modes, times and links,
// within limits, and with nothing landing outside their directory.
//
// Entries are staged on the target's filesystem as they arrive, and then renamed into place.
package archive

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"

	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// Options bound an archive, and say who gets its files.
type Options struct {
	MaxSize  int64
	MaxFiles int
	// Strip is the number of leading components that each name loses.
	Strip int
	// Owner gets all entries, and the directories that are made for them.
	Owner atomicfile.Owner
	// Root is what the machine's absolute links are relative to.
	Root layout.Root
	// Writer names this machine, among those that may unpack onto one shared filesystem.
	Writer string
	// BeforeChange, if set, is called before the first entry moves into place, unless all are there already.
	BeforeChange func() error
	// Record, if set, is told every entry before the first moves into place: where it is staged, and its place.
	// A directory that is there already is staged at its place.
	Record func(placed iter.Seq2[string, string]) error
	// Installed, if set, is told the path of each file and each new directory once all are in place.
	Installed func(paths []string)
}

// scratchName is that of the directory which holds the stage.
func (o Options) scratchName() string { return atomicfile.PendingName(".", o.Writer) }

// Unpack adds the entries of an archive to a directory, over those of the same name. It detects the format
// by its first bytes. Nothing changes before the reader has returned io.EOF, nor if the archive is refused.
func Unpack(ctx context.Context, archive io.Reader, dir string, options Options) error {
	base, missing, err := nearestExisting(dir)
	if err != nil {
		return err
	}
	if err := removeScratch(base, options.scratchName()); err != nil {
		return err
	}
	scratch := filepath.Join(base, options.scratchName())
	if err := os.Mkdir(scratch, 0o700); err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	staged, err := newStage(scratch, missing, options)
	if err != nil {
		return err
	}
	defer staged.close()
	if err := read(ctx, archive, staged); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, archive); err != nil {
		return err
	}
	if staged.stripped > 0 && staged.files == 0 {
		return fmt.Errorf("strip: %d leaves nothing of it", options.Strip)
	}
	return install(staged, base)
}

// nearestExisting splits a path into the directory that exists, without links, and the rest, which may be ".".
func nearestExisting(path string) (base, missing string, err error) {
	missing = "."
	for {
		base, err = filepath.EvalSymlinks(path)
		if !errors.Is(err, fs.ErrNotExist) {
			return base, missing, err
		}
		missing = filepath.Join(filepath.Base(path), missing)
		path = filepath.Dir(path)
	}
}

// removeScratch removes what a kill has left, also further up, from when the target did not exist.
func removeScratch(base, name string) error {
	_ = os.RemoveAll(filepath.Join(base, ".nodeboot-unpack")) // the name that the first release gave it
	for dir := base; dir != filepath.Dir(dir); {
		dir = filepath.Dir(dir)
		_ = os.RemoveAll(filepath.Join(dir, name))
	}
	return os.RemoveAll(filepath.Join(base, name))
}
