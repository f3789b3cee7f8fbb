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
	node  Node
	facts cloud.Facts

	mu   sync.Mutex
	tags map[string]string
	// tagsErr says why a tag could not be seen, which may well be there.
	tagsErr error
}

// New returns a Loader that knows some tags already. Without facts, values that need them stay unknown.
func New(node Node, facts cloud.Facts, tags map[string]string) *Loader {
	l := &Loader{node: node, facts: facts, tags: map[string]string{}}
	maps.Copy(l.tags, tags)
	return l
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
// With an error, the Snapshot holds as much as could be read, so that its reporters can be told.
func (l *Loader) Load(ctx context.Context, request Request) (Loaded, error) {
	r := l.newReading(ctx, request)
	r.followsIncludeLists = true
	r.addConfigDir(ctx)
	if request.OnTimeout != nil {
		early, _ := config.Merge(r.docs, nil) // its mistakes are found in the end
		request.OnTimeout(early.Timeout)
	}
	for _, source := range request.Sources {
		r.addSource(ctx, source)
	}
	if len(request.Sources) == 0 {
		r.addUserData(ctx)
	}
	docs := r.docs
	err := errors.Join(r.errs...)
	if err == nil && len(docs) == 0 {
		err = fmt.Errorf("%w: %s", ErrUnconfigured, strings.Join(r.ignored, "; "))
	}
	if err == nil {
		docs, err = config.WithIncludes(ctx, docs, r.instance, r.fetchInclude)
	}
	cfg, invalid := config.Merge(docs, r.instance)
	snapshot, offline := r.connect(ctx, cfg)
	snapshot.Saved = state.Config{Documents: docs, Trust: r.trustOf(cfg)}
	snapshot.Documents = l.listDocuments(docs)
	loaded := Loaded{Snapshot: snapshot, Remote: r.fetched, Ignored: r.ignored}
	firstErr := cmp.Or(err, invalid, offline)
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
	base, invalid := config.Merge(stored.Base.Documents, r.instance)
	inForce := base
	wanted := base
	docs := stored.Base.Documents
	if stored.Update != nil && invalid == nil {
		docs = stored.Update.Documents
		wanted, invalid = config.Merge(docs, r.instance)
		l.registerSecrets(wanted)
		inForce = base.UpdatedBy(wanted)
	}
	snapshot, offline := r.connect(ctx, inForce)
	snapshot.Base = base
	snapshot.Wanted = wanted
	snapshot.Documents = l.listDocuments(docs)
	if wanted != base {
		snapshot.NotUpdatable = base.NotUpdatable(wanted)
	}
	snapshot.Saved = state.Config{Documents: stored.Base.Documents, Trust: r.trustOf(inForce)}
	return snapshot, asFailure(cmp.Or(invalid, offline))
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
	return state.Config{Documents: r.docs}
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
