package fetch

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"hash"
	"io"
	"syscall"
	"time"

	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// streamPart is the size of a range of a stream. One for each connection is held in memory, and one more.
const streamPart = 2 << 20

// Stream passes a source to consume as it arrives, with no copy on disk. dir is where consume is going to put it.
//
// The reader returns io.EOF only once the content is complete and verified, so consume must not act before.
// If the transfer has to start over, consume is called again. An error that is not the source's is returned as it is.
func (c *Client) Stream(ctx context.Context, req Request, dir string, consume func(io.Reader) error) error {
	open, err := c.opener(req)
	if err != nil {
		return explain(req.Source, err)
	}
	s := stream{open: open, req: req, dir: dir, consume: consume, retryTimeout: c.options.RetryTimeout}
	err = retry.Do(ctx, c.options.RetryTimeout, func() error {
		err := s.run(ctx, true)
		if errors.Is(err, errNoRanges) {
			err = s.run(ctx, false)
		}
		return err
	})
	if err != nil {
		return explain(req.Source, err)
	}
	return s.refused
}

type stream struct {
	open         opener
	req          Request
	dir          string
	consume      func(io.Reader) error
	retryTimeout time.Duration
	// refused is the error of consume.
	refused error
}

// run makes one attempt, and returns only the errors of the source.
func (s *stream) run(ctx context.Context, inParts bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	first, err := s.open(ctx, condition{})
	if err != nil {
		return err
	}
	defer first.body.Close()
	if err := checkRoom(s.dir, first.size); err != nil {
		return err
	}
	content := &verifier{from: first.body, req: s.req, size: first.size, digest: sha256.New()}
	if inParts && first.isWorthRanges() {
		content.from = readInParts(ctx, version{s.open, first.size, first.etag, s.retryTimeout}, first.body)
	}
	s.refused = s.consume(content)
	// If the content is not what was pinned, that explains a refusal of it better. An error of the disk is none.
	_, isLocal := errors.AsType[syscall.Errno](s.refused)
	if s.refused != nil && !isLocal && s.req.SHA256 != "" && ctx.Err() == nil {
		_, _ = io.Copy(io.Discard, content) // it keeps its error
	}
	if errors.Is(content.err, io.EOF) {
		return nil
	}
	return content.err
}

// verifier returns the error of a wrong digest in place of io.EOF.
type verifier struct {
	from       io.Reader
	req        Request
	digest     hash.Hash
	done, size int64
	err        error
}

func (v *verifier) Read(p []byte) (n int, err error) {
	if v.err != nil {
		return 0, v.err
	}
	n, v.err = v.from.Read(p)
	if v.req.SHA256 != "" {
		v.digest.Write(p[:n])
	}
	v.done += int64(n)
	if v.req.Progress != nil {
		v.req.Progress(v.done, v.size)
	}
	if errors.Is(v.err, io.EOF) {
		if mismatch := verify(v.req, v.digest.Sum(nil)); mismatch != nil {
			v.err = mismatch
		}
	}
	return n, v.err
}

// partReader reads ranges in order, while the next ones are being fetched.
type partReader struct {
	ctx   context.Context
	parts chan *part
	// free holds the buffers that are not in use, and so bounds how far the fetching is ahead.
	free    chan []byte
	current *part
	unread  []byte
}

type part struct {
	data []byte
	// arrived gets the result of its fetch.
	arrived chan error
}

// readInParts fetches until ctx ends. first is a reply that starts at the beginning.
func readInParts(ctx context.Context, source version, first io.ReadCloser) *partReader {
	r := &partReader{ctx: ctx, parts: make(chan *part, connections+1), free: make(chan []byte, connections+1)}
	for range cap(r.free) {
		r.free <- nil // each is made when it is first needed
	}
	length := min(max((source.size+connections-1)/connections, minPart), streamPart)
	go func() {
		defer close(r.parts)
		for at := int64(0); at < source.size; at += length {
			var buffer []byte
			select {
			case buffer = <-r.free:
			case <-ctx.Done():
				return
			}
			if buffer == nil {
				buffer = make([]byte, length)
			}
			p := &part{data: buffer[:min(length, source.size-at)], arrived: make(chan error, 1)}
			go p.fetch(ctx, source, first, at)
			first = nil
			r.parts <- p
		}
	}()
	return r
}

func (p *part) fetch(ctx context.Context, source version, body io.ReadCloser, start int64) {
	fill := func(at int64, body io.Reader) (int64, error) {
		n, err := io.ReadFull(body, p.data[at-start:])
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		return int64(n), err
	}
	p.arrived <- source.part(ctx, body, start, start+int64(len(p.data)), fill)
}

func (r *partReader) Read(p []byte) (int, error) {
	if len(r.unread) == 0 {
		if r.current != nil {
			r.free <- r.current.data
		}
		r.current = <-r.parts
		if r.current == nil {
			// The consumer holds on to the reader while it installs what it has read, and needs memory for that.
			r.free = nil
			r.unread = nil
			return 0, cmp.Or(context.Cause(r.ctx), io.EOF)
		}
		if err := <-r.current.arrived; err != nil {
			return 0, retry.Permanent(err) // it has had its retries
		}
		r.unread = r.current.data
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}
