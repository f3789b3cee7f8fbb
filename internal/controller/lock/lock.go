// Package lock writes the digest of each source into the text of a config, and changes nothing else there.
package lock

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/controller/signing"
	"github.com/nodeboot/nodeboot/internal/shared/policy"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
	"github.com/nodeboot/nodeboot/internal/shared/signature"
	"github.com/nodeboot/nodeboot/internal/shared/uri"
)

// Locker reads sources with the controller's own access.
type Locker struct {
	Fetcher *fetch.Client
	// Update replaces a digest that a source no longer has. Without it, that is an error.
	Update bool
	// Note is told of each source that is left as it is, and why.
	Note func(string)
}

// pin is a change to one source.
type pin struct {
	source config.NamedSource
	// One of these is set. written is the source with a commit id as its ref.
	sha256  string
	written string
}

// Lock returns the text of a draft with its sources pinned. The error lists all that cannot be.
func (l Locker) Lock(ctx context.Context, draft signing.Draft) (string, error) {
	if err := draft.Check(ctx); err != nil {
		return "", err
	}
	reader := newReader(l.Fetcher)
	var pins []pin
	var errs []error
	for _, source := range distinctSources(draft.Documents) {
		next, err := l.pinFor(ctx, reader, source)
		switch {
		case ctx.Err() != nil:
			return "", context.Cause(ctx)
		case err != nil:
			errs = append(errs, config.Findings{source.Finding(err.Error())})
		case next != nil:
			pins = append(pins, *next)
		}
	}
	if len(errs) > 0 || len(pins) == 0 {
		return draft.Text, errors.Join(errs...)
	}
	text, err := writePins(draft, pins)
	if signature.Ends(text) {
		l.Note(draft.Name + " has changed, and has lost its signature: sign it again, with its --for and --expires")
		text = signature.Strip(text)
	}
	return text, err
}

// distinctSources has a source once, however many aliases it has.
func distinctSources(docs []config.Document) []config.NamedSource {
	var all []config.NamedSource
	seen := map[config.NamedSource]bool{}
	for _, source := range config.SourcesOf(docs) {
		if !seen[source] {
			all = append(all, source)
		}
		seen[source] = true
	}
	return all
}

// pinFor returns nil for a source that stays as it is.
func (l Locker) pinFor(ctx context.Context, reader *reader, source config.NamedSource) (*pin, error) {
	hidden := whyHidden(source)
	switch {
	case isNodesOwn(source), source.IsPinned() && source.SHA256 == "": // the latter has a commit id
		return nil, nil
	case strings.Contains(source.SHA256, "$("):
		return nil, errors.New("its sha256 is a reference, which pins nothing: write the digest itself")
	case hidden != "" && source.IsPinned():
		l.note(source, "its sha256 was not checked, since "+hidden)
		return nil, nil
	case hidden != "" && source.IsInclude:
		l.note(source, "not pinned, since "+hidden+": sign each document that it may be --for its URL")
		return nil, nil
	case hidden != "":
		return nil, fmt.Errorf("cannot be pinned here, since %s: write its sha256 yourself, "+
			"or give each case an entry of its own with when", hidden)
	case uri.IsGit(source.Written) && source.SHA256 == "":
		return l.pinCommit(ctx, reader, source)
	}
	return l.pinDigest(ctx, reader, source)
}

// isNodesOwn reports whether a source is a file of the node, which the controller does not have.
func isNodesOwn(source config.NamedSource) bool {
	return !source.IsRemote && !source.IsRelative() && !policy.NeedsPin(source)
}

// whyHidden says why only a node can read a source, or is empty.
func whyHidden(source config.NamedSource) string {
	switch {
	case source.Location == "":
		return "its URL depends on the node"
	case source.Location.HasSecret():
		return "its URL has a secret"
	case source.HasHeaders:
		return "it needs headers"
	case source.Location.IsLocal() && !source.IsRelative():
		return "it is a file of the node"
	}
	return ""
}

func (l Locker) pinCommit(ctx context.Context, reader *reader, source config.NamedSource) (*pin, error) {
	commit, err := reader.commitOf(ctx, source.Location)
	if err != nil {
		return nil, err
	}
	if source.IsInclude {
		l.note(source, "the sources within it were not checked: nodeboot validate --policy FILE --fetch does that")
	}
	withoutRef, _, _ := strings.Cut(source.Written, "?")
	return &pin{source: source, written: withoutRef + "?ref=" + commit}, nil
}

func (l Locker) pinDigest(ctx context.Context, reader *reader, source config.NamedSource) (*pin, error) {
	found, err := reader.read(ctx, source)
	if err != nil {
		return nil, l.excuse(source, err)
	}
	isSame := strings.EqualFold(found.sha256, source.SHA256)
	switch {
	case source.IsPinned() && !isSame && !l.Update:
		return nil, fmt.Errorf("%s has changed: its sha256 is %s. Find out who changed it. "+
			"If the change was intended, give --update", redact.URL(source.Written), found.sha256)
	case found.whyItChanges != "" && !source.IsPinned():
		l.note(source, "not pinned, since "+found.whyItChanges)
		return nil, nil
	case found.unpinned != nil:
		return nil, fmt.Errorf("lock %s first, and upload the result: %w", redact.URL(source.Written), found.unpinned)
	case isSame:
		return nil, nil
	case source.IsPinned():
		l.note(source, "has a new sha256. A node that goes back to the earlier config can no longer fetch it")
	case found.isSigned:
		l.note(source, "is signed, and now pinned too. To leave it free to change, sign it --for its URL")
	}
	return &pin{source: source, sha256: found.sha256}, nil
}

// excuse returns nil for a source that cannot be read, and can stay as it is.
func (l Locker) excuse(source config.NamedSource, unread error) error {
	switch {
	case source.Optional && !source.IsPinned() && fetch.IsNotFound(unread):
		l.note(source, "not pinned, since it does not exist: when it comes, sign it --for its URL")
	case source.IsPinned() && !l.Update && !bootstrap.HasReason(unread, bootstrap.ChecksumMismatch):
		l.note(source, "its sha256 was not checked: "+unread.Error())
	default:
		return unread
	}
	return nil
}

func (l Locker) note(source config.NamedSource, message string) {
	l.Note(source.Finding(message).String())
}
