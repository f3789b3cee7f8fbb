// Package loader turns sources into a Snapshot: one merged config, with the
// clients that its network settings call for. It writes nothing.
package loader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/node/disk"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/policy"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

// ErrUnconfigured says that there is no document for nodeboot.
var ErrUnconfigured = errors.New("no config for nodeboot")

// Metadata is the cloud's metadata service, as *cloud.Machine has it.
type Metadata interface {
	Facts(ctx context.Context) (cloud.Facts, error)
	Assume(facts cloud.Facts)
	UserData(ctx context.Context) ([]byte, error)
	CustomData(ctx context.Context) ([]byte, error)
	Tag(ctx context.Context, key string) (string, error)
	LifecycleTarget(ctx context.Context) (string, error)
	Notices(ctx context.Context) ([]cloud.Notice, error)
}

// Node is the machine that configs are loaded on.
type Node struct {
	Root     layout.Root
	Disk     disk.FS
	Cloud    cloud.Kind
	Metadata Metadata
	// Connect returns the clients for a route.
	Connect func(Route) Clients
	// Redactor learns every secret that is read. Log redacts with it.
	Redactor *redact.Redactor
	Log      *slog.Logger
}

// Loader loads configs for one instance.
type Loader struct {
	node   Node
	facts  cloud.Facts
	policy policy.Policy

	mu   sync.Mutex
	tags map[string]string
	// tagsErr says why a tag could not be seen, which may well be there.
	tagsErr error
	// signed is as in state.Record.
	signed map[string]policy.History
}

// New returns a Loader under the machine's policy, which knows the tags and the signatures in a record.
// Without facts, values that need them stay unknown.
func New(node Node, facts cloud.Facts, record state.Record) *Loader {
	l := underPolicy(node, policy.Read(node.Disk, node.Root))
	l.facts = facts
	maps.Copy(l.tags, record.Tags)
	maps.Copy(l.signed, record.Signed)
	return l
}

// underPolicy returns a Loader for no particular machine.
func underPolicy(node Node, p policy.Policy) *Loader {
	return &Loader{node: node, policy: p, tags: map[string]string{}, signed: map[string]policy.History{}}
}

// Signed returns what each source has had of signed documents by now, for the next Loader.
func (l *Loader) Signed() map[string]policy.History {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.signed)
}

