package config

import (
	"path"
	"reflect"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/uri"
)

// This file lists the sources of a config, and finds those whose content may change while its text does not.

// NamedSource is a script, a file, a CA, a manifest or an include, as a document names it.
type NamedSource struct {
	// File, Line and Column are the place of the value of Key, which is script or source.
	File         string
	Line, Column int
	Key          string
	// Written is that value, and SHA256 the digest beside it, both before expansion.
	Written string
	SHA256  string
	// Location is the value expanded and made absolute. It is empty where that is not known.
	Location Text

	// IsRemote is false for a path, and for a source that is relative to one.
	IsRemote   bool
	HasHeaders bool
	IsInclude  bool
	Optional   bool
	// Skipped is set if its when does not match.
	Skipped bool
}

func namedSourceOf(at place, f field, entry reflect.Value) NamedSource {
	written := at.node.get(f.key)
	place := written.finding("")
	source := NamedSource{
		File:       place.File,
		Line:       place.Line,
		Column:     place.Column,
		Key:        f.key,
		Written:    written.text,
		HasHeaders: at.has("headers"),
		Skipped:    at.node.verdict == mismatch,
	}
	source.IsRemote = !Text(written.text).IsLocal() || source.IsRelative() && !written.doc.Location.IsLocal()
	if digest := at.node.get("sha256"); digest != nil {
		source.SHA256 = bareDigest(digest.text)
	}
	if !at.decoder.unknown[written] {
		source.Location, _ = reflect.TypeAssert[Text](entry.FieldByIndex(f.index))
	}
	if include, ok := reflect.TypeAssert[Include](entry); ok {
		source.IsInclude = true
		source.Optional = include.Optional
	}
	return source
}

// Sources returns those of the merged config.
func (c *Config) Sources() []NamedSource { return c.sources }

// Sources returns those that the document names by itself, for any instance.
func (d Document) Sources() []NamedSource {
	if d.Unread {
		return nil
	}
	layer, _ := d.parse() // Merge reports what is wrong with it
	return sourcesIn(layer)
}

func sourcesIn(layer *node) []NamedSource {
	alone := newDecoder(nil)
	alone.sourcesOnly = true
	alone.scope.partial = true
	alone.addLayer(layer)
	alone.decode(alone.scope.selectEntries(alone.scope.root), reflect.ValueOf(new(document)).Elem(), wholeDocument)
	return alone.sources
}

// Finding returns a finding at the source's place.
func (s NamedSource) Finding(message string) Finding {
	return Finding{File: s.File, Line: s.Line, Column: s.Column, Message: s.Key + ": " + message}
}

// IsPinned reports whether the text itself fixes the content. A digest that a reference supplies does not.
func (s NamedSource) IsPinned() bool {
	repository, err := uri.ParseGit(s.Written)
	return isSHA256(s.SHA256) || uri.IsGit(s.Written) && err == nil && repository.IsPinned()
}

// References returns the names of the references in it, such as tag.pool.
func (s NamedSource) References() []string {
	var names []string
	for _, p := range findPlaceholders(s.Written) {
		if p.prefix != "" {
			names = append(names, p.prefix+"."+p.name)
		}
	}
	return names
}

// IsRelative reports whether it is taken from where its document is.
func (s NamedSource) IsRelative() bool {
	text := s.Written
	return uri.Scheme(text) == "" && !uri.IsGit(text) && !path.IsAbs(text) && !strings.HasPrefix(text, "$(")
}

// SourcesOf returns the Sources of each of some documents.
func SourcesOf(docs []Document) []NamedSource {
	var all []NamedSource
	for _, doc := range docs {
		all = append(all, doc.Sources()...)
	}
	return all
}

// RelativeSources returns Findings for the sources that mean something else once a document has moved, or nil.
func RelativeSources(docs []Document) error {
	var found Findings
	for _, source := range SourcesOf(docs) {
		if source.IsRelative() {
			found.add(source.Finding("is relative: give its whole URL"))
		}
	}
	return found.orNil()
}

// UnpinnedSources returns Findings for the remote sources without a sha256 or a whole commit id, or nil.
func UnpinnedSources(docs []Document) error {
	var found Findings
	for _, source := range SourcesOf(docs) {
		switch {
		case source.IsPinned() || source.SHA256 != "":
		case path.IsAbs(source.Written): // the node's own file
		case uri.IsGit(source.Written):
			found.add(source.Finding("is not pinned: give a whole commit id as its ref"))
		default:
			found.add(source.Finding("is not pinned: give its sha256"))
		}
	}
	return found.orNil()
}
