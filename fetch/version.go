package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// version reads ranges of one version of a source.
type version struct {
	open         opener
	size         int64
	etag         string
	retryTimeout time.Duration
}

// errNoRanges starts a download over in one piece. The source has changed, or
// its server ignores ranges, or servers behind one name disagree on its ETag.
var errNoRanges = errors.New("the server does not serve ranges of one version")

// isWorthRanges reports whether a reply is for a source that can, and should, come in parts.
func (r *reply) isWorthRanges() bool {
	return r.size > 2*minPart && r.servesRanges && strings.HasPrefix(r.etag, `"`)
}

// sink takes the bytes of a range from an offset on, and returns how many there were.
type sink func(at int64, body io.Reader) (int64, error)

// part fetches the bytes from at to end, and resumes after an interrupted transfer.
// body, if not nil, is a reply that already starts at that offset.
func (v version) part(ctx context.Context, body io.ReadCloser, at, end int64, to sink) error {
	for at < end {
		before := at
		err := retry.Do(ctx, v.retryTimeout, func() error {
			n, err := v.copyRange(ctx, body, at, end, to)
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
func (v version) copyRange(ctx context.Context, body io.ReadCloser, at, end int64, to sink) (n int64, err error) {
	if body == nil {
		body, err = v.openRange(ctx, at, end)
		if err != nil {
			return 0, err
		}
	}
	defer body.Close()
	n, err = to(at, io.LimitReader(body, end-at))
	if err == nil && at+n < end {
		return n, io.ErrUnexpectedEOF
	}
	return n, err
}

func (v version) openRange(ctx context.Context, at, end int64) (io.ReadCloser, error) {
	reply, err := v.open(ctx, condition{span: fmt.Sprintf("bytes=%d-%d", at, end-1), etag: v.etag})
	switch status := retry.Status(err); {
	case status == http.StatusPreconditionFailed || status == http.StatusRequestedRangeNotSatisfiable:
		return nil, errNoRanges
	case err != nil:
		return nil, err
	}
	otherVersion := reply.etag != "" && reply.etag != v.etag
	otherRange := reply.contentRange != fmt.Sprintf("bytes %d-%d/%d", at, end-1, v.size)
	if otherVersion || otherRange {
		_ = reply.body.Close()
		return nil, errNoRanges
	}
	return reply.body, nil
}
