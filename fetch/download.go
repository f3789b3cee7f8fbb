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
	open     opener
	file     *os.File
	progress func(done, total int64)
	patience time.Duration

	size int64
	etag string
	done atomic.Int64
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
	d.size, d.etag = first.size, first.etag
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
	defer context.AfterFunc(ctx, func() { _ = first.body.Close() })()
	var next atomic.Int64
	for range connections {
		group.Go(func() error {
			for i := next.Add(1) - 1; i < int64(len(arrived)); i = next.Add(1) - 1 {
				var body io.ReadCloser
				if i == 0 {
					body = first.body
				}
				if err := d.part(ctx, body, i*length, min((i+1)*length, d.size)); err != nil {
					return err
				}
				close(arrived[i])
			}
			return nil
		})
	}
	group.Go(func() error {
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
	})
	return retry.Permanent(group.Wait()) // each part has had its retries
}

// part fetches the bytes from at to end, and goes on where a cut left it.
// body, if not nil, is a reply that already starts at that place.
func (d *download) part(ctx context.Context, body io.ReadCloser, at, end int64) error {
	for at < end {
		before := at
		err := retry.Do(ctx, d.patience, func() (err error) {
			if body == nil {
				if body, err = d.openRange(ctx, at, end); err != nil {
					return err
				}
			}
			defer func() { _, body = body.Close(), nil }()
			n, err := d.copy(at, io.LimitReader(body, end-at))
			if at += n; at < end && err == nil {
				err = io.ErrUnexpectedEOF
			}
			if at > before && retry.IsTransient(err) {
				return nil // progress renews our patience
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *download) openRange(ctx context.Context, at, end int64) (io.ReadCloser, error) {
	reply, err := d.open(ctx, condition{span: fmt.Sprintf("bytes=%d-%d", at, end-1), etag: d.etag})
	switch status := retry.Status(err); {
	case status == http.StatusPreconditionFailed || status == http.StatusRequestedRangeNotSatisfiable:
		return nil, errNoRanges
	case err != nil:
		return nil, err
	case reply.etag != "" && reply.etag != d.etag, reply.contentRange != fmt.Sprintf("bytes %d-%d/%d", at, end-1, d.size):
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
	if done := c.d.done.Add(int64(n)); c.d.progress != nil {
		c.d.progress(done, c.d.size)
	}
	return n, err
}
