// Package bundle packs a node's logs and state into one archive of bounded size, with nothing secret in it.
package bundle

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"io"
	"os"
	"time"

	"github.com/nodeboot/nodeboot/internal/shared/redact"
	"github.com/nodeboot/nodeboot/internal/shared/tail"
)

const (
	// maxFile is how much of the end of a file is kept, until the bundle holds maxTotal. Later files keep tail.Size.
	maxFile  = 1 << 20
	maxTotal = 16 << 20
)

// Bundle is a tar.gz that is being written. Its first error comes from Close.
type Bundle struct {
	gzip     *gzip.Writer
	tar      *tar.Writer
	redactor *redact.Redactor
	total    int
	err      error
}

// New starts a Bundle.
func New(w io.Writer, redactor *redact.Redactor) *Bundle {
	packed, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
	return &Bundle{gzip: packed, tar: tar.NewWriter(packed), redactor: redactor}
}

// AddFile adds a file, if it can be read.
func (b *Bundle) AddFile(name, path string) {
	if content, err := os.ReadFile(path); err == nil {
		b.Add(name, content)
	}
}

// Add redacts content, and only then cuts it.
func (b *Bundle) Add(name string, content []byte) {
	text := b.redactor.String(string(content))
	keep := maxFile
	if b.total > maxTotal {
		keep = tail.Size
	}
	text = text[max(0, len(text)-keep):]
	b.total += len(text)
	if b.err == nil {
		header := &tar.Header{Name: "nodeboot/" + name, Mode: 0o600, Size: int64(len(text)), ModTime: time.Now()}
		b.err = b.tar.WriteHeader(header)
	}
	if b.err == nil {
		_, b.err = io.WriteString(b.tar, text)
	}
}

// Close ends the archive.
func (b *Bundle) Close() error { return errors.Join(b.err, b.tar.Close(), b.gzip.Close()) }
