package archive

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"compress/bzip2"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/klauspost/readahead"
	"github.com/ulikunitz/xz"

	"github.com/nodeboot/nodeboot/fetch"
)

// This file reads the formats. go-getter's readers would turn links into files, and need the archive on disk.

// One core decompresses this far ahead of the one that writes.
const aheadBuffers, aheadSize = 8, 512 << 10

// decompressors are known by their first bytes.
var decompressors = map[string]func(io.Reader) (io.ReadCloser, error){
	"\x1f\x8b": func(r io.Reader) (io.ReadCloser, error) { return gzip.NewReader(r) },
	"BZh":      func(r io.Reader) (io.ReadCloser, error) { return io.NopCloser(bzip2.NewReader(r)), nil },
	"\xfd7zXZ": func(r io.Reader) (io.ReadCloser, error) {
		reader, err := xz.NewReader(r)
		return io.NopCloser(reader), err
	},
	"\x28\xb5\x2f\xfd": newZstdReader,
	"\x50\x2a\x4d\x18": newZstdReader, // pzstd starts with a frame that is skipped
}

func newZstdReader(r io.Reader) (io.ReadCloser, error) {
	reader, err := zstd.NewReader(r,
		zstd.WithDecoderLowmem(false),
		zstd.WithDecoderConcurrency(1), // its own goroutines cost more than they gain beside the read-ahead
	)
	if err != nil {
		return nil, err
	}
	return reader.IOReadCloser(), nil
}

func read(ctx context.Context, archive io.Reader, to *stage) error {
	buffered := bufio.NewReaderSize(archive, 64<<10)
	peeked, err := buffered.Peek(512)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	start := string(peeked)
	switch {
	case start == "":
		return errors.New("the archive is empty")
	case strings.HasPrefix(start[min(257, len(start)):], "ustar"):
		return readTar(ctx, buffered, to)
	case strings.HasPrefix(start, "PK"):
		return readZip(ctx, buffered, to)
	case fetch.StandIn(peeked) != "":
		return fmt.Errorf("it is not a whole tar or zip archive, but %s", fetch.StandIn(peeked))
	}
	for magic, open := range decompressors {
		if strings.HasPrefix(start, magic) {
			plain, err := open(buffered)
			if err != nil {
				return damaged(err)
			}
			defer plain.Close()
			return readCompressedTar(ctx, plain, to)
		}
	}
	return readTar(ctx, buffered, to)
}

func damaged(err error) error { return fmt.Errorf("it is not a whole tar or zip archive: %w", err) }

// readCompressedTar reads on past the last entry, since the checksum of the compression comes last.
func readCompressedTar(ctx context.Context, plain io.Reader, to *stage) error {
	const headersPerEntry = 2048
	ahead, err := readahead.NewReaderSize(plain, aheadBuffers, aheadSize)
	if err != nil {
		return err
	}
	defer ahead.Close()
	limited := &io.LimitedReader{R: ahead, N: to.MaxSize + int64(to.MaxFiles+10)*headersPerEntry}
	err = readTar(ctx, limited, to)
	if err == nil {
		_, err = io.Copy(io.Discard, limited)
		if err != nil && !errors.Is(err, gzip.ErrHeader) { // as tar does, ignore what follows the stream
			return damaged(err)
		}
		err = nil
	}
	if limited.N == 0 {
		return to.tooLarge()
	}
	return err
}

func readTar(ctx context.Context, from io.Reader, to *stage) error {
	for reader := tar.NewReader(from); ctx.Err() == nil; {
		header, err := reader.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return damaged(err)
		case header.Typeflag == tar.TypeXGlobalHeader:
			continue
		}
		e := entry{
			name:     header.Name,
			mode:     header.FileInfo().Mode(),
			modified: header.ModTime,
			size:     header.Size,
			target:   header.Linkname,
			hardLink: header.Typeflag == tar.TypeLink,
		}
		if err := to.add(e, reader); err != nil {
			return fmt.Errorf("entry %q: %w", e.name, err)
		}
	}
	return context.Cause(ctx)
}

// readZip copies the archive to a file first, since a zip's index is at its end.
func readZip(ctx context.Context, from io.Reader, to *stage) error {
	copied, err := os.Create(filepath.Join(to.scratch, "zip"))
	if err != nil {
		return err
	}
	defer os.Remove(copied.Name())
	defer copied.Close()
	size, err := io.Copy(copied, from)
	if err != nil {
		return err
	}
	reader, err := zip.NewReader(copied, size)
	if err != nil {
		return damaged(err)
	}
	for _, file := range reader.File {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := addZipped(file, to); err != nil {
			return fmt.Errorf("entry %q: %w", file.Name, err)
		}
	}
	return nil
}

func addZipped(file *zip.File, to *stage) error {
	content, err := file.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	size := int64(min(file.UncompressedSize64, 1<<62))
	e := entry{name: file.Name, mode: file.Mode(), modified: file.Modified, size: size}
	if !madeOnUnix(file) { // it has no real modes, and may have backslashes
		e.name = strings.ReplaceAll(e.name, `\`, "/")
		e.mode = 0o644
		if strings.HasSuffix(e.name, "/") {
			e.mode = fs.ModeDir | 0o755
		}
	}
	if e.mode&fs.ModeSymlink != 0 {
		target, err := io.ReadAll(io.LimitReader(content, 4096))
		if err != nil {
			return err
		}
		e.target = string(target)
	}
	return to.add(e, content)
}

func madeOnUnix(file *zip.File) bool {
	const creatorUnix, creatorMacOS = 3, 19
	creator := file.CreatorVersion >> 8
	return creator == creatorUnix || creator == creatorMacOS
}
