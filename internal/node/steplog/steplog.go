// Package steplog writes the output of a step to a file of bounded size.
package steplog

import (
	"errors"
	"sync"

	"github.com/nodeboot/nodeboot/internal/node/disk"
)

const (
	// maxSize is the size that no log exceeds by more than one write.
	maxSize = 4 << 20
	// A full log keeps its start and its end, where causes and symptoms are.
	keep = 1 << 20
	gap  = "\n[... nodeboot dropped output here ...]\n"
)

// Log appends to a step's file, which it creates on the first write. It is safe for concurrent use.
type Log struct {
	Disk disk.FS
	Path string

	mu   sync.Mutex
	file disk.File
	size int64
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.file == nil {
		if err := l.open(); err != nil {
			return 0, err
		}
	}
	if l.size+int64(len(p)) > maxSize && l.size > 2*keep {
		if err := l.dropMiddle(); err != nil {
			return 0, err
		}
	}
	n, err := l.file.WriteAt(p, l.size)
	l.size += int64(n)
	return n, err
}

func (l *Log) open() error {
	file, err := l.Disk.Open(l.Path, 0o644)
	if err != nil {
		return err
	}
	if l.size, err = file.Size(); err != nil {
		return errors.Join(err, file.Close())
	}
	l.file = file
	return nil
}

func (l *Log) dropMiddle() error {
	end := make([]byte, len(gap)+keep)
	if _, err := l.file.ReadAt(end[copy(end, gap):], l.size-keep); err != nil {
		return err
	}
	if _, err := l.file.WriteAt(end, keep); err != nil {
		return err
	}
	l.size = keep + int64(len(end))
	return l.file.Truncate(l.size)
}

// Close closes the file, if there is one.
func (l *Log) Close() error {
	if l.file == nil {
		return nil
	}
	return l.file.Close()
}
