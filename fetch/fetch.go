// Package fetch turns a URL into a verified local file.
//
// It reads s3://, gs://, https://, http:// and git:: URLs, and local paths. A URL is
// sent as it is written, transient errors are retried, and a partial file is never left
// at the path. Each error wraps a *bootstrap.Failure, and shows no query or password.
package fetch

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
	"github.com/nodeboot/nodeboot/internal/shared/uri"
)

// Options configure a Client. Each may be left out.
type Options struct {
	// Transport carries HTTP requests.
	Transport http.RoundTripper
	// AWS gives the credentials and region for s3://. It is called only when they are needed.
	AWS func(context.Context) (aws.Config, error)
	// GoogleToken and AzureToken give bearer tokens for gs:// and for Azure's blobs.
	// Without them, those are read anonymously.
	GoogleToken, AzureToken func(context.Context) (string, error)
	// RetryTimeout is how long a download may keep failing. The default is two minutes.
	RetryTimeout time.Duration
	// Patience is used if RetryTimeout is zero.
	//
	// Deprecated: Use RetryTimeout.
	Patience time.Duration
	// Stall is how long a server may send nothing before the attempt fails. The default is 20 seconds.
	Stall time.Duration
}

// Client fetches sources over shared connections. It is safe for concurrent use.
type Client struct {
	options Options
	s3      s3Client
	sources uri.Prefixes
}

// New returns a Client.
func New(options Options) *Client {
	if options.Transport == nil {
		options.Transport = transport.New()
	}
	options.RetryTimeout = cmp.Or(options.RetryTimeout, options.Patience, retry.DefaultTimeout)
	options.Stall = cmp.Or(options.Stall, 20*time.Second)
	return &Client{
		options: options,
		s3:      s3Client{config: options.AWS},
	}
}

// Within returns a Client that fetches a URL only if it is beneath one of some others, such as s3://BUCKET/DIRECTORY/.
// That holds after a redirect too. git follows no redirect then, and fetches no submodule. nil allows all.
func (c *Client) Within(sources []string) *Client {
	within := New(c.options)
	within.sources = sources
	return within
}

// checkAllowed describes the URL by what, since its caller names the source.
func (c *Client) checkAllowed(location, what string) error {
	if c.sources.Allow(location) {
		return nil
	}
	return bootstrap.Failf(bootstrap.Untrusted, "%s outside the sources of the policy", what).WithHint(c.sources.Advice())
}

// Request names what to fetch.
type Request struct {
	// Source is a URL or a local path.
	Source string
	// SHA256 is the digest that the content must have, in hex. Plain http:// needs one.
	SHA256 string
	// Progress, if set, is told how many bytes of a File have arrived, possibly
	// from several goroutines. total is -1 when it is unknown.
	Progress func(done, total int64)
	// Scratch skips the sync to disk, for a File that need not survive a power failure.
	Scratch bool
	// Header is sent with each request for an https:// or http:// source, and not on to another host.
	Header http.Header
	// MaxSize, if set, refuses a File that is larger or of unknown size, with ErrTooLarge, before its transfer.
	MaxSize int64
	// Accept, if set, sees the start of a File before its digest is checked. Its error refuses the file.
	Accept func(Preview) error
}

// File downloads a source to path, which it creates with mode 0600 or
// replaces. The file is complete, verified and on disk, or path is untouched.
func (c *Client) File(ctx context.Context, req Request, path string) error {
	return explain(req.Source, c.file(ctx, req, path))
}

func (c *Client) file(ctx context.Context, req Request, path string) error {
	open, err := c.opener(req)
	if err != nil {
		return err
	}
	file, err := atomicfile.Create(path, 0o600)
	if err != nil {
		return err
	}
	defer file.Discard()
	d := download{
		open:         open,
		file:         file.File,
		progress:     req.Progress,
		retryTimeout: c.options.RetryTimeout,
		maxSize:      req.MaxSize,
	}
	sum, err := retry.Value(ctx, c.options.RetryTimeout, func() ([]byte, error) { return d.run(ctx) })
	if err != nil {
		return err
	}
	if req.Accept != nil {
		start, err := io.ReadAll(io.NewSectionReader(file, 0, previewSize))
		if err != nil {
			return err
		}
		if err := req.Accept(Preview{Start: start, Encoding: d.encoding}); err != nil {
			return err
		}
	}
	if err := verify(req, sum); err != nil {
		return err
	}
	if req.Scratch {
		return file.CommitUnsynced()
	}
	return file.Commit()
}

// Size checks that a source can be read, without reading it. The size is -1 if the server does not give it.
func (c *Client) Size(ctx context.Context, req Request) (int64, error) {
	open, err := c.opener(req)
	if err != nil {
		return -1, explain(req.Source, err)
	}
	reply, err := retry.Value(ctx, c.options.RetryTimeout, func() (*reply, error) {
		return open(ctx, condition{})
	})
	if err != nil {
		return -1, explain(req.Source, err)
	}
	return reply.size, reply.body.Close()
}

// Document is a small source, held in memory.
type Document struct {
	Body []byte `json:"body"`
	// ETag and Modified are the server's names for this version, where it has any.
	ETag     string `json:"etag,omitempty"`
	Modified string `json:"modified,omitempty"`
}

// ErrTooLarge is wrapped by the error for a Document or a File that is past its limit.
var ErrTooLarge = errors.New("larger than the limit")

// Document fetches a source of at most limit bytes. If known is an earlier
// result for the same source, the request is conditional, and known is returned
// while it is current.
func (c *Client) Document(ctx context.Context, req Request, limit int64, known Document) (Document, error) {
	open, err := c.opener(req)
	if err != nil {
		return Document{}, explain(req.Source, err)
	}
	doc, err := retry.Value(ctx, c.options.RetryTimeout, func() (Document, error) {
		reply, err := open(ctx, condition{unlessETag: known.ETag, unlessModified: known.Modified})
		if retry.Status(err) == http.StatusNotModified && known.ETag+known.Modified != "" {
			return known, nil
		}
		if err != nil {
			return Document{}, err
		}
		defer reply.body.Close()
		body, err := io.ReadAll(io.LimitReader(reply.body, limit+1))
		if int64(len(body)) > limit {
			return Document{}, fmt.Errorf("%w of %d bytes", ErrTooLarge, limit)
		}
		return Document{Body: body, ETag: reply.etag, Modified: reply.modified}, err
	})
	if err != nil {
		return Document{}, explain(req.Source, err)
	}
	sum := sha256.Sum256(doc.Body)
	if err := verify(req, sum[:]); err != nil {
		return Document{}, explain(req.Source, err)
	}
	return doc, nil
}

func verify(req Request, sum []byte) error {
	if got := hex.EncodeToString(sum); req.SHA256 != "" && !strings.EqualFold(got, req.SHA256) {
		return bootstrap.Failf(bootstrap.ChecksumMismatch, "its sha256 is %s, not %s", got, req.SHA256)
	}
	return nil
}

// IsNotFound reports whether an error of this package says that there is nothing at a source.
func IsNotFound(err error) bool {
	status := retry.Status(err)
	return status == http.StatusNotFound || status == http.StatusGone || errors.Is(err, fs.ErrNotExist)
}

// reasonFor classifies the errors that carry no reason of their own.
func reasonFor(err error) bootstrap.Reason {
	switch status := retry.Status(err); {
	case IsNotFound(err):
		return bootstrap.DownloadNotFound
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return bootstrap.DownloadDenied
	}
	return bootstrap.DownloadFailed
}
