package model

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/internal/node/disk"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// storage is a filesystem with a cache. Contents are never changed in place.
type storage struct {
	// live is what processes see, and durable what a power cut cannot take.
	live    map[string][]byte
	durable map[string][]byte
	// renamed marks a path whose content was durable under another name.
	renamed map[string]bool
}

func newStorage() storage {
	return storage{live: map[string][]byte{}, durable: map[string][]byte{}, renamed: map[string]bool{}}
}

func (s storage) clone() storage {
	return storage{maps.Clone(s.live), maps.Clone(s.durable), maps.Clone(s.renamed)}
}

func (s storage) write(path string, data []byte) {
	s.live[path] = data
	delete(s.renamed, path)
}

func (s *storage) syncAll() {
	s.durable = maps.Clone(s.live)
	clear(s.renamed)
}

func (s storage) remove(path string) {
	maps.DeleteFunc(s.live, func(name string, _ []byte) bool { return name == path || strings.HasPrefix(name, path+"/") })
}

// cutPower loses or keeps each unsynced change on its own, which is less than any real filesystem promises.
func (s *storage) cutPower(random *rand.Rand) {
	for _, path := range slices.Sorted(maps.Keys(s.durable)) {
		if _, exists := s.live[path]; !exists && random.IntN(2) == 0 {
			delete(s.durable, path)
		}
	}
	for _, path := range slices.Sorted(maps.Keys(s.live)) {
		now := s.live[path]
		before, existed := s.durable[path]
		isLog := strings.HasSuffix(path, ".jsonl") || strings.HasSuffix(path, ".log")
		switch chance := random.IntN(3); {
		case existed && bytes.Equal(now, before):
		case existed && isLog && bytes.HasPrefix(now, before): // its end may be torn
			s.durable[path] = now[:len(before)+random.IntN(len(now)-len(before)+1)]
		case chance == 0:
			s.durable[path] = now
		case chance == 1 && !s.renamed[path] && path != root.Path(layout.Journal): // which is never replaced unsynced
			s.durable[path] = nil
		}
	}
	s.live = maps.Clone(s.durable)
	clear(s.renamed)
}

// processDisk is the disk.FS of one process.
type processDisk struct{ *process }

func (processDisk) MakeDirs() error { return nil }

func (d processDisk) Read(path string) (data []byte, err error) {
	d.look(func(m *machine) {
		var exists bool
		if data, exists = m.disk.live[path]; !exists {
			err = &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
		}
	})
	return data, err
}

func (d processDisk) List(dir string) (names []string, err error) {
	d.look(func(m *machine) {
		for path := range m.disk.live {
			if filepath.Dir(path) == dir {
				names = append(names, filepath.Base(path))
			}
		}
	})
	slices.Sort(names)
	return names, nil
}

func (d processDisk) Write(path string, data []byte, _ fs.FileMode) error {
	d.act(func(m *machine) { m.disk.write(path, bytes.Clone(data)) })
	return nil
}

func (d processDisk) WriteSync(path string, data []byte, _ fs.FileMode) error {
	d.act(func(m *machine) {
		if m.fault.emptiesKeptScripts && filepath.Dir(path) == root.Path(layout.Preterminate) {
			data = nil
		}
		m.disk.write(path, m.fault.tamper(data))
		m.disk.durable[path] = m.disk.live[path]
	})
	return nil
}

func (d processDisk) Open(path string, _ fs.FileMode) (disk.File, error) {
	d.act(func(m *machine) { m.disk.write(path, m.disk.live[path]) })
	return &openFile{process: d.process, path: path}, nil
}

func (d processDisk) Rename(from, to string) (err error) {
	d.act(func(m *machine) {
		data, exists := m.disk.live[from]
		if !exists {
			err = fs.ErrNotExist
			return
		}
		m.disk.write(to, data)
		m.disk.renamed[to] = bytes.Equal(m.disk.durable[from], data)
		delete(m.disk.live, from)
	})
	return err
}

func (d processDisk) Remove(path string) error {
	d.act(func(m *machine) { m.disk.remove(path) })
	return nil
}

func (d processDisk) SyncAll() error {
	d.act(func(m *machine) {
		if !m.fault.skipsSync {
			m.disk.syncAll()
		}
	})
	return nil
}

type openFile struct {
	*process
	path   string
	closed bool
}

func (f *openFile) Size() (size int64, err error) {
	f.look(func(m *machine) { size = int64(len(m.disk.live[f.path])) })
	return size, nil
}

func (f *openFile) ReadAt(p []byte, offset int64) (n int, err error) {
	f.look(func(m *machine) { n, err = bytes.NewReader(m.disk.live[f.path]).ReadAt(p, offset) })
	return n, err
}

func (f *openFile) WriteAt(p []byte, offset int64) (n int, err error) {
	f.act(func(m *machine) {
		data := m.disk.live[f.path]
		switch {
		case f.closed:
			err = fs.ErrClosed
		case offset != int64(len(data)):
			err = errors.Join(io.ErrShortWrite, errors.New("the model can only append"))
		default:
			m.disk.write(f.path, slices.Concat(data, m.fault.tamper(p)))
			n = len(p)
		}
	})
	return n, err
}

func (f *openFile) Truncate(size int64) error {
	f.act(func(m *machine) {
		if !f.closed {
			m.disk.write(f.path, m.disk.live[f.path][:size])
		}
	})
	return nil
}

func (f *openFile) Sync() error {
	f.act(func(m *machine) { m.disk.durable[f.path] = m.disk.live[f.path] })
	return nil
}

func (f *openFile) Close() error {
	f.look(func(*machine) { f.closed = true })
	return nil
}
