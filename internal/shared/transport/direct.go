package transport

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// A metadata service that is starting drops requests, so the first gives up soon. Azure's can also just be slow.
const (
	firstMetadataTimeout = 2 * time.Second
	maxMetadataTimeout   = 30 * time.Second
)

// Direct returns a client for a metadata service: without a proxy, and with a timeout that doubles when it is hit.
func Direct() *http.Client {
	next := &http.Transport{DisableCompression: true}
	return &http.Client{CheckRedirect: noRedirects, Transport: &growingTimeout{next: next, timeout: firstMetadataTimeout}}
}

// growingTimeout is the transport of Direct.
type growingTimeout struct {
	next http.RoundTripper

	mu      sync.Mutex
	timeout time.Duration
}

// RoundTrip bounds the wait for a reply's headers by the present timeout, and the whole reply by the longest.
func (p *growingTimeout) RoundTrip(req *http.Request) (*http.Response, error) {
	p.mu.Lock()
	timeout := p.timeout
	p.mu.Unlock()
	ctx, cancel := context.WithTimeout(req.Context(), maxMetadataTimeout)
	timer := time.AfterFunc(timeout, cancel)
	resp, err := p.next.RoundTrip(req.WithContext(ctx))
	inTime := timer.Stop()
	if err == nil && inTime {
		resp.Body = cancelOnClose{ReadCloser: resp.Body, cancel: cancel}
		return resp, nil
	}
	cancel()
	if inTime {
		return nil, err
	}
	if err == nil {
		_ = resp.Body.Close()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.timeout = max(p.timeout, min(2*timeout, maxMetadataTimeout))
	return nil, retry.Transient(fmt.Errorf("no reply within %v", timeout))
}

type cancelOnClose struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (c cancelOnClose) Close() error {
	defer c.cancel()
	return c.ReadCloser.Close()
}
