package join

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

// maxSkew is how far Kubernetes dates a new certificate back.
const maxSkew = 5 * time.Minute

// certainAfter says how long each fault must last before it is the cause: a
// new token takes a moment to work, a clock to be set, a server to come back.
var certainAfter = map[bootstrap.Reason]time.Duration{
	bootstrap.ClusterCAMismatch:    0,
	bootstrap.JoinRejected:         8 * time.Second,
	bootstrap.ClockSkew:            20 * time.Second,
	bootstrap.APIServerNotResolved: time.Minute,
	bootstrap.APIServerUnreachable: retry.DefaultTimeout,
}

// Probe goes the way that kubeadm's discovery goes, which itself only ever says that it timed out.
type Probe struct {
	Kubeadm config.Kubeadm
	Token   string
	Proxy   func(*http.Request) (*url.URL, error)

	// suspicion is the fault last seen, for when time runs out before it is certain.
	suspicion error
}

func errRejected() *bootstrap.Failure {
	return bootstrap.Failf(bootstrap.JoinRejected, "the cluster rejects the token: it is wrong, or has expired")
}

// watch returns a fault once it is certain. It returns nil once the way is clear, or when ctx ends.
func (p *Probe) watch(ctx context.Context) error {
	var (
		reason bootstrap.Reason
		since  time.Time
	)
	for ctx.Err() == nil {
		fault := p.Check(ctx)
		if ctx.Err() == nil {
			p.suspicion = fault
		}
		if cleared := fault == nil || ctx.Err() != nil; cleared {
			break
		}
		if now := bootstrap.AsFailure(fault, "").Reason; now != reason {
			reason, since = now, time.Now()
		}
		if time.Since(since) >= certainAfter[reason] {
			return fault
		}
		_ = retry.Sleep(ctx, time.Second)
	}
	return nil
}

// Check makes one attempt, and returns what would keep a join from working.
func (p *Probe) Check(ctx context.Context) error {
	// The CA is public, and is what the pins are of. The token is sent only to a server that it vouches for.
	resp, err := p.get(ctx, "/api/v1/namespaces/kube-public/configmaps/cluster-info", &tls.Config{InsecureSkipVerify: true}, "")
	if err != nil {
		return err
	}
	if theirs, err := http.ParseTime(resp.date); err == nil && time.Since(theirs).Abs() > maxSkew {
		return bootstrap.Failf(bootstrap.ClockSkew, "this machine's clock is %s off the API server's", printable.Duration(time.Since(theirs).Abs()))
	}
	var info struct{ Data struct{ Kubeconfig string } }
	_ = json.Unmarshal(resp.body, &info) // what is not there has no CA
	var authorities []byte
	if kubeconfig, err := clientcmd.Load([]byte(info.Data.Kubeconfig)); err == nil {
		for _, cluster := range kubeconfig.Clusters {
			authorities = append(authorities, cluster.CertificateAuthorityData...)
		}
	}
	pool, hashes := pinned(authorities, p.Kubeadm)
	switch {
	case len(hashes) == 0:
		return bootstrap.Failf(bootstrap.APIServerUnreachable, "%s does not serve a cluster's cluster-info: %w", p.Kubeadm.Endpoint, resp.refusal)
	case pool == nil:
		return bootstrap.Failf(bootstrap.ClusterCAMismatch, "the CA of %s is %s, which is not in caCertHashes", p.Kubeadm.Endpoint, strings.Join(hashes, " or "))
	}
	resp, err = p.get(ctx, "/version", &tls.Config{RootCAs: pool}, p.Token)
	if _, other := errors.AsType[x509.UnknownAuthorityError](err); other && len(hashes) > 1 {
		return nil // the CAs are being rotated, and kubeadm has the token's signature to go by
	} else if err == nil && resp.refusal.Status == http.StatusUnauthorized {
		return errRejected()
	}
	return err
}

// pinned returns the hashes of some CAs, and a pool of those that the config accepts, or nil.
func pinned(authorities []byte, k config.Kubeadm) (pool *x509.CertPool, hashes []string) {
	for block, rest := pem.Decode(authorities); block != nil; block, rest = pem.Decode(rest) {
		ca, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			continue
		}
		hash := fmt.Sprintf("sha256:%x", sha256.Sum256(ca.RawSubjectPublicKeyInfo))
		if hashes = append(hashes, hash); k.Unpinned || slices.ContainsFunc(k.CACertHashes, func(pin string) bool { return strings.EqualFold(pin, hash) }) {
			pool = cmp.Or(pool, x509.NewCertPool())
			pool.AddCert(ca)
		}
	}
	return pool, hashes
}

func (j Joiner) trustsPinnedCA() bool {
	authorities, _ := os.ReadFile(j.Root.Path(clusterCA))
	pool, _ := pinned(authorities, config.Kubeadm{CACertHashes: j.Kubeadm.CACertHashes})
	return pool != nil
}

type reply struct {
	refusal *transport.StatusError // the status line, whatever it says
	date    string
	body    []byte
}

func (p *Probe) get(ctx context.Context, path string, trust *tls.Config, token string) (*reply, error) {
	client := &http.Client{
		Timeout: 5 * time.Second, Transport: &http.Transport{Proxy: p.Proxy, TLSClientConfig: trust, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+p.Kubeadm.Endpoint+path, nil)
	if err != nil {
		return nil, err
	}
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := transport.Do(client, req)
	if err != nil {
		return nil, p.classify(err)
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(io.LimitReader(resp.Body, 1<<20))
	return &reply{transport.Refusal(resp), resp.Header.Get("Date"), body}, nil
}

func (p *Probe) classify(err error) error {
	reason := bootstrap.APIServerUnreachable
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		reason = bootstrap.APIServerNotResolved
	} else if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		reason = bootstrap.ClockSkew
	} else if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		reason = bootstrap.ClusterCAMismatch
	}
	return bootstrap.Failf(reason, "the API server %s: %w", p.Kubeadm.Endpoint, err)
}
