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
)

// This file reads Google Cloud Storage and Azure Blob Storage, which are HTTPS with a bearer token.

func (c *Client) gcsOpener(req Request) (opener, error) {
	bucket, object, _ := strings.Cut(req.Source[len("gs://"):], "/")
	if bucket == "" || object == "" {
		return nil, errors.New("it names no object: write gs://BUCKET/OBJECT")
	}
	base := cmp.Or(os.Getenv("STORAGE_EMULATOR_HOST"), "https://storage.googleapis.com")
	if !strings.Contains(base, "://") {
		base = "http://" + base
	}
	target := strings.TrimSuffix(base, "/") + (&url.URL{Path: "/" + bucket + "/" + object}).EscapedPath()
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

// bearerOpener reads with the machine's identity. Where it has none, a public object can still be read.
func (c *Client) bearerOpener(
	req Request, target string, token func(context.Context) (string, error), fixed http.Header,
) opener {
	client := c.client(req)
	return func(ctx context.Context, cond condition) (*reply, error) {
		var tokenErr error
		header := fixed.Clone()
		if token != nil {
			var value string
			value, tokenErr = token(ctx)
			if tokenErr == nil {
				header.Set("Authorization", "Bearer "+value)
			} else if retry.IsTransient(tokenErr) {
				return nil, tokenErr
			}
		}
		reply, err := get(ctx, client, target, header, cond)
		if tokenErr != nil && retry.Status(err) >= http.StatusBadRequest && !retry.IsTransient(err) {
			return nil, tokenErr
		}
		return reply, err
	}
}
