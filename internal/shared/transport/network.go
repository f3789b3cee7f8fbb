package transport

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"strings"

	"golang.org/x/net/http/httpproxy"
)

// Proxy settings, as the usual variables hold them.
type Proxy struct{ HTTP, HTTPS, NoProxy string }

// SetProxy overrides the environment's proxy settings. nil restores them.
func (t *Transport) SetProxy(proxy *Proxy) {
	settings := httpproxy.FromEnvironment()
	if proxy != nil {
		settings = &httpproxy.Config{HTTPProxy: proxy.HTTP, HTTPSProxy: proxy.HTTPS, NoProxy: proxy.NoProxy}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.proxy = settings.ProxyFunc()
	t.chosenProxy = proxy
}

// ProxyEnv returns the variables for the proxy that was set, if any.
func (t *Transport) ProxyEnv() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.chosenProxy.Env()
}

// Env returns the variables that make other programs use the proxy. Some read only one case or the other.
func (p *Proxy) Env() []string {
	if p == nil {
		return nil
	}
	var env []string
	for _, pair := range [][2]string{{"http_proxy", p.HTTP}, {"https_proxy", p.HTTPS}, {"no_proxy", p.NoProxy}} {
		env = append(env, pair[0]+"="+pair[1], strings.ToUpper(pair[0])+"="+pair[1])
	}
	return env
}

// SetHosts gives lower-case names their addresses, ahead of /etc/hosts and DNS.
func (t *Transport) SetHosts(hosts map[string]string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.hosts = hosts
}

// AddressOf returns the address that was set for a name, or "".
func (t *Transport) AddressOf(host string) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.hosts[strings.ToLower(host)]
}

func (t *Transport) dial(ctx context.Context, network, address string) (net.Conn, error) {
	host, port, _ := net.SplitHostPort(address)
	if ip := t.AddressOf(host); ip != "" {
		address = net.JoinHostPort(ip, port)
	}
	return (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, network, address)
}

// Reach finds out whether an address accepts a connection.
func (t *Transport) Reach(ctx context.Context, address string) error {
	conn, err := t.dial(ctx, "tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}

// Certificates returns each certificate of some PEM, as PEM, and nothing else that the text holds.
func Certificates(text []byte) ([]string, error) {
	var certificates []string
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		if _, err := x509.ParseCertificate(block.Bytes); err != nil {
			return nil, err
		}
		certificates = append(certificates, string(pem.EncodeToMemory(block)))
	}
	if len(certificates) == 0 {
		return nil, errors.New("it holds no certificate in PEM")
	}
	return certificates, nil
}

// Trust adds CAs to the system's.
func (t *Transport) Trust(certificates []string) {
	t.trustMu.Lock()
	defer t.trustMu.Unlock()
	for _, certificate := range certificates {
		if !strings.Contains(t.extra, certificate) {
			t.extra += certificate
			t.secure = nil // rebuilt on its next use
		}
	}
}
