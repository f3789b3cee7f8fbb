package loader

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/nodeadm"
)

// Validate returns all that is wrong with some sources, a line each.
// It needs no instance, and reads remote includes only if it is told to.
func Validate(ctx context.Context, node Node, sources state.Sources, fetchIncludes bool) error {
	l := New(node, cloud.Facts{}, nil)
	r := l.newReading(ctx, Request{})
	r.directOnly = true
	r.followsIncludeLists = fetchIncludes
	for _, source := range sources {
		r.addSource(ctx, source)
	}
	if len(r.docs) == 0 && len(r.errs) == 0 {
		message := "no document for nodeboot: " + strings.Join(r.ignored, "; ")
		hasList := func(in nodeadm.Input) bool { return len(includedURLs(in.Name, in.Data)) > 0 }
		if !fetchIncludes && slices.ContainsFunc(r.inputs, hasList) {
			message += "; --fetch looks behind #include"
		}
		return config.Findings{{Message: message}}
	}
	for _, ignored := range r.ignored {
		node.Log.Warn("not for nodeboot, and not checked: " + ignored)
	}
	r.directOnly = !fetchIncludes
	fetchInclude := func(ctx context.Context, known *config.Config, include config.Source) ([]byte, error) {
		if !fetchIncludes && !include.Source.IsLocal() {
			return nil, config.ErrSkip
		}
		return r.fetchInclude(ctx, known, include)
	}
	docs, unread := config.WithIncludes(ctx, r.docs, nil, fetchInclude)
	cfg, invalid := config.Merge(docs, nil)
	l.registerSecrets(cfg)
	for _, warning := range cfg.Warnings() {
		node.Log.Warn(warning.String())
	}
	for _, doc := range docs {
		if doc.Unread {
			node.Log.Warn("the include " + doc.Name + " was not checked")
		}
	}
	if unread != nil && invalid != nil && strings.Contains(invalid.Error(), unread.Error()) {
		unread = nil
	}
	return errors.Join(append(r.errs, unread, invalid, checkForNodeadm(node, cfg, r.inputs))...)
}

func checkForNodeadm(node Node, cfg *config.Config, inputs []nodeadm.Input) error {
	verdict := nodeadm.Check(cfg, inputs...)
	if verdict.Incomplete != "" {
		node.Log.Warn(verdict.Incomplete)
	}
	if len(verdict.Findings) == 0 {
		return nil
	}
	return verdict.Findings
}
