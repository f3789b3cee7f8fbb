package fetch

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/redact"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

const maxRedirects = 10

func (c *Client) httpOpener(req Request) (opener, error) {
	target, err := url.Parse(req.Source)
	if err != nil || target.Host == "" {
		return nil, errors.New("it is not a valid URL") // the parser's error would quote it
	}
	target.RawQuery = strings.ReplaceAll(target.RawQuery, " ", "%20") // a space would end the request line
	if target.Scheme == "http" && req.SHA256 == "" {
		return nil, errors.New("plain http:// needs a sha256")
	}
	if isAzureBlob(target) && len(req.Header) == 0 {
		return c.azureOpener(req, target), nil
	}
	client := c.client(req)
	return func(ctx context.Context, cond condition) (*reply, error) {
		header := http.Header{}
		maps.Copy(header, req.Header)
		return get(ctx, client, target.String(), header, cond)
	}, nil
}

// client follows the redirects that are safe for a request.
func (c *Client) client(req Request) *http.Client {
	checkRedirect := func(next *http.Request, via []*http.Request) error {
		next.Header.Del("Referer") // it would hand our query to another server
		isElsewhere := func(r *http.Request) bool { return originOf(r.URL) != originOf(next.URL) }
		if slices.ContainsFunc(via, isElsewhere) { // Go itself drops only a few, and none for a subdomain or a port
			for name := range req.Header {
				next.Header.Del(name)
			}
		}
		if len(via) > maxRedirects {
			return errors.New("too many redirects")
		}
		if next.URL.Scheme != "https" && req.SHA256 == "" {
			return errors.New("it redirects to plain http://, which needs a sha256")
		}
		return c.checkAllowed(next.URL.String(), "it redirects to "+redact.URL(next.URL.String())+", which is")
	}
	return &http.Client{Transport: c.options.Transport, CheckRedirect: checkRedirect}
}

func originOf(u *url.URL) string {
	port := cmp.Or(u.Port(), map[string]string{"https": "443", "http": "80"}[u.Scheme])
	return u.Scheme + "://" + net.JoinHostPort(strings.ToLower(u.Hostname()), port)
}

func get(ctx context.Context, client *http.Client, target string, header http.Header, cond condition) (*reply, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return nil, err
	}
	if cond.unlessETag != "" {
		cond.unlessModified = "" // a date has a resolution of only one second
	}
	for name, value := range map[string]string{
		"Range": cond.span, "If-Match": cond.etag,
		"If-None-Match": cond.unlessETag, "If-Modified-Since": cond.unlessModified,
	} {
		if value != "" {
			header.Set(name, value)
		}
	}
	req.Header = header
	resp, err := transport.Do(client, req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK && (resp.StatusCode != http.StatusPartialContent || cond.span == "") {
		_ = resp.Body.Close()
		return nil, transport.Refusal(resp)
	}
	return &reply{
		body:         resp.Body,
		size:         resp.ContentLength,
		etag:         resp.Header.Get("ETag"),
		modified:     settledDate(resp.Header),
		servesRanges: resp.Header.Get("Accept-Ranges") == "bytes",
		encoding:     resp.Header.Get("Content-Encoding"),
		contentRange: resp.Header.Get("Content-Range"),
	}, nil
}

// settledDate returns Last-Modified, unless the source could still change within that second.
func settledDate(header http.Header) string {
	if modified := header.Get("Last-Modified"); modified != header.Get("Date") {
		return modified
	}
	return ""
}
