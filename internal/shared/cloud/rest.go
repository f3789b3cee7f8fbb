package cloud

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

// service is a metadata service that takes plain GETs with one header. The vendors' SDKs would double the binary.
type service struct {
	client       *http.Client
	base         string
	header, with string
}

func newService(endpoint, path, header, with string) service {
	if !strings.Contains(endpoint, "://") {
		endpoint = "http://" + endpoint
	}
	return service{transport.Direct(), strings.TrimSuffix(endpoint, "/") + path, header, with}
}

func (s service) get(ctx context.Context, path string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.base+path, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set(s.header, s.with)
	return transport.Call(s.client, req)
}

// Token is an OAuth access token of the machine's identity.
type Token struct {
	Value   string
	Expires time.Time
}

// tokenSource is a provider whose machines have such an identity.
type tokenSource interface {
	token(ctx context.Context, resource string) ([]byte, error)
}

// tokenMargin is how long a token from the cache is still good for.
const tokenMargin = 2 * time.Minute

// Token makes one attempt to get a token of the machine's identity, in a cloud of this kind.
// resource names what it is for, which only Azure asks.
func (m *Machine) Token(ctx context.Context, kind Kind, resource string) (Token, error) {
	source, ok := m.provider.(tokenSource)
	if !ok || m.Kind != kind {
		return Token{}, bootstrap.Failf(bootstrap.CredentialsUnavailable, "this needs the identity of a machine on %s", kind)
	}
	m.tokenMu.Lock()
	defer m.tokenMu.Unlock()
	if known := m.tokens[resource]; time.Until(known.Expires) > tokenMargin {
		return known, nil
	}
	var reply struct {
		Token    string      `json:"access_token"`
		Lifetime json.Number `json:"expires_in"` // a number on GCE, a string on Azure
	}
	body, err := source.token(ctx, resource)
	if err == nil && (json.Unmarshal(body, &reply) != nil || reply.Token == "") {
		err = errors.New("the reply holds no token")
	}
	if err != nil {
		return Token{}, bootstrap.Failf(bootstrap.CredentialsUnavailable, "the metadata service has no token: %w", err)
	}
	seconds, _ := reply.Lifetime.Int64()
	m.tokens[resource] = Token{reply.Token, time.Now().Add(time.Duration(seconds) * time.Second)}
	return m.tokens[resource], nil
}

// StorageToken returns the function by which package fetch signs for a cloud's storage, or nil off that cloud.
func (m *Machine) StorageToken(kind Kind) func(context.Context) (string, error) {
	if m.Kind != kind {
		return nil
	}
	return func(ctx context.Context) (string, error) {
		token, err := m.Token(ctx, kind, "https://storage.azure.com/")
		return token.Value, err
	}
}
