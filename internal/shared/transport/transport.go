// Package transport is the HTTP client behind everything that nodeboot fetches
// or sends: one pool of connections, one proxy, one set of trusted CAs.
package transport

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/version"
)

const (
	connectTimeout = 10 * time.Second
	// replyTimeout bounds the wait for a reply's headers.
	replyTimeout = 20 * time.Second
)

// Transport is an http.RoundTripper. It uses HTTP/1.1 only:
// HTTP/2 would put all ranges and retries on one TCP connection.
type Transport struct {
	// Log, if set before the first request, gets a debug line for each. It must redact.
	Log *slog.Logger

	plain *http.Transport

	mu    sync.Mutex
	proxy func(*url.URL) (*url.URL, error)
	// chosenProxy is nil where the environment's is used.
	chosenProxy *Proxy
	hosts       map[string]string
	// skew is how far our clock was ahead of the last server that gave its time.
	skew *time.Duration

	trustMu sync.Mutex
	secure  *http.Transport // nil until the first use of TLS
	extra   string          // more CAs, in PEM
	allCAs  bool            // whether secure knows the directories as well as the bundle
}

// New returns a Transport that follows the usual proxy and SSL_CERT variables.
func New() *Transport {
	t := new(Transport)
	t.SetProxy(nil)
	t.plain = t.build(nil)
	return t
}

func (t *Transport) build(roots *x509.CertPool) *http.Transport {
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	return &http.Transport{
		Proxy:                  t.Proxy,
		OnProxyConnectResponse: explainProxy,
		DialContext:            t.dial,
		TLSClientConfig:        &tls.Config{RootCAs: roots},
		TLSHandshakeTimeout:    connectTimeout,
		ResponseHeaderTimeout:  replyTimeout,
		IdleConnTimeout:        30 * time.Second,
		MaxIdleConnsPerHost:    32,
		DisableCompression:     true, // a checksum is of the bytes as they are stored
		Protocols:              &protocols,
	}
}

// explainProxy keeps a proxy's refusal from reading as the origin's, or as a bare "Forbidden".
func explainProxy(_ context.Context, proxy *url.URL, _ *http.Request, resp *http.Response) error {
	if resp.StatusCode == http.StatusOK {
		return nil
	}
	err := fmt.Errorf("the proxy %s answers %s", proxy.Host, Refusal(resp).Error())
	if retry.IsTransient(Refusal(resp)) {
		return retry.Transient(err)
	}
	return err
}

// Client returns a client that does not follow redirects.
func (t *Transport) Client() *http.Client {
	return &http.Client{Transport: t, CheckRedirect: noRedirects}
}

func noRedirects(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }

// Proxy returns the proxy for a request, or nil.
func (t *Transport) Proxy(req *http.Request) (*url.URL, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.proxy(req.URL)
}

// Warm loads the trusted CAs, so that a caller can have that done while it is busy with something else.
func (t *Transport) Warm() { t.tls(false) }

// tls returns the transport for https. Scanning the directories of
// certificates takes longer than a whole run, so it starts with the bundle alone.
func (t *Transport) tls(allCAs bool) *http.Transport {
	t.trustMu.Lock()
	defer t.trustMu.Unlock()
	if t.secure == nil || allCAs && !t.allCAs {
		roots := loadRoots(allCAs)
		roots.AppendCertsFromPEM([]byte(t.extra))
		t.secure = t.build(roots)
		t.allCAs = allCAs
	}
	return t.secure
}

// RoundTrip implements http.RoundTripper.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	began := time.Now()
	resp, err := t.send(req)
	t.logRequest(req, resp, err, time.Since(began))
	if err != nil {
		return nil, err
	}
	if theirs, err := http.ParseTime(resp.Header.Get("Date")); err == nil && resp.Header.Get("Age") == "" {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.skew = new(time.Since(theirs))
	}
	return resp, nil
}

func (t *Transport) logRequest(req *http.Request, resp *http.Response, err error, took time.Duration) {
	if t.Log == nil || !t.Log.Enabled(req.Context(), slog.LevelDebug) {
		return
	}
	result := fmt.Sprint(err)
	if err == nil {
		result = resp.Status
	}
	// The query and the password are left out, and not just redacted.
	target := req.URL.Scheme + "://" + req.URL.Host + req.URL.EscapedPath()
	t.Log.Debug(fmt.Sprintf("%s %s: %s in %v", req.Method, target, result, took.Round(time.Millisecond)))
}

// Skew returns how far our clock is ahead of a server's, if one has given its time.
func (t *Transport) Skew() (skew time.Duration, known bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.skew == nil {
		return 0, false
	}
	return *t.skew, true
}

func (t *Transport) send(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	if req.Header.Get("User-Agent") == "" {
		req.Header.Set("User-Agent", "nodeboot/"+version.String())
	}
	if req.URL.Scheme == "http" {
		return t.plain.RoundTrip(req)
	}
	first := t.tls(false)
	resp, err := first.RoundTrip(req)
	if _, unknown := errors.AsType[x509.UnknownAuthorityError](err); !unknown {
		return resp, err
	}
	withAllCAs := t.tls(true)
	if withAllCAs == first {
		return resp, err
	}
	if req.Body != nil && req.Body != http.NoBody {
		return nil, retry.Transient(err) // the body is closed, so the caller has to send it again
	}
	return withAllCAs.RoundTrip(req)
}
