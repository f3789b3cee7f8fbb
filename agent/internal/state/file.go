package state

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/disk"
	"github.com/nodeboot/nodeboot/internal/shared/blocking"
)

// Format is the version of everything in the state directory.
const Format = 2

const (
	// While the disk is busy, a sync of the journal may wait behind gigabytes. These bound the wait for it then.
	recordWait = 250 * time.Millisecond
	startWait  = 4 * time.Millisecond
	// syncTimeout is how long it waits for a disk that is just slow.
	syncTimeout = 30 * time.Second
	sectorSize  = 512
	// linesOfRewrite is how many lines a rewrite leaves after the header.
	linesOfRewrite = 2
)

// header starts every file of the state.
type header struct {
	Format   int    `json:"format"`
	Instance string `json:"instance"`
}

// check says whether this release can read a file with this header.
func (h header) check(path string) error {
	switch {
	case h.Format > Format:
		const message = "%s has format %d, and this release reads %d"
		return bootstrap.Failf(bootstrap.StateUnusable, message, path, h.Format, Format).
			WithHint("Install the release that wrote it, or a later one.")
	case h.Format < 1 || h.Instance == "":
		return bootstrap.Failf(bootstrap.StateUnusable, "%s is damaged", path)
	}
	return nil
}

// line is every line of the journal after its header.
type line struct {
	Sequence uint64 `json:"sequence"`
	SpentMS  int64  `json:"spent-ms"`
	Change
}

func encode[T header | line | envelope[Configs]](value T) []byte {
	text, _ := json.Marshal(value) // strings and numbers always encode
	return append(text, '\n')
}

// readLines decodes the lines after the header, and returns the size of those that are whole.
// It leaves out the end that a crash or a power cut has torn, and refuses any other damage.
func readLines[T line | lineOfFormat1](path string, data []byte, use func(T)) (size int64, err error) {
	number := 0
	for text := range bytes.Lines(data) {
		number++
		var next T
		whole := bytes.HasSuffix(text, []byte("\n")) && json.Unmarshal(text, &next) == nil
		isLast := size+int64(len(text)) == int64(len(data))
		switch {
		case number == 1:
		case whole:
			use(next)
		case number > 2 && (isLast || hasHole(text, size)):
			return size, nil
		default:
			return 0, bootstrap.Failf(bootstrap.StateUnusable, "%s is damaged on line %d", path, number)
		}
		size += int64(len(text))
	}
	return size, nil
}

// hasHole recognises a line with sectors that a power cut kept from being written, though later ones were.
func hasHole(text []byte, offset int64) bool {
	start := bytes.IndexByte(text, 0)
	if start < 0 {
		return false
	}
	end := len(text) - len(bytes.TrimLeft(text[start:], "\x00"))
	startsWell := start == 0 || (offset+int64(start))%sectorSize == 0
	return startsWell && (offset+int64(end))%sectorSize == 0
}

// journalFile appends to the journal. It touches the disk only from the first change on.
// The Journal's lock guards all of it but sync.
type journalFile struct {
	disk   disk.FS
	path   string
	header header
	// size is that of the whole lines. It is 0 for a file that must first be written anew.
	size int64
	// upgrade, if set, runs around the first rewrite, for the other files of an earlier format.
	upgrade func(rewrite func() error) error

	file disk.File
	// syncing counts the syncs of this file that are under way, and syncingAll those of all filesystems.
	syncing    atomic.Int32
	syncingAll atomic.Int32
}

func (f *journalFile) open(current *contents) error {
	if f.file != nil {
		return nil
	}
	if err := f.disk.MakeDirs(); err != nil {
		return err
	}
	if f.size == 0 {
		if err := f.create(current); err != nil {
			return err
		}
	}
	file, err := f.disk.Open(f.path, 0o600)
	if err != nil {
		return err
	}
	if err := file.Truncate(f.size); err != nil {
		return errors.Join(err, file.Close())
	}
	f.file = file
	return nil
}

func (f *journalFile) create(current *contents) error {
	rewrite := func() error { return f.rewrite(current) }
	if f.upgrade != nil {
		return f.upgrade(rewrite)
	}
	return rewrite()
}

// rewrite replaces the file with the shortest one that says the same.
func (f *journalFile) rewrite(current *contents) error {
	// An empty line comes last, so that damage to the one that holds everything never passes for a torn end.
	text := slices.Concat(encode(f.header), encode(current.whole()), encode(current.line(Change{})))
	if err := f.disk.WriteSync(f.path, text, 0o600); err != nil {
		return err
	}
	f.size = int64(len(text))
	return nil
}

func (f *journalFile) append(next line) error {
	text := encode(next)
	if _, err := f.file.WriteAt(text, f.size); err != nil {
		return errors.Join(err, f.file.Truncate(f.size)) // or a later line would follow half of this one
	}
	f.size += int64(len(text))
	return nil
}

// syncExisting syncs what another process has written, and changes nothing.
// It ignores errors, since this process's first change will meet them too.
func (f *journalFile) syncExisting() {
	ctx, cancel := context.WithTimeout(context.Background(), syncTimeout)
	defer cancel()
	_ = blocking.Do(ctx, 0, func() error {
		file, err := f.disk.Open(f.path, 0o600)
		if err != nil {
			return err
		}
		return errors.Join(file.Sync(), file.Close())
	})
}

// sync waits for busyWait at most if the disk is busy: with a sync of all filesystems, or as the caller knows.
func (f *journalFile) sync(busyWait time.Duration, isBusy bool) error {
	earlierSyncs := f.syncing.Add(1) - 1
	done := make(chan error, 1)
	go func() {
		err := f.file.Sync()
		f.syncing.Add(-1)
		done <- err
	}()
	if earlierSyncs > 0 && f.syncingAll.Load() > 0 {
		return nil
	}
	for range syncTimeout / busyWait {
		select {
		case err := <-done:
			return err
		case <-time.After(busyWait):
		}
		if isBusy || f.syncingAll.Load() > 0 {
			break
		}
	}
	return nil // it goes on in the background
}
