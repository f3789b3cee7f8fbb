package fetch

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"os"
	"strings"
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

// errNoRanges starts a download over in one piece. The source has changed, or
// its server ignores ranges, or servers behind one name disagree on its ETag.
var errNoRanges = errors.New("the server does not serve ranges of one version")

// download is one attempt to fill a file with one version of a source.
type download struct {
	open         opener
	file         *os.File
	progress     func(done, total int64)
	retryTimeout time.Duration

	size     int64
	etag     string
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
	d.etag = first.etag
	d.encoding = first.encoding
	d.done.Store(0)
	if d.size > minPart {
		// Learn of a full disk now, and not after the transfer. Not every filesystem can tell.
		err := unix.Fallocate(int(d.file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, d.size)
		if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) {
			return fmt.Errorf("make room for %d bytes at %s: %w", d.size, d.file.Name(), err)
		}
	}
	if inParts && d.size > 2*minPart && first.servesRanges && strings.HasPrefix(d.etag, `"`) {
		return d.parts(ctx, first, digest)
	}
	_, err = d.copy(0, io.TeeReader(first.body, digest))
	return err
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
			if err := d.part(ctx, body, i*length, min((i+1)*length, d.size)); err != nil {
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

// part fetches the bytes from at to end, and resumes after an interrupted transfer.
// body, if not nil, is a reply that already starts at that offset.
func (d *download) part(ctx context.Context, body io.ReadCloser, at, end int64) error {
	for at < end {
		before := at
		err := retry.Do(ctx, d.retryTimeout, func() error {
			n, err := d.copyRange(ctx, body, at, end)
			body = nil
			at += n
			if at > before && retry.IsTransient(err) {
				return nil // progress restarts the retry timeout
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// copyRange makes one attempt to fetch a range, and returns how much it wrote. It opens body if nil, and closes it.
func (d *download) copyRange(ctx context.Context, body io.ReadCloser, at, end int64) (n int64, err error) {
	if body == nil {
		body, err = d.openRange(ctx, at, end)
		if err != nil {
			return 0, err
		}
	}
	defer body.Close()
	n, err = d.copy(at, io.LimitReader(body, end-at))
	if err == nil && at+n < end {
		return n, io.ErrUnexpectedEOF
	}
	return n, err
}

func (d *download) openRange(ctx context.Context, at, end int64) (io.ReadCloser, error) {
	reply, err := d.open(ctx, condition{span: fmt.Sprintf("bytes=%d-%d", at, end-1), etag: d.etag})
	switch status := retry.Status(err); {
	case status == http.StatusPreconditionFailed || status == http.StatusRequestedRangeNotSatisfiable:
		return nil, errNoRanges
	case err != nil:
		return nil, err
	}
	otherVersion := reply.etag != "" && reply.etag != d.etag
	otherRange := reply.contentRange != fmt.Sprintf("bytes %d-%d/%d", at, end-1, d.size)
	if otherVersion || otherRange {
		_ = reply.body.Close()
		return nil, errNoRanges
	}
	return reply.body, nil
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
