package loader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/internal/shared/policy"
)

// ForInstance returns the config that some sources come to on an instance that is described, and need not exist.
// It reads all includes that apply, and neither config.d nor any metadata.
func ForInstance(
	ctx context.Context, node Node, sources state.Sources, instance *config.Instance,
) (*config.Config, error) {
	l := underPolicy(node, policy.Policy{})
	r := l.newReading(ctx, Request{RetryTimeout: 10 * time.Second})
	r.instance = instance
	r.followsIncludeLists = true
	for _, source := range sources {
		r.addSource(ctx, source)
	}
	if err := errors.Join(r.errs...); err != nil {
		return nil, err
	}
	if len(r.docs) == 0 {
		return nil, fmt.Errorf("%w: %s", ErrUnconfigured, strings.Join(r.ignored, "; "))
	}
	read := func(ctx context.Context, known *config.Config, include config.Source, isPinned bool) (config.Content, error) {
		known.Network = config.Network{} // the node's proxy is not the way out of this machine
		return r.readInclude(ctx, known, include, isPinned)
	}
	docs, unread := config.ReadIncludes(ctx, r.docs, instance, read)
	cfg, invalid := config.Merge(docs, instance)
	l.registerSecrets(cfg)
	if err := cmp.Or(unread, invalid); err != nil {
		return nil, err
	}
	for _, doc := range docs {
		if doc.Unread {
			return nil, fmt.Errorf("the include %s depends on a fact: give it with --fact", doc.Name)
		}
	}
	for _, warning := range slices.Concat(cfg.Warnings(), cfg.ReportersOff()) {
		node.Log.Warn(warning.String())
	}
	return cfg, nil
}
