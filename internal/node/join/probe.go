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

// Probe repeats the requests of kubeadm's discovery, which itself only ever says that it timed out.
type Probe struct {
	Kubeadm config.Kubeadm
	Token   string
	Proxy   func(*http.Request) (*url.URL, error)

	// lastFailure is for when the join times out before a failure is certain.
	lastFailure error
}

func errRejected() *bootstrap.Failure {
	return bootstrap.Failf(bootstrap.JoinRejected, "the cluster rejects the token: it is wrong, or has expired")
}

// watch returns a failure once it is certain. It returns nil once the API server accepts us, or when ctx ends.
func (p *Probe) watch(ctx context.Context) error {
	var reason bootstrap.Reason
	var since time.Time
	for ctx.Err() == nil {
		began := time.Now()
		err := p.Check(ctx)
		if ctx.Err() != nil {
			p.noteSilence(err, time.Since(began))
			break
		}
		p.lastFailure = err
		if err == nil {
			break
		}
		if reasonOf(err) != reason {
			reason = reasonOf(err)
			since = time.Now()
		}
		if time.Since(since) >= certainAfter[reason] {
			return err
		}
		_ = retry.Sleep(ctx, time.Second)
	}
	return nil
}

// noteSilence blames a server that had not answered the first request when the join timed out.
func (p *Probe) noteSilence(err error, waited time.Duration) {
	if err != nil && p.lastFailure == nil && waited >= time.Second {
		p.lastFailure = bootstrap.Failf(bootstrap.APIServerUnreachable,
			"the API server %s has not answered for %s", p.Kubeadm.Endpoint, printable.Duration(waited))
	}
}

// Check makes one attempt, and returns what would keep a join from working.
func (p *Probe) Check(ctx context.Context) error {
	// The CA is public, and is what the pins are of. The token is sent only to a server that it vouches for.
	const clusterInfo = "/api/v1/namespaces/kube-public/configmaps/cluster-info"
	resp, err := p.get(ctx, clusterInfo, &tls.Config{InsecureSkipVerify: true}, "")
	if err != nil {
		return err
	}
	if theirs, err := http.ParseTime(resp.date); err == nil && time.Since(theirs).Abs() > maxSkew {
		return bootstrap.Failf(bootstrap.ClockSkew,
			"this machine's clock is %s off the API server's", printable.Duration(time.Since(theirs).Abs()))
	}
	pool, hashes := pinned(authoritiesIn(resp.body), p.Kubeadm)
	switch {
	case len(hashes) == 0:
		return bootstrap.Failf(bootstrap.APIServerUnreachable,
			"%s does not serve a cluster's cluster-info: %w", p.Kubeadm.Endpoint, resp.refusal)
	case pool == nil:
		return bootstrap.Failf(bootstrap.ClusterCAMismatch,
			"the CA of %s is %s, which is not in caCertHashes", p.Kubeadm.Endpoint, strings.Join(hashes, " or "))
	}
	resp, err = p.get(ctx, "/version", &tls.Config{RootCAs: pool}, p.Token)
	if _, other := errors.AsType[x509.UnknownAuthorityError](err); other && len(hashes) > 1 {
		return nil // the CAs are being rotated, and kubeadm has the token's signature to go by
	}
	if err == nil && resp.refusal.Status == http.StatusUnauthorized {
		return errRejected()
	}
	return err
}

// authoritiesIn returns the CAs of a cluster-info ConfigMap, in PEM.
func authoritiesIn(clusterInfo []byte) []byte {
	var info struct{ Data struct{ Kubeconfig string } }
	_ = json.Unmarshal(clusterInfo, &info) // what does not parse has no CA
	kubeconfig, err := clientcmd.Load([]byte(info.Data.Kubeconfig))
	if err != nil {
		return nil
	}
	var authorities []byte
	for _, cluster := range kubeconfig.Clusters {
		authorities = append(authorities, cluster.CertificateAuthorityData...)
	}
	return authorities
}

// pinned returns the hashes of some CAs, and a pool of those that the config accepts, or nil.
func pinned(authorities []byte, k config.Kubeadm) (pool *x509.CertPool, hashes []string) {
	for block, rest := pem.Decode(authorities); block != nil; block, rest = pem.Decode(rest) {
		ca, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			continue
		}
		hash := fmt.Sprintf("sha256:%x", sha256.Sum256(ca.RawSubjectPublicKeyInfo))
		hashes = append(hashes, hash)
		matches := func(pin string) bool { return strings.EqualFold(pin, hash) }
		if k.Unpinned || slices.ContainsFunc(k.CACertHashes, matches) {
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
		Timeout:       5 * time.Second,
		Transport:     &http.Transport{Proxy: p.Proxy, TLSClientConfig: trust, DisableKeepAlives: true},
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
