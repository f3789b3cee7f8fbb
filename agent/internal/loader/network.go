package loader

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
	"github.com/nodeboot/nodeboot/internal/shared/userdata"
)

// connect returns a Snapshot of a config, whose clients use its network.
// With an error they use as much of it as could be set up.
func (r *reading) connect(ctx context.Context, cfg *config.Config) (*Snapshot, error) {
	r.loader.registerSecrets(cfg)
	if r.request.OnTimeout != nil {
		r.request.OnTimeout(cfg.Timeout)
	}
	snapshot := &Snapshot{Config: cfg, Base: cfg, Wanted: cfg, Facts: r.loader.facts, Node: r.loader.node}
	snapshot.Policy = r.loader.policy
	if r.directOnly {
		snapshot.Clients = r.loader.connect(Route{})
		return snapshot, nil
	}
	key, _ := json.Marshal(networkKey{cfg.Network, cfg.Secrets, cfg.Cluster.Region}) // strings always encode
	if clients, known := r.clients[string(key)]; known {
		snapshot.Clients = clients
		return snapshot, nil
	}
	if err := r.applyNetwork(ctx, snapshot); err != nil {
		return snapshot, err
	}
	r.clients[string(key)] = snapshot.Clients
	return snapshot, nil
}

// networkKey is all that the clients of a config depend on.
type networkKey struct {
	Network config.Network
	Secrets map[string]config.Secret
	Region  string
}

// applyNetwork builds the clients in stages, since the proxy's password and each CA are fetched over the stages before.
func (r *reading) applyNetwork(ctx context.Context, s *Snapshot) (err error) {
	network := s.Config.Network
	route := Route{Region: s.Config.Cluster.Region, RetryTimeout: r.request.RetryTimeout}
	route.Hosts = hostsOf(network)
	s.Clients = r.loader.connect(route)
	if route.Proxy, err = s.Proxy(ctx); err != nil {
		return err
	}
	s.Clients = r.loader.connect(route)
	for _, ca := range network.Trust {
		certificates, err := r.certificates(ctx, s, ca)
		if err != nil {
			return fmt.Errorf("network.trust: %w", err)
		}
		route.Trust = slices.Concat(route.Trust, certificates)
		s.Clients = r.loader.connect(route)
	}
	return nil
}

func hostsOf(network config.Network) map[string]string {
	hosts := map[string]string{}
	for _, entry := range slices.Backward(network.Hosts) { // the first wins, as in /etc/hosts
		for _, name := range entry.Names {
			hosts[strings.ToLower(name)] = entry.IP
		}
	}
	return hosts
}

func (r *reading) certificates(ctx context.Context, s *Snapshot, ca config.Certificate) ([]string, error) {
	if certificates, known := r.trust[ca.Identity()]; known {
		return certificates, nil
	}
	text := []byte(ca.Content)
	if ca.Source != "" {
		request, err := s.Request(ctx, config.Source{Source: ca.Source, SHA256: ca.SHA256, Headers: ca.Headers})
		if err != nil {
			return nil, err
		}
		doc, err := s.Fetcher.Document(ctx, request, config.MaxUserData, fetch.Document{})
		if err != nil {
			return nil, err
		}
		text = doc.Body
	}
	certificates, err := ParseCertificates(ca, text)
	if err == nil {
		r.trust[ca.Identity()] = certificates
	}
	return certificates, err
}

// trustOf returns those of the CAs read so far that a config names.
func (r *reading) trustOf(cfg *config.Config) map[string][]string {
	trust := map[string][]string{}
	for _, ca := range cfg.Network.Trust {
		if certificates, known := r.trust[ca.Identity()]; known {
			trust[ca.Identity()] = certificates
		}
	}
	return trust
}

// ParseCertificates returns each certificate in the text of a CA, as PEM.
func ParseCertificates(ca config.Certificate, text []byte) ([]string, error) {
	certificates, err := transport.Certificates(userdata.ToUTF8(text))
	if err != nil {
		return nil, bootstrap.Failf(bootstrap.ConfigInvalid, "%s: %w", cmp.Or(ca.Source.String(), "content"), err)
	}
	return certificates, nil
}
