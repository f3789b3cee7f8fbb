package fetch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/uri"
)

// opener makes one attempt to read a source.
type opener func(context.Context, condition) (*reply, error)

// condition narrows a request. The zero value asks for the whole source.
type condition struct {
	// span asks for some bytes, as in a Range header, of the version with this etag.
	span, etag string
	// unlessETag and unlessModified ask for status 304 if the source is still that version.
	unlessETag, unlessModified string
}

// reply is a source that has begun to arrive.
type reply struct {
	body           io.ReadCloser
	size           int64 // of the body; -1 when unknown
	etag, modified string
	servesRanges   bool
	contentRange   string
	encoding       string
}

func (c *Client) opener(req Request) (opener, error) {
	var (
		open opener
		err  error
	)
	if uri.IsGit(req.Source) {
		return c.gitOpener(req)
	}
	if err := c.checkAllowed(req.Source, "it is"); err != nil {
		return nil, err
	}
	switch scheme := uri.Scheme(req.Source); scheme {
	case "":
		return localOpener(req.Source), nil
	case "s3":
		open, err = c.s3.opener(req.Source)
	case "gs":
		open, err = c.gcsOpener(req)
	case "https", "http":
		open, err = c.httpOpener(req)
	default:
		err = fmt.Errorf("%s:// is not a kind of source that nodeboot reads", scheme)
	}
	if err != nil {
		return nil, &bootstrap.Failure{Reason: bootstrap.ConfigInvalid, Err: err}
	}
	return withStallTimeout(open, c.options.Stall), nil
}

func localOpener(path string) opener {
	return func(context.Context, condition) (*reply, error) {
		if info, err := os.Stat(path); err == nil && info.Mode()&(fs.ModeDir|fs.ModeNamedPipe) != 0 {
			return nil, bootstrap.Failf(bootstrap.DownloadNotFound, "it is a directory or a pipe, and not a file")
		}
		file, err := os.Open(path)
		if cause, ok := errors.AsType[*fs.PathError](err); ok {
			err = cause.Err // explain names the path
		}
		if errors.Is(err, fs.ErrPermission) {
			err = &bootstrap.Failure{Reason: bootstrap.DownloadDenied, Err: err}
		}
		return &reply{body: file, size: -1}, err
	}
}

// withStallTimeout fails a body that stalls. One that is only slow has no time limit.
func withStallTimeout(open opener, stall time.Duration) opener {
	stalled := retry.Transient(fmt.Errorf("the server sent nothing for %v", stall))
	return func(ctx context.Context, cond condition) (*reply, error) {
		ctx, cancel := context.WithCancelCause(ctx)
		timer := time.AfterFunc(stall, func() { cancel(stalled) })
		w := &watchedBody{ctx: ctx, cancel: cancel, stall: stall, timer: timer}
		reply, err := open(ctx, cond)
		w.timer.Stop()
		if err != nil {
			defer cancel(nil)
			return nil, w.rootCause(err)
		}
		w.body = reply.body
		reply.body = w
		return reply, nil
	}
}

type watchedBody struct {
	body   io.ReadCloser
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
	stall  time.Duration
}

func (w *watchedBody) Read(p []byte) (int, error) {
	w.timer.Reset(w.stall)
	n, err := w.body.Read(p)
	w.timer.Stop()
	if err != nil && !errors.Is(err, io.EOF) {
		err = retry.Transient(fmt.Errorf("the transfer broke off: %w", w.rootCause(err)))
	}
	return n, err
}

// rootCause prefers the reason for a cancellation to its symptom.
func (w *watchedBody) rootCause(err error) error {
	if cause := context.Cause(w.ctx); cause != nil {
		return cause
	}
	return err
}

func (w *watchedBody) Close() error {
	defer w.cancel(nil)
	return w.body.Close()
}
