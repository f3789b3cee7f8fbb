package loader

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// This file gives a config the facts and tags of the instance.

// missingMark is put before the key of a tag that a condition or a default has found missing. No config can hold it.
const missingMark = "\x00"

// instance returns nil where the facts are not known.
func (l *Loader) instance(ctx context.Context) *config.Instance {
	if l.facts.ID == "" {
		return nil
	}
	return &config.Instance{
		ID:         l.facts.ID,
		Type:       l.facts.Type,
		Zone:       l.facts.Zone,
		Region:     l.facts.Region,
		Address:    l.facts.Address,
		Hostname:   l.facts.Hostname,
		Arch:       runtime.GOARCH,
		Image:      l.facts.Image,
		Account:    l.facts.Account,
		Market:     l.facts.Market,
		Name:       l.facts.Name,
		Tag:        func(key string) (string, error) { return l.tag(ctx, key) },
		TagOrEmpty: func(key string) (string, error) { return l.tagOrEmpty(ctx, key) },
	}
}

// Tags returns all that is known of tags by now, for the next Loader.
func (l *Loader) Tags() map[string]string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.tags)
}

// ForgetMissingTags has conditions and defaults look again for the tags that were missing.
func (l *Loader) ForgetMissingTags() {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.tags, func(key, _ string) bool { return strings.HasPrefix(key, missingMark) })
}

// readTag reads a tag once, so that a config means the same on every boot. It needs the lock.
func (l *Loader) readTag(ctx context.Context, key string) (string, error) {
	if value, known := l.tags[key]; known {
		return value, nil
	}
	value, err := l.node.Metadata.Tag(ctx, key)
	if err == nil {
		l.tags[key] = value
	}
	return value, err
}

func (l *Loader) tag(ctx context.Context, key string) (string, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	value, err := l.readTag(ctx, key)
	if hidden, ok := errors.AsType[cloud.HiddenTagsError](err); ok {
		l.tagsErr = hidden.Cause
		return "", fmt.Errorf("%w, or cannot see it: %s", config.ErrNoTag, hidden.Error())
	}
	if errors.Is(err, cloud.ErrAbsent) {
		return "", config.ErrNoTag
	}
	return value, err
}

// tagOrEmpty also remembers that a tag is missing, or a later boot could choose other entries than this one.
// An instance without any tags looks like one that hides them, so a tag that it may not see counts as missing.
func (l *Loader) tagOrEmpty(ctx context.Context, key string) (string, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, wasMissing := l.tags[missingMark+key]; wasMissing {
		return "", nil
	}
	value, err := l.readTag(ctx, key)
	hidden, isHidden := errors.AsType[cloud.HiddenTagsError](err)
	switch {
	case isHidden && isThrottled(hidden.Cause):
		l.tagsErr = hidden.Cause
		return "", fmt.Errorf("cannot read the tag %s: %s", key, hidden.Error())
	case isHidden:
		l.node.Log.Warn(fmt.Sprintf("the tag %s counts as missing: %v", key, hidden))
	case !errors.Is(err, cloud.ErrAbsent):
		return value, err
	}
	l.tags[missingMark+key] = ""
	return "", nil
}

func isThrottled(err error) bool { return retry.Status(err) != 0 && retry.IsTransient(err) }

// explainHiddenTags gives the findings about a tag that could not be seen their own reason and remedy.
func (l *Loader) explainHiddenTags(err error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	// A finding keeps only the text of its cause.
	if err == nil || l.tagsErr == nil || !strings.Contains(err.Error(), l.tagsErr.Error()) {
		return err
	}
	if isThrottled(l.tagsErr) {
		return bootstrap.AsFailure(err, bootstrap.MetadataUnavailable).
			WithHint("EC2's API is throttled or failing. Launch with InstanceMetadataTags=enabled, so that it is not needed.")
	}
	return bootstrap.AsFailure(err, bootstrap.ConfigInvalid).
		WithHint("Launch with InstanceMetadataTags=enabled, or let the node's role call ec2:DescribeTags.")
}