// finish is for a source that has been read to its end without an error. The node then remembers its signatures.
func (l *Loader) finish(v *verifier, in input) error {
	history, err := v.finish(in)
	if err != nil || len(history) == 0 {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.signed[historyKey(in.source)] = history
	return nil
}

// connect returns the clients for a route, which keep to the policy.
func (l *Loader) connect(route Route) Clients {
	route.Sources = l.policy.Sources
	clients := l.node.Connect(route)
	if l.policy.NeedsSignatures() {
		clients.Fetcher = pinnedFetcher{clients.Fetcher}
	}
	return clients
}

// checkPolicy is for a whole config, in which the references have their values.
func (l *Loader) checkPolicy(cfg *config.Config) error {
	if err := l.policy.CheckSources(cfg.Sources()); err != nil {
		return err
	}
	return l.policy.CheckPaths(cfg)
}

// Request says how to load the present config.
type Request struct {
	Sources state.Sources
	// Remote and Trust hold what need not be fetched again.
	Remote map[string]fetch.Document
	Trust  map[string][]string
	// RetryTimeout, if set, replaces the usual time for which a fetch is retried.
	RetryTimeout time.Duration
	// OnTimeout, if set, is told the config's timeout as far as it is known, since that bounds the loading too.
	OnTimeout func(time.Duration)
}

// Loaded is the present config.
type Loaded struct {
	*Snapshot
	// Remote holds the versions of the remote documents, for the next Request.
	Remote map[string]fetch.Document
	// Ignored describes the input that was not for nodeboot.
	Ignored []string
}

// Load reads config.d, the sources or else the user data, and all includes.
// With an error, the Snapshot holds as much as could be read and counts, so that its reporters can be told.
func (l *Loader) Load(ctx context.Context, request Request) (Loaded, error) {
	r := l.newReading(ctx, request)
	r.followsIncludeLists = true
	r.addConfigDir(ctx)
	if request.OnTimeout != nil {
		early, _ := config.Merge(r.layers(), nil) // its mistakes are found in the end
		request.OnTimeout(early.Timeout)
	}
	if l.policy.Damage == nil {
		r.addSources(ctx, request.Sources)
	}
	err := cmp.Or(l.policy.Damage, errors.Join(r.errs...))
	docs := r.layers()
	if err == nil && len(docs) == 0 {
		err = fmt.Errorf("%w: %s", ErrUnconfigured, strings.Join(r.ignored, "; "))
	}
	if err == nil || bootstrap.HasReason(err, bootstrap.Untrusted) { // an include may have a reporter
		var unread error
		docs, unread = config.ReadIncludes(ctx, docs, r.instance, r.readInclude)
		err = cmp.Or(err, unread)
	}
	cfg, invalid := config.Merge(docs, r.instance)
	snapshot, offline := r.connect(ctx, cfg)
	snapshot.Saved = r.verifier.toSave(docs)
	snapshot.Saved.Trust = r.trustOf(cfg)
	snapshot.Documents = r.verifier.listDocuments(docs, l.node.Redactor.String)
	loaded := Loaded{Snapshot: snapshot, Remote: r.fetched, Ignored: r.ignored}
	forbidden := l.checkPolicy(cfg)
	firstErr := cmp.Or(err, invalid, forbidden, offline)
	return loaded, asFailure(l.explainHiddenTags(firstErr))
}

// Stored is a config that has been saved.
type Stored struct {
	// Base is the bootstrap's config. Update is that of an update, or nil.
	Base   state.Config
	Update *state.Config
	// OnTimeout is as in a Request.
	OnTimeout func(time.Duration)
}

// InForce returns the config that a record names.
func InForce(record state.Record, configs state.Configs) Stored {
	return Stored{Base: configs.Saved[record.Config], Update: configs.Find(record.Applied)}
}

// Restore returns the bootstrap's config, with those keys of the update that a running node takes.
// With an error, the Snapshot holds as much as could be used.
func (l *Loader) Restore(ctx context.Context, stored Stored) (*Snapshot, error) {
	r := l.newReading(ctx, Request{Trust: stored.Base.Trust, OnTimeout: stored.OnTimeout})
	docs, refused := r.readSaved(ctx, stored.Base)
	base, invalid := config.Merge(docs, r.instance)
	inForce := base
	wanted := base
	if stored.Update != nil && invalid == nil {
		var updateRefused error
		docs, updateRefused = r.readSaved(ctx, *stored.Update)
		baseForbidden := l.checkPolicy(base)
		refused = cmp.Or(refused, updateRefused, baseForbidden)
		wanted, invalid = config.Merge(docs, r.instance)
		l.registerSecrets(wanted)
		inForce = base.UpdatedBy(wanted)
	}
	snapshot, offline := r.connect(ctx, inForce)
	snapshot.Base = base
	snapshot.Wanted = wanted
	snapshot.Documents = r.verifier.listDocuments(docs, l.node.Redactor.String)
	if wanted != base {
		snapshot.NotUpdatable = base.NotUpdatable(wanted)
	}
	snapshot.Saved = stored.Base
	snapshot.Saved.Trust = r.trustOf(inForce)
	forbidden := l.checkPolicy(wanted)
	return snapshot, asFailure(cmp.Or(refused, invalid, forbidden, offline))
}

// Local returns what can be known of the config without the network: enough for its timeout, and for some reporters.
func (l *Loader) Local(ctx context.Context, sources state.Sources) state.Config {
	r := l.newReading(ctx, Request{})
	r.addConfigDir(ctx)
	for _, source := range sources {
		if isLocal(source) {
			r.addSource(ctx, source)
		}
	}
	return r.verifier.toSave(r.docs)
}

// registerSecrets has the credentials that stand in a config hidden.
func (l *Loader) registerSecrets(cfg *config.Config) {
	for _, url := range cfg.URLs() {
		l.node.Redactor.AddURL(url)
	}
	for _, literal := range cfg.Literals() {
		l.node.Redactor.Add(literal)
	}
}

func asFailure(err error) error {
	switch {
	case err == nil || errors.Is(err, ErrUnconfigured):
		return err
	case errors.Is(err, fetch.ErrTooLarge):
		return &bootstrap.Failure{Reason: bootstrap.ConfigInvalid, Err: err}
	}
	return bootstrap.AsFailure(err, bootstrap.ConfigInvalid)
}
