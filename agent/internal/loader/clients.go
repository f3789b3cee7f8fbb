package loader

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/node/disk"
	"github.com/nodeboot/nodeboot/internal/node/secrets"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

// Route says how nodeboot's own requests travel.
type Route struct {
	Connections
	Region string
	// RetryTimeout is 0 for the usual one.
	RetryTimeout time.Duration
	// Sources are those of the policy.
	Sources []string
}

// Connections is the part of a Route that a transport depends on.
type Connections struct {
	Hosts map[string]string `json:",omitempty"`
	Proxy *transport.Proxy
	Trust []string
}

// Fetcher fetches sources, as *fetch.Client does.
type Fetcher interface {
	File(ctx context.Context, request fetch.Request, path string) error
	Document(ctx context.Context, request fetch.Request, limit int64, known fetch.Document) (fetch.Document, error)
	Stream(ctx context.Context, request fetch.Request, dir string, consume func(io.Reader) error) error
	Checkout(ctx context.Context, request fetch.Request, dir string) (string, error)
	Size(ctx context.Context, request fetch.Request) (int64, error)
}

// Clients make requests over one Route.
type Clients struct {
	Transport  *transport.Transport
	Machine    *cloud.Machine
	Fetcher    Fetcher
	ReadSecret func(context.Context, config.Secret) (string, error)
	// RecentSecrets is for reporters, which would otherwise read theirs for every report.
	RecentSecrets *secrets.Cache
}

// NewNode returns this machine. It contacts nothing yet.
func NewNode(root layout.Root, kind cloud.Kind, log *slog.Logger) Node {
	redactor := new(redact.Redactor)
	log = redactor.Logger(log)
	pool := &clientPool{
		root:       root,
		log:        log,
		machine:    cloud.New(kind, root, transport.New()),
		transports: map[string]Clients{},
		clients:    map[string]Clients{},
	}
	return Node{
		Root:     root,
		Disk:     disk.OS{Root: root},
		Cloud:    kind,
		Metadata: pool.machine,
		Connect:  pool.connect,
		Redactor: redactor,
		Log:      log,
	}
}

// clientPool lets snapshots with the same route share connections and credentials.
type clientPool struct {
	root    layout.Root
	log     *slog.Logger
	machine *cloud.Machine

	mu         sync.Mutex
	transports map[string]Clients
	clients    map[string]Clients
}

func (p *clientPool) connect(route Route) Clients {
	p.mu.Lock()
	defer p.mu.Unlock()
	if clients, known := p.clients[keyOf(route)]; known {
		return clients
	}
	clients := p.transport(route.Connections)
	machine := clients.Machine.InRegion(route.Region)
	clients.Machine = machine
	clients.ReadSecret = secrets.Reader{Root: p.root, AWS: machine.RegionalAWS}.Read
	clients.RecentSecrets = &secrets.Cache{Source: clients.ReadSecret}
	clients.Fetcher = fetch.New(fetch.Options{
		Transport:    clients.Transport,
		AWS:          machine.AWS,
		GoogleToken:  machine.StorageToken(cloud.GCE),
		AzureToken:   machine.StorageToken(cloud.Azure),
		RetryTimeout: route.RetryTimeout,
	}).Within(route.Sources)
	p.clients[keyOf(route)] = clients
	return clients
}

func (p *clientPool) transport(connections Connections) Clients {
	if clients, known := p.transports[keyOf(connections)]; known {
		return clients
	}
	t := transport.New()
	t.Log = p.log
	t.SetHosts(connections.Hosts)
	t.SetProxy(connections.Proxy)
	t.Trust(connections.Trust)
	clients := Clients{Transport: t, Machine: p.machine.Over(t)}
	p.transports[keyOf(connections)] = clients
	return clients
}

func keyOf[T Route | Connections](value T) string {
	key, _ := json.Marshal(value) // strings always encode
	return string(key)
}
