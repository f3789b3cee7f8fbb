package fetch

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/uri"
)

// This file reads Google Cloud Storage and Azure Blob Storage, which are HTTPS with a bearer token.

func (c *Client) gcsOpener(req Request) (opener, error) {
	source, generation := uri.CutVersion(req.Source, "generation")
	bucket, object, _ := strings.Cut(source[len("gs://"):], "/")
	if bucket == "" || object == "" {
		return nil, errors.New("it names no object: write gs://BUCKET/OBJECT")
	}
	base := cmp.Or(os.Getenv("STORAGE_EMULATOR_HOST"), "https://storage.googleapis.com")
	if !strings.Contains(base, "://") {
		base = "http://" + base
	}
	target := strings.TrimSuffix(base, "/") + (&url.URL{Path: "/" + bucket + "/" + object}).EscapedPath()
	if generation != "" {
		target += "?generation=" + url.QueryEscape(generation)
	}
	return c.bearerOpener(req, target, c.options.GoogleToken, http.Header{}), nil
}

// isAzureBlob recognises a blob that has no signature of its own.
func isAzureBlob(u *url.URL) bool {
	host := strings.ToLower(u.Hostname())
	return u.Scheme == "https" && strings.HasSuffix(host, ".blob.core.windows.net") && !u.Query().Has("sig")
}

func (c *Client) azureOpener(req Request, blob *url.URL) opener {
	target := blob.String()
	if base := os.Getenv("NODEBOOT_AZURE_BLOB_ENDPOINT"); base != "" {
		target = strings.TrimSuffix(base, "/") + blob.RequestURI()
	}
	return c.bearerOpener(req, target, c.options.AzureToken, http.Header{"X-Ms-Version": {"2021-08-06"}})
}

// bearerOpener reads with the machine's identity. A public object can be read without one, and
// must be if it is another tenant's: Azure refuses a foreign token even where it needs none.
func (c *Client) bearerOpener(
	req Request, target string, token func(context.Context) (string, error), fixed http.Header,
) opener {
	client := c.client(req)
	anonymous := func(ctx context.Context, cond condition) (*reply, error) {
		return get(ctx, client, target, fixed.Clone(), cond)
	}
	if token == nil {
		return anonymous
	}
	signed := func(ctx context.Context, cond condition) (*reply, error) {
		value, err := token(ctx)
		if err != nil {
			return nil, noToken{err}
		}
		header := fixed.Clone()
		header.Set("Authorization", "Bearer "+value)
		reply, err := get(ctx, client, target, header, cond)
		if status := retry.Status(err); status == http.StatusUnauthorized || status == http.StatusForbidden {
			return nil, retry.Denied(err)
		}
		return reply, err
	}
	return orAnonymous(signed, anonymous, func(err error) bool {
		_, hasNoToken := errors.AsType[noToken](err)
		return hasNoToken || retry.IsDenied(err)
	})
}

// noToken is the error of a machine that has no identity, or none yet.
type noToken struct{ error }

func (n noToken) Unwrap() error { return n.error }
