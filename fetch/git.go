package fetch

import (
	"context"
	"net/http"
	"os"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/git"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
	"github.com/nodeboot/nodeboot/internal/shared/uri"
)

// Checkout fetches a git:: source into dir, which must exist and is the caller's to remove.
// It returns the path of the file or the directory that the source names.
func (c *Client) Checkout(ctx context.Context, req Request, dir string) (string, error) {
	request, err := c.gitRequest(req)
	if err != nil {
		return "", explain(req.Source, err)
	}
	path, err := retry.Value(ctx, c.options.RetryTimeout, func() (string, error) {
		return git.Checkout(ctx, request, dir)
	})
	return path, explain(req.Source, err)
}

func (c *Client) gitRequest(req Request) (git.Request, error) {
	source, err := uri.ParseGit(req.Source)
	if err != nil {
		return git.Request{}, &bootstrap.Failure{Reason: bootstrap.ConfigInvalid, Err: err}
	}
	ours, _ := c.options.Transport.(*transport.Transport)
	request := git.Request{Source: source, Header: req.Header, Transport: ours, Stall: c.options.Stall}
	request.OnlyThisURL = c.sources != nil
	return request, c.checkAllowed(req.Source, "it is")
}

// gitOpener reads one file of a repository. A commit id is its ETag, so a pinned document is fetched only once.
func (c *Client) gitOpener(req Request) (opener, error) {
	request, err := c.gitRequest(req)
	if err != nil {
		return nil, err
	}
	var etag string
	if request.Source.IsPinned() {
		etag = request.Source.Ref
	}
	return func(ctx context.Context, cond condition) (*reply, error) {
		if etag != "" && cond.unlessETag == etag {
			return nil, &transport.StatusError{Status: http.StatusNotModified}
		}
		dir, err := os.MkdirTemp("", "nodeboot-git-")
		if err != nil {
			return nil, err
		}
		defer os.RemoveAll(dir) // the open file outlasts its name
		path, err := git.Checkout(ctx, request, dir)
		if err != nil {
			return nil, err
		}
		info, err := os.Stat(path)
		if err != nil || info.IsDir() {
			return nil, bootstrap.Failf(bootstrap.ConfigInvalid, "it is a directory: name a file, as in REPOSITORY//PATH")
		}
		file, err := os.Open(path)
		return &reply{body: file, size: info.Size(), etag: etag}, err
	}, nil
}
