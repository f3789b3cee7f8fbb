package agent

import (
	"context"
	"errors"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
)

// Validate returns all that is wrong with the layers of Options.Config, a line
// each. It needs no instance, and reads remote includes only if it is told to.
func Validate(ctx context.Context, options Options, fetchIncludes bool) error {
	n, err := newNode(options)
	if err != nil {
		return err
	}
	l := new(layers)
	for _, s := range n.given {
		n.readSource(ctx, l, s)
	}
	if len(l.docs) == 0 && len(l.errs) == 0 {
		return config.Findings{{Message: "no document for nodeboot: " + strings.Join(l.others, "; ")}}
	}
	for _, other := range l.others {
		n.log.Warn("not for nodeboot, and not checked: " + other)
	}
	docs, unread := config.Gather(ctx, l.docs, nil, func(ctx context.Context, known *config.Config, include config.Source) ([]byte, error) {
		if !fetchIncludes && !include.Source.IsLocal() {
			return nil, config.ErrSkip
		} else if !fetchIncludes {
			known.Network = config.Network{} // it may name CAs to fetch
		}
		return n.fetchInclude(ctx, known, include)
	})
	cfg, invalid := config.Merge(docs, nil)
	n.adopt(cfg)
	for _, doc := range docs {
		if doc.Unread {
			n.log.Warn("the include " + doc.Name + " was not checked")
		}
	}
	if unread != nil && invalid != nil && strings.Contains(invalid.Error(), unread.Error()) {
		unread = nil
	}
	if err := errors.Join(append(l.errs, unread, invalid)...); err != nil {
		return n.redacted(err)
	}
	return nil
}
