package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/shared/policy"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

// This file has what is checked before a rollout writes anything.

// Config is the text of a config, and its name for messages.
type Config struct {
	Name string
	Text []byte
}

// split returns its documents, as if they were at a location.
func (c Config) split(location string) ([]config.Document, error) {
	docs, others, err := config.Split(c.Name, config.Text(location), c.Text)
	switch {
	case err != nil:
		return nil, err
	case len(docs) == 0:
		return nil, fmt.Errorf("%s holds no document with apiVersion: %s", c.Name, config.APIVersion)
	case len(others) > 0:
		return nil, fmt.Errorf("%s also holds %s, which no node would read", c.Name, strings.Join(others, " and "))
	}
	if err := config.RelativeSources(docs); err != nil {
		return nil, fmt.Errorf("%w\nA rollout stores %s in another place", err, c.Name)
	}
	return docs, nil
}

// merged is a config with its includes, as far as it can be known without a node.
type merged struct {
	*config.Config
	docs []config.Document
	// hidden identifies the includes that only some nodes take, or that only a node can read.
	hidden []string
}

// merge reads the includes that need no secret. A node's other layers may supply what the config lacks.
func merge(ctx context.Context, docs []config.Document, fetcher *fetch.Client) (m merged, err error) {
	read := func(ctx context.Context, _ *config.Config, include config.Source) ([]byte, error) {
		if include.Source.IsLocal() || include.Source.HasSecret() || len(include.Headers.All()) > 0 {
			m.hidden = append(m.hidden, include.Source.String()+" "+include.SHA256)
			return nil, config.ErrSkip
		}
		request := fetch.Request{Source: include.Source.String(), SHA256: include.SHA256}
		doc, err := fetcher.Document(ctx, request, config.MaxUserData, fetch.Document{})
		return doc.Body, err
	}
	var unread error
	m.docs, unread = config.WithIncludes(ctx, append([]config.Document{{Unread: true}}, docs...), nil, read)
	for _, doc := range m.docs[1:] {
		if doc.Branch != "" || doc.Unread {
			m.hidden = append(m.hidden, doc.Name+" "+doc.SHA256)
		}
	}
	m.Config, err = config.Merge(m.docs, nil)
	return m, cmp.Or(unread, err)
}

// checkNew refuses a config that is invalid, or whose meaning could change during the rollout or after an undo.
func (r *Rollout) checkNew(ctx context.Context, next Config) (merged, error) {
	const why = "%w\nA source that may change could reach all nodes without a wave, and no undo would take it back"
	docs, err := next.split(r.Channel.URL)
	if err != nil {
		return merged{}, err
	}
	if err := config.UnpinnedSources(docs); err != nil {
		return merged{}, fmt.Errorf(why, err)
	}
	m, err := merge(ctx, docs, r.Fetcher)
	if err != nil {
		return merged{}, err
	}
	if err := config.UnpinnedSources(m.docs); err != nil {
		return merged{}, fmt.Errorf(why, err)
	}
	if s := r.Channel.Signing; s != nil {
		if err := s.Policy.CheckSources(config.SourcesOf(m.docs)); err != nil {
			return merged{}, policy.WithAdvice(err)
		}
	}
	if !m.Update.On() {
		r.Note("warning: the config turns updates off, so only new nodes take it")
	}
	return m, nil
}

// warnOfOverwrittenSources names each URL that the two configs pin to different digests. It can have only one.
func (r *Rollout) warnOfOverwrittenSources(old Config, next merged) {
	docs, _, _ := config.Split(old.Name, config.Text(r.Channel.URL), old.Text)
	before := config.SourcesOf(docs)
	warned := map[config.Text]bool{}
	for _, source := range config.SourcesOf(next.docs) {
		conflicts := func(other config.NamedSource) bool {
			return other.Location == source.Location && other.SHA256 != "" && !strings.EqualFold(other.SHA256, source.SHA256)
		}
		if source.Location != "" && !warned[source.Location] && slices.ContainsFunc(before, conflicts) {
			warned[source.Location] = true
			r.Note("warning: " + redact.URL(source.Written) + " has another sha256 in the old config, " +
				"on which launches and rollbacks now fail. Give each version of a file a name of its own")
		}
	}
}

// sectionsForNewNodes returns the sections in which two configs differ in a way that an update may not apply.
func (r *Rollout) sectionsForNewNodes(ctx context.Context, old Config, next merged) []string {
	docs, _, _ := config.Split(old.Name, config.Text(r.Channel.URL), old.Text)
	before, err := merge(ctx, docs, r.Fetcher)
	if err != nil || !slices.Equal(before.hidden, next.hidden) {
		return []string{anySection}
	}
	var sections []string
	for _, key := range before.NotUpdatable(next.Config) {
		sections = append(sections, sectionOf(key))
	}
	if !slices.Equal(mountsOf(before.Config), mountsOf(next.Config)) {
		sections = append(sections, "host") // a change to a mount waits for the next boot
	}
	slices.Sort(sections)
	return slices.Compact(sections)
}

func mountsOf(cfg *config.Config) []string {
	var mounts []string
	for _, mount := range cfg.Host.Mounts {
		mounts = append(mounts, mount.Identity())
	}
	return mounts
}

// checkFleet refuses a fleet that could not read the channel, and a prefix that has none of its nodes.
func checkFleet(nodes []node, channel, prefix string, now time.Time) error {
	var old []string
	hasFollower := false
	for _, n := range nodes {
		if n.Cohort == nil && !n.State.IsTornDown() {
			old = append(old, n.InstanceID)
		}
		hasFollower = hasFollower || n.follows(channel) && !n.isGone(now)
	}
	switch {
	case len(old) > 0:
		return fmt.Errorf("%s under %s, such as %.40s, has an agent that does not know when, "+
			"and would refuse the channel. Upgrade those, and delete the objects of any that are gone",
			printable.Count(len(old), "node"), prefix, slices.Min(old))
	case !hasFollower:
		return errors.New("no living node under " + prefix + " includes " + channel +
			", so nothing could prove the config. Check both, or launch a node")
	}
	return nil
}

// checkReturn refuses a config that nodes have just failed with. They would not try it again, and still count.
func checkReturn(nodes []node, digest string, now time.Time) error {
	for _, n := range nodes {
		isLiving := n.State == bootstrap.Ready && !n.isGone(now)
		if isLiving && has(n.attempted(), digest) && n.Update.Error != nil {
			return fmt.Errorf("%.60s still shows its failure with this config. "+
				"Wait until it has returned to the old one, or delete its object if it is gone", n.InstanceID)
		}
	}
	return nil
}
