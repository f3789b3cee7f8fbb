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
	// Account is the account on AWS, the project on GCE and the subscription on Azure.
	Account string
	// Group is the resource group on Azure.
	Group string
	// Image is what the machine was made from, and Market is Spot or OnDemand. Off a cloud both are empty.
	Image  string
	Market string
}

// The markets.
const (
	Spot     = "spot"
	OnDemand = "on-demand"
)

func marketOf(isSpot bool) string {
	if isSpot {
		return Spot
	}
	return OnDemand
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

	describedMu sync.Mutex
	described   *describedTags
}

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

// CustomData reads Azure's other kind of user data, which only cloud-init is given. Anywhere else it is empty.
func (m *Machine) CustomData(ctx context.Context) ([]byte, error) {
	provider, isAzure := m.provider.(azure)
	if !isAzure {
		return nil, nil
	}
	data, err := provider.cloudInit.userData(ctx)
	if absent(err) {
		return nil, nil
	}
	return data, m.unavailable("the custom data", err)
}

const lifecycleTargetItem = "autoscaling/target-lifecycle-state"

// LifecycleTarget returns the state that Auto Scaling is moving the instance to, or "" where there is none.
func (m *Machine) LifecycleTarget(ctx context.Context) (string, error) {
	if m.Kind != AWS {
		return "", nil
	}
	target, err := retry.Value(ctx, retry.DefaultTimeout, func() (string, error) {
		return ec2{m.imds}.item(ctx, lifecycleTargetItem)
	})
	if absent(err) {
		return "", nil
	}
	return strings.TrimSpace(target), m.unavailable("the target lifecycle state", err)
}

// BlockDevices returns EC2's block device mapping as of the last start: a device such as sdb for a name such as ebs1.
func (m *Machine) BlockDevices(ctx context.Context) (map[string]string, error) {
	mapping, err := retry.Value(ctx, retry.DefaultTimeout, func() (map[string]string, error) {
		return ec2{m.imds}.blockDevices(ctx)
	})
	return mapping, m.unavailable("the block device mapping", err)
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
