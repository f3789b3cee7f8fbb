// Package cloud knows the machine that nodeboot runs on: which cloud it is in,
// its facts, its user data and its credentials.
package cloud

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

// Facts are what a machine is.
type Facts struct {
	ID       string
	Type     string
	Zone     string
	Region   string
	Address  string
	Hostname string
	// Name is what the cloud's own tools would call the node.
	Name string
	// Account is the project on GCE and the subscription on Azure, and Group the resource group there.
	Account string
	Group   string
}

// ErrAbsent is an item of metadata that the machine does not have.
var ErrAbsent = errors.New("not in the machine's metadata")

// provider makes single attempts to read metadata. An item that is not there is status 404, or ErrAbsent.
type provider interface {
	facts(ctx context.Context) (Facts, error)
	userData(ctx context.Context) ([]byte, error)
	tag(ctx context.Context, key string) (string, error)
}

// Machine is the machine that we run on. It contacts nothing until it is asked something.
type Machine struct {
	Kind      Kind
	provider  provider
	transport *transport.Transport
	imds      *imds.Client // nil off EC2
	// region, if set, is the region for AWS calls, over the environment's and the instance's.
	region string

	*identity
	*awsSettings
}

// identity holds what the metadata service has said.
type identity struct {
	factsMu sync.Mutex
	facts   *Facts

	tokenMu sync.Mutex
	tokens  map[string]Token
}

// awsSettings holds the credentials for AWS, which are bound to a transport.
type awsSettings struct {
	awsMu sync.Mutex
	// byRegion holds them for each region that was asked for, or "". A profile's role is assumed in that region.
	byRegion map[string]aws.Config
}

func newAWSSettings() *awsSettings { return &awsSettings{byRegion: map[string]aws.Config{}} }

// New returns the machine, in a cloud of the given kind.
func New(kind Kind, root layout.Root, t *transport.Transport) *Machine {
	m := &Machine{
		Kind:        kind,
		transport:   t,
		identity:    &identity{tokens: map[string]Token{}},
		awsSettings: newAWSSettings(),
	}
	switch kind {
	case AWS:
		m.imds = newIMDS()
		m.provider = ec2{m.imds}
	case GCE:
		m.provider = newGCE()
	case Azure:
		m.provider = newAzure(root)
	default:
		m.provider = local{root}
	}
	return m
}

// Facts reads the machine's facts, once.
func (m *Machine) Facts(ctx context.Context) (Facts, error) {
	m.factsMu.Lock()
	defer m.factsMu.Unlock()
	if m.facts == nil {
		facts, err := retry.Value(ctx, retry.DefaultTimeout, func() (Facts, error) {
			facts, err := m.provider.facts(ctx)
			if err == nil && facts.ID == "" {
				err = errors.New("it has no instance id")
			}
			return facts, err
		})
		if err != nil {
			return Facts{}, m.unavailable("the machine's identity", err)
		}
		// With several domains from DHCP, a host name comes as "a.one.test two.test".
		facts.Hostname, _, _ = strings.Cut(strings.TrimSpace(facts.Hostname), " ")
		facts.Name = strings.ToLower(cmp.Or(facts.Name, facts.Hostname, facts.ID))
		m.facts = &facts
	}
	return *m.facts, nil
}

// UserData reads the user data. Where there is none it is empty.
func (m *Machine) UserData(ctx context.Context) ([]byte, error) {
	data, err := retry.Value(ctx, retry.DefaultTimeout, func() ([]byte, error) { return m.provider.userData(ctx) })
	if absent(err) {
		return nil, nil
	}
	return data, m.unavailable("the user data", err)
}

// Tag reads one tag. It returns ErrAbsent for one that is not there.
func (m *Machine) Tag(ctx context.Context, key string) (string, error) {
	value, err := retry.Value(ctx, retry.DefaultTimeout, func() (string, error) { return m.provider.tag(ctx, key) })
	if absent(err) {
		return "", ErrAbsent
	}
	return value, m.unavailable("the tag "+key, err)
}

// LifecycleTarget returns the state that Auto Scaling is moving the instance to, or "" where there is none.
func (m *Machine) LifecycleTarget(ctx context.Context) (string, error) {
	if m.Kind != AWS {
		return "", nil
	}
	target, err := retry.Value(ctx, retry.DefaultTimeout, func() (string, error) {
		return ec2{m.imds}.item(ctx, "autoscaling/target-lifecycle-state")
	})
	if absent(err) {
		return "", nil
	}
	return strings.TrimSpace(target), m.unavailable("the target lifecycle state", err)
}

func absent(err error) bool {
	return errors.Is(err, ErrAbsent) || retry.Status(err) == http.StatusNotFound
}

func (m *Machine) unavailable(what string, err error) error {
	if err == nil {
		return nil
	}
	failure := bootstrap.AsFailure(fmt.Errorf("cannot read %s: %w", what, err), bootstrap.MetadataUnavailable)
	if m.Kind == AWS && failure.Reason == bootstrap.MetadataUnavailable {
		failure.Hint += " From a container, IMDSv2 needs a hop limit of 2."
	}
	return failure
}

// InRegion returns the same machine with a region for AWS calls. With "" it is the environment's or the instance's.
func (m *Machine) InRegion(region string) *Machine {
	other := *m
	other.region = region
	return &other
}

// Over returns the same machine with its AWS calls on another transport.
func (m *Machine) Over(t *transport.Transport) *Machine {
	other := *m
	other.transport = t
	other.awsSettings = newAWSSettings()
	return &other
}

// Assume sets the facts, for when the metadata service cannot give them.
func (m *Machine) Assume(facts Facts) {
	m.factsMu.Lock()
	defer m.factsMu.Unlock()
	m.facts = &facts
}

// AWS returns the settings for an AWS client. Their region is empty where none is known.
func (m *Machine) AWS(ctx context.Context) (aws.Config, error) {
	m.awsMu.Lock()
	defer m.awsMu.Unlock()
	cfg, known := m.byRegion[m.region]
	if known {
		return cfg.Copy(), nil
	}
	cfg, err := m.loadAWS(ctx)
	if err != nil {
		return cfg, err
	}
	m.byRegion[m.region] = cfg
	return cfg.Copy(), nil
}

func (m *Machine) loadAWS(ctx context.Context) (aws.Config, error) {
	cfg, err := m.transport.LoadAWS(ctx, m.imds, m.region)
	if err != nil || cfg.Region != "" || m.Kind != AWS {
		return cfg, err
	}
	facts, err := m.Facts(ctx)
	if err != nil {
		return cfg, retry.Permanent(err)
	}
	return m.transport.LoadAWS(ctx, m.imds, facts.Region)
}

// RegionalAWS is AWS for a service that cannot do without a region.
func (m *Machine) RegionalAWS(ctx context.Context) (aws.Config, error) {
	cfg, err := m.AWS(ctx)
	if err == nil && cfg.Region == "" {
		err = transport.ErrNoRegion
	}
	return cfg, err
}
