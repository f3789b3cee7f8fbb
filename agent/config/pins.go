package config

import (
	"path"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/uri"
)

// This file finds the sources whose content may change while the text of a config does not.

// namedSource is a source as it was written.
type namedSource struct {
	key       string
	written   *node
	hasDigest bool
}

func sourcesOf(doc Document) []namedSource {
	doc.Branch = ""
	_, d := mergeBranch([]Document{doc, {Unread: true}}, "", nil)
	return d.sources
}

func (s namedSource) isRelative() bool {
	text := s.written.text
	return uri.Scheme(text) == "" && !uri.IsGit(text) && !path.IsAbs(text) && !strings.HasPrefix(text, "$(")
}

func (s namedSource) isPinned() bool {
	if repository, err := uri.ParseGit(s.written.text); err == nil && repository.IsPinned() {
		return true
	}
	return s.hasDigest || path.IsAbs(s.written.text) // which is the node's own file
}

// RelativeSources returns Findings for the sources that mean something else once a document has moved, or nil.
func RelativeSources(docs []Document) error {
	var found Findings
	for _, doc := range docs {
		for _, source := range sourcesOf(doc) {
			if source.isRelative() {
				found.add(source.written.finding("%s: is relative: give its whole URL", source.key))
			}
		}
	}
	return found.orNil()
}

// UnpinnedSources returns Findings for the remote sources without a sha256 or a whole commit id, or nil.
func UnpinnedSources(docs []Document) error {
	var found Findings
	for _, doc := range docs {
		for _, source := range sourcesOf(doc) {
			switch {
			case source.isPinned():
			case uri.IsGit(source.written.text):
				found.add(source.written.finding("%s: is not pinned: give a whole commit id as its ref", source.key))
			default:
				found.add(source.written.finding("%s: is not pinned: give its sha256", source.key))
			}
		}
	}
	return found.orNil()
}
