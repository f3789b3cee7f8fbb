package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/node/state"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// savedConfig is the config in use, kept as the documents that it was made
// from: unexpanded, so without the value of any secret.
type savedConfig struct {
	Sources   []source          `json:"sources,omitempty"`
	Documents []config.Document `json:"documents,omitempty"`
	// Updated holds the documents of the last update. Only some of their keys are in use.
	Updated []config.Document `json:"updated,omitempty"`
	// Trust holds the CAs of network.trust, by their identity.
	Trust map[string][]string `json:"trust,omitempty"`
	// Remote holds the remote documents as they were last fetched, by a hash of their URL.
	Remote map[string]fetch.Document `json:"remote,omitempty"`
}

func (n *node) savedFile() state.File[savedConfig] {
	return state.File[savedConfig]{Path: n.root.Path(layout.SavedConfig), Instance: n.facts.ID}
}

// configure is the config phase: it takes the saved config, or reads and saves the present one.
func (n *node) configure(ctx context.Context) error {
	if run := n.journal.Run(); run.Configured {
		err := n.useSavedConfig(ctx)
		if err == nil && run.RebootDue {
			return errReboot
		}
		return err
	}
	n.saved.Trust = nil
	docs, err := n.loadConfig(ctx)
	if err != nil && !errors.Is(err, ErrUnconfigured) && len(n.config().Report) == 0 && len(n.saved.Documents) > 0 {
		_ = n.useSavedConfig(ctx) // whoever heard from this node before should hear of this too
		return err
	}
	// An invalid config is saved too: its reporters are owed the failure.
	n.saved.Documents, n.saved.Updated = docs, nil
	n.aimReports()
	return cmp.Or(err, stateFailure(n.savedFile().Save(n.saved)))
}

func (n *node) useSavedConfig(ctx context.Context) error {
	cfg, err := config.Merge(n.saved.Documents, n.instance(ctx))
	if err == nil && n.saved.Updated != nil {
		var next *config.Config
		next, err = config.Merge(n.saved.Updated, n.instance(ctx))
		n.hide(next)
		cfg = cfg.UpdatedBy(next)
	}
	n.adopt(cfg)
	n.aimReports()
	return configFailure(cmp.Or(err, n.connect(ctx)))
}

// findReporters reads the config only to learn who must hear that the state is unusable.
func (n *node) findReporters(ctx context.Context) {
	n.rememberSources()
	_, _ = n.loadConfig(ctx)
	n.aimReports()
}

// recallReporters finds who must hear that the metadata service is out. The
// saved config counts only if the firmware says that it is this instance's.
func (n *node) recallReporters(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	n.facts.ID = cloud.FirmwareID(n.root)
	if saved, _ := n.savedFile().Load(); len(saved.Documents) > 0 {
		n.saved = saved
		_ = n.useSavedConfig(ctx)
	}
	_ = n.connect(ctx) // the report may get through all the same
}

// loadConfig reads the present config, and adopts as much of it as can be read.
func (n *node) loadConfig(ctx context.Context) ([]config.Document, error) {
	n.saved.Remote = nil
	layers := n.readLayers(ctx)
	docs, err := layers.docs, errors.Join(layers.errs...)
	if len(docs) == 0 && err == nil {
		return nil, fmt.Errorf("%w: %s", ErrUnconfigured, strings.Join(layers.others, "; "))
	}
	if len(layers.others) > 0 && n.journal.Run().State != bootstrap.Ready { // which an update would repeat for ever
		n.log.Info("not for nodeboot: " + strings.Join(layers.others, "; "))
	}
	if err == nil {
		docs, err = config.Gather(ctx, docs, n.instance(ctx), n.fetchInclude)
	}
	cfg, invalid := config.Merge(docs, n.instance(ctx))
	n.adopt(cfg)
	return docs, configFailure(cmp.Or(err, invalid, n.connect(ctx)))
}

func configFailure(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, fetch.ErrTooLarge) {
		return &bootstrap.Failure{Reason: bootstrap.ConfigInvalid, Err: err}
	}
	return bootstrap.AsFailure(err, bootstrap.ConfigInvalid)
}

func (n *node) fetchInclude(ctx context.Context, known *config.Config, include config.Source) ([]byte, error) {
	n.adopt(known)
	// Another layer may yet supply what the network lacks, so its fault counts only if the fetch fails.
	offline := n.connect(ctx)
	req, err := n.request(ctx, include)
	if err != nil {
		return nil, err
	}
	data, err := n.fetchDocument(ctx, req)
	if err != nil {
		return nil, cmp.Or(offline, err)
	}
	return data, nil
}

// request says how to fetch a source of the config.
func (n *node) request(ctx context.Context, source config.Source) (fetch.Request, error) {
	location, err := n.reveal(ctx, source.Source)
	if source.Source.IsLocal() {
		location = n.root.Find(location)
	}
	return fetch.Request{Source: location, SHA256: source.SHA256}, err
}

func (n *node) fetchDocument(ctx context.Context, req fetch.Request) ([]byte, error) {
	key := fmt.Sprintf("%x", sha256.Sum256([]byte(req.Source))) // the URL may hold a secret
	doc, err := n.fetcher.Document(ctx, req, config.MaxUserData, n.known[key])
	if doc.ETag+doc.Modified != "" {
		if n.saved.Remote == nil {
			n.saved.Remote = map[string]fetch.Document{}
		}
		n.saved.Remote[key] = doc
	}
	return doc.Body, err
}

// instance gives the config its facts. A tag is read once, so that a config means the same on every boot.
func (n *node) instance(ctx context.Context) *config.Instance {
	f := n.facts
	return &config.Instance{
		ID: f.ID, Type: f.Type, Zone: f.Zone, Region: f.Region, Address: f.Address, Hostname: f.Hostname, Name: f.Name,
		Tag: func(key string) (string, error) {
			run := n.journal.Run()
			if value, ok := run.Tags[key]; ok {
				return value, nil
			}
			value, err := n.machine.Tag(ctx, key)
			if errors.Is(err, cloud.ErrAbsent) {
				return "", config.ErrNoTag
			} else if err != nil {
				return "", err
			}
			tags := map[string]string{key: value}
			maps.Copy(tags, run.Tags)
			run.Tags = tags
			return value, stateFailure(n.journal.Note(state.Change{Run: &run}))
		},
	}
}
