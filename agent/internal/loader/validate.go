package loader

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/nodeadm"
	"github.com/nodeboot/nodeboot/internal/shared/policy"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// Validate returns all that is wrong with some sources under a policy, a line each.
// It needs no instance, and reads remote includes only if it is told to.
func Validate(ctx context.Context, node Node, sources state.Sources, p policy.Policy, fetchIncludes bool) error {
	l := underPolicy(node, p)
	r := l.newReading(ctx, Request{})
	r.directOnly = true
	r.readsDrafts = true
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
	read := func(ctx context.Context, known *config.Config, include config.Source, isPinned bool) (config.Content, error) {
		if !fetchIncludes && !include.Source.IsLocal() {
			return config.Content{}, config.ErrSkip
		}
		return r.readInclude(ctx, known, include, isPinned)
	}
	docs, unread := config.ReadIncludes(ctx, r.layers(), nil, read)
	cfg, invalid := config.Merge(docs, nil)
	l.registerSecrets(cfg)
	logWarnings(node, cfg, docs)
	if p.NeedsSignatures() {
		warnOfRelativeSources(node, cfg, r.verifier)
		warnOfExpiry(node, r.verifier.listDocuments(docs, node.Redactor.String))
	}
	if unread != nil && invalid != nil && strings.Contains(invalid.Error(), unread.Error()) {
		unread = nil
	}
	found := append(r.errs, unread, invalid, l.checkPolicy(cfg), checkForNodeadm(node, cfg, r.inputs))
	for i, err := range found {
		found[i] = policy.WithAdvice(err)
	}
	return errors.Join(found...)
}

func logWarnings(node Node, cfg *config.Config, docs []config.Document) {
	for _, warning := range cfg.Warnings() {
		node.Log.Warn(warning.String())
	}
	for _, doc := range docs {
		if doc.Unread {
			node.Log.Warn("the include " + doc.Name + " was not checked")
		}
	}
}

// warnOfRelativeSources names those that are paths here, and will be URLs once their document is uploaded.
func warnOfRelativeSources(node Node, cfg *config.Config, v *verifier) {
	for _, source := range cfg.Sources() {
		if source.IsRelative() && !source.IsPinned() && !source.IsInclude && !v.isInImage(config.Text(source.File)) {
			node.Log.Warn(source.Finding("needs a sha256 if this document is fetched from a URL").String())
		}
	}
}

func warnOfExpiry(node Node, docs []bootstrap.Document) {
	const soon = 7 * 24 * time.Hour
	for _, doc := range docs {
		expires := doc.Signature.Expires.Time
		if !expires.IsZero() && time.Until(expires) < soon {
			node.Log.Warn(doc.Source + " expires " + printable.Time(expires))
		}
	}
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
