package loader

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/node/join"
	"github.com/nodeboot/nodeboot/internal/node/report"
	"github.com/nodeboot/nodeboot/internal/node/secrets"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/policy"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

// Snapshot is a config with all that it takes to act on it. It never changes: an update builds a second one.
type Snapshot struct {
	// Config is in force. It is Base, with those keys of Wanted that a running node takes.
	Config *config.Config
	// Base is the bootstrap's config. Wanted is the update's, or Base where there is none.
	Base   *config.Config
	Wanted *config.Config
	// NotUpdatable names the keys in which Config is not as Wanted.
	NotUpdatable []string
	// Saved is Base as it is stored.
	Saved state.Config
	// Documents are those of Wanted, as a Status lists them.
	Documents []bootstrap.Document
	Facts     cloud.Facts
	Policy    policy.Policy

	Node
	Clients
}

// Digest identifies the config to a controller.
func (s *Snapshot) Digest() string { return s.Wanted.Digest() }

// StoredSecret reads a declared secret, anew each time, and has it hidden from then on.
func (s *Snapshot) StoredSecret(ctx context.Context, name string) (string, error) {
	value, err := s.ReadSecret(ctx, s.Config.Secrets[name])
	s.Redactor.AddStored(strings.TrimPrefix(value, "\ufeff"))
	return value, err
}

// Secret is StoredSecret for a value that goes into a text.
func (s *Snapshot) Secret(ctx context.Context, name string) (string, error) {
	stored, err := s.StoredSecret(ctx, name)
	if err != nil {
		return "", err
	}
	return secrets.AsText(s.Config.Secrets[name], stored)
}

// Reveal returns a value with its secrets.
func (s *Snapshot) Reveal(ctx context.Context, text config.Text) (string, error) {
	value, err := text.Reveal(func(name string) (string, error) { return s.Secret(ctx, name) })
	s.Redactor.AddURL(value)
	return value, err
}

// readingSecretsBy returns a copy of the Snapshot that reads its secrets in another way.
func (s *Snapshot) readingSecretsBy(read func(context.Context, config.Secret) (string, error)) *Snapshot {
	other := *s
	other.ReadSecret = read
	return &other
}

// ReportEnv returns what the config's reporters need, except for a way to collect evidence.
func (s *Snapshot) ReportEnv() report.Env {
	return report.Env{
		HTTP:    s.Transport.Client(),
		Machine: s.Machine,
		Root:    s.Root,
		Reveal:  s.readingSecretsBy(s.RecentSecrets.Read).Reveal,
		Refresh: s.readingSecretsBy(s.RecentSecrets.Refresh).Reveal,
	}
}

// Request says how to fetch a source of the config.
func (s *Snapshot) Request(ctx context.Context, source config.Source) (fetch.Request, error) {
	location, err := s.Reveal(ctx, source.Source)
	if source.Source.IsLocal() {
		location = s.Root.Find(location)
	}
	if err != nil {
		return fetch.Request{}, err
	}
	request := fetch.Request{Source: location, SHA256: source.SHA256, Header: http.Header{}}
	for name, text := range source.Headers.All() {
		value, err := s.Reveal(ctx, text)
		if err != nil {
			return request, err
		}
		value = strings.TrimSpace(value)
		if strings.ContainsFunc(value, unicode.IsControl) {
			return request, bootstrap.Failf(bootstrap.SecretUnavailable, "the secret in the header %s is not one line", name)
		}
		request.Header.Set(name, value)
	}
	return request, nil
}

// neverProxied is this machine, and the metadata services.
var neverProxied = []string{
	"localhost", "127.0.0.1", "::1", "169.254.169.254", "fd00:ec2::254", "metadata.google.internal",
}

// Proxy returns the config's proxy, or nil.
func (s *Snapshot) Proxy(ctx context.Context) (*transport.Proxy, error) {
	settings := s.Config.Network.Proxy
	if settings == nil {
		return nil, nil
	}
	forHTTP, err := s.Reveal(ctx, settings.HTTP)
	if err != nil {
		return nil, fmt.Errorf("network.proxy: %w", err)
	}
	forHTTPS, err := s.Reveal(ctx, settings.HTTPS)
	if err != nil {
		return nil, fmt.Errorf("network.proxy: %w", err)
	}
	noProxy := strings.Join(slices.Concat(settings.NoProxy, neverProxied), ",")
	return &transport.Proxy{HTTP: forHTTP, HTTPS: forHTTPS, NoProxy: noProxy}, nil
}

// Kubeconfig returns the path of the credentials for using the cluster, or "".
func (s *Snapshot) Kubeconfig() string {
	credentials := s.Config.Kubernetes.Credentials
	switch {
	case credentials == nil:
		return s.NodeKubeconfig()
	case credentials.Kubeconfig != "":
		return s.Root.Find(string(credentials.Kubeconfig))
	}
	return s.Root.Path(layout.Kubeconfig)
}

// NodeKubeconfig returns the path of the credentials with which the node looks at itself.
// It is "" for a machine that is no Kubernetes node.
func (s *Snapshot) NodeKubeconfig() string {
	if path := join.Kubeconfig(s.Config.Join); path != "" {
		return s.Root.Path(path)
	}
	if credentials := s.Config.Kubernetes.Credentials; credentials != nil && credentials.Kubeconfig != "" {
		return s.Root.Find(string(credentials.Kubeconfig))
	}
	return ""
}
