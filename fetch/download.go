package fetch

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

const (
	// connections is how many parts of one file are fetched at once.
	connections = 8
	// A part is large enough to be worth a request, and small enough that the hash can follow closely.
	minPart, maxPart = 1 << 20, 32 << 20
	bufferSize       = 256 << 10
)

// download is one attempt to fill a file with one version of a source.
type download struct {
	open         opener
	file         *os.File
	progress     func(done, total int64)
	retryTimeout time.Duration
	maxSize      int64

	size     int64
	encoding string
	done     atomic.Int64
}

// run returns the SHA-256 of what it wrote.
func (d *download) run(ctx context.Context) ([]byte, error) {
	digest := sha256.New()
	err := d.start(ctx, digest, true)
	if errors.Is(err, errNoRanges) {
		digest.Reset()
		err = d.start(ctx, digest, false)
	}
	return digest.Sum(nil), err
}

func (d *download) start(ctx context.Context, digest hash.Hash, inParts bool) error {
	if err := d.file.Truncate(0); err != nil {
		return err
	}
	first, err := d.open(ctx, condition{})
	if err != nil {
		return err
	}
	defer first.body.Close()
	d.size = first.size
	d.encoding = first.encoding
	d.done.Store(0)
	if d.maxSize > 0 && (d.size < 0 || d.size > d.maxSize) {
		return fmt.Errorf("it may be %w of %d bytes", ErrTooLarge, d.maxSize)
	}
	if err := d.makeRoom(); err != nil {
		return err
	}
	if inParts && first.isWorthRanges() {
		return d.parts(ctx, first, digest)
	}
	_, err = d.copy(0, io.TeeReader(first.body, digest))
	return err
}

// makeRoom learns of a full disk now, and not after the transfer.
func (d *download) makeRoom() error {
	if d.size <= minPart {
		return nil
	}
	dir := filepath.Dir(d.file.Name())
	if err := checkRoom(dir, d.size); err != nil {
		return err
	}
	err := unix.Fallocate(int(d.file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, d.size) // not every filesystem can
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) || errors.Is(err, unix.EFBIG) {
		return noRoom(dir, d.size)
	}
	return nil
}

// checkRoom compares a size with the free space where a path is, or would be.
func checkRoom(path string, size int64) error {
	const beyondAnyDisk = 1 << 46 // for a filesystem that does not know its size
	var filesystem unix.Statfs_t
	for errors.Is(unix.Statfs(path, &filesystem), unix.ENOENT) && path != filepath.Dir(path) {
		path = filepath.Dir(path)
	}
	isFull := filesystem.Blocks > 0 && size/filesystem.Bsize > int64(filesystem.Bfree)
	if isFull || size > beyondAnyDisk {
		return noRoom(path, size)
	}
	return nil
}

func noRoom(dir string, size int64) error {
	return fmt.Errorf("make room for %d bytes in %s: %w", size, dir, unix.ENOSPC)
}

// parts fetches ranges in parallel, and hashes each from the page cache as soon as those before it are there.
func (d *download) parts(ctx context.Context, first *reply, digest hash.Hash) error {
	length := min(max((d.size+connections-1)/connections, minPart), maxPart)
	arrived := make([]chan struct{}, (d.size+length-1)/length)
	for i := range arrived {
		arrived[i] = make(chan struct{})
	}
	group, ctx := errgroup.WithContext(ctx)
	stopClosing := context.AfterFunc(ctx, func() { _ = first.body.Close() })
	defer stopClosing()
	source := version{open: d.open, size: d.size, etag: first.etag, retryTimeout: d.retryTimeout}
	var next atomic.Int64
	worker := func() error {
		for {
			i := next.Add(1) - 1
			if i >= int64(len(arrived)) {
				return nil
			}
			var body io.ReadCloser
			if i == 0 {
				body = first.body
			}
			if err := source.part(ctx, body, i*length, min((i+1)*length, d.size), d.copy); err != nil {
				return err
			}
			close(arrived[i])
		}
	}
	for range connections {
		group.Go(worker)
	}
	group.Go(func() error { return d.hashParts(ctx, digest, arrived, length) })
	return retry.Permanent(group.Wait()) // each part has had its retries
}

// hashParts hashes the parts in order. Each part's channel is closed when it is in the file.
func (d *download) hashParts(ctx context.Context, digest hash.Hash, arrived []chan struct{}, length int64) error {
	buffer := make([]byte, bufferSize)
	for i, part := range arrived {
		select {
		case <-part:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		at := int64(i) * length
		// Start writing it out, so that the sync at the end has little left to do.
		_ = unix.SyncFileRange(int(d.file.Fd()), at, length, unix.SYNC_FILE_RANGE_WRITE)
		if _, err := io.CopyBuffer(digest, io.NewSectionReader(d.file, at, length), buffer); err != nil {
			return err
		}
	}
	return nil
}

// copy writes body into the file from at on, and returns how much it wrote.
func (d *download) copy(at int64, body io.Reader) (int64, error) {
	size := int64(bufferSize)
	if d.size >= 0 {
		size = min(size, d.size+1)
	}
	return io.CopyBuffer(counted{io.NewOffsetWriter(d.file, at), d}, body, make([]byte, size))
}

type counted struct {
	to io.Writer
	d  *download
}

func (c counted) Write(p []byte) (int, error) {
	n, err := c.to.Write(p)
	done := c.d.done.Add(int64(n))
	if c.d.progress != nil {
		c.d.progress(done, c.d.size)
	}
	return n, err
}
