package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

const (
	maxIncludeDepth = 8
	maxIncludes     = 64
)

// FetchFunc reads an include. known is the config as far as it has been read,
// which may be incomplete or invalid.
type FetchFunc func(ctx context.Context, known *Config, include Source) ([]byte, error)

// ReadFunc is a FetchFunc that also splits what it has read. isPinned is as in a NamedSource.
type ReadFunc func(ctx context.Context, known *Config, include Source, isPinned bool) (Content, error)

func (fetch FetchFunc) read(ctx context.Context, known *Config, include Source, _ bool) (Content, error) {
	data, err := fetch(ctx, known, include)
	if err != nil {
		return Content{}, err
	}
	docs, others, invalid := Split(redact.URL(include.Source.String()), include.Source, data)
	return Content{Documents: docs, Others: others, Invalid: invalid}, nil
}

// ErrSkip is what a FetchFunc returns for an include that it chooses not to read.
var ErrSkip = errors.New("the include was not read")

// ErrNotFound is wrapped by the error of a FetchFunc for an include that does not exist.
// An optional one is then left out.
var ErrNotFound = errors.New("the include does not exist")

// NotFound marks an error of a FetchFunc as ErrNotFound, and keeps its message.
func NotFound(err error) error { return notFoundError{err} }

type notFoundError struct{ error }

func (e notFoundError) Unwrap() error { return e.error }

func (notFoundError) Is(target error) bool { return target == ErrNotFound }

// fetchingKeys are all that a node needs in order to fetch an include, or to report that it cannot.
// join decides the node's default name.
var fetchingKeys = append([]string{"timeout", "join"}, reportingKeys...)

// WithIncludes returns the documents with their includes beneath them, in the order
// for Merge. With an error, it returns those that could be read.
//
// fetch is given only the keys timeout, cluster, node, secrets, network, join, report and recovery.
func WithIncludes(ctx context.Context, docs []Document, instance *Instance, fetch FetchFunc) ([]Document, error) {
	return ReadIncludes(ctx, docs, instance, fetch.read)
}

// ReadIncludes is WithIncludes for a caller that judges each text before it is parsed.
func ReadIncludes(ctx context.Context, docs []Document, instance *Instance, read ReadFunc) ([]Document, error) {
	g := gatherer{instance: instance, fetch: read, keys: fetchingKeys}
	return g.gather(ctx, docs)
}

// Gather is WithIncludes, except that fetch is given all keys.
//
// Deprecated: Use WithIncludes. Gather decodes the whole config again for each include.
func Gather(ctx context.Context, docs []Document, instance *Instance, fetch FetchFunc) ([]Document, error) {
	g := gatherer{instance: instance, fetch: fetch.read}
	return g.gather(ctx, docs)
}

type gatherer struct {
	instance *Instance
	fetch    ReadFunc
	// keys are those that fetch is given. Without any, it is given all.
	keys []string

	layers  []layer
	fetched int
	// known is what the layers say so far. It is nil when a new layer may have changed that.
	known *Config
	// err is the first error. Further includes are then read only to find a reporter to tell of it.
	err error
}

// layer is a document that has been parsed.
type layer struct {
	doc      Document
	includes []*node
	// settings holds those of its keys that fetch is given.
	settings *node
}

func (g *gatherer) gather(ctx context.Context, docs []Document) ([]Document, error) {
	if !slices.ContainsFunc(docs, func(doc Document) bool { return strings.Contains(doc.Text, "include") }) {
		return slices.Clone(docs), nil
	}
	for i, doc := range docs {
		g.insert(i, doc)
	}
	for at := 0; at < len(g.layers); at++ {
		at = g.include(ctx, at, []Text{g.layers[at].doc.Location})
	}
	all := make([]Document, len(g.layers))
	for i, layer := range g.layers {
		all[i] = layer.doc
	}
	return all, g.err
}

func (g *gatherer) insert(at int, doc Document) {
	added := layer{doc: doc, settings: &node{kind: mapping}}
	if !doc.Unread {
		root, _ := doc.parse() // Merge reports what is wrong with it
		if includes := root.get("include"); includes != nil {
			added.includes = includes.items
		}
		added.settings.position = root.position
		added.settings.entries = slices.DeleteFunc(slices.Clone(root.entries), func(e entry) bool {
			return g.keys != nil && !slices.Contains(g.keys, e.key)
		})
	}
	if doc.Unread || len(added.settings.entries) > 0 {
		g.known = nil
	}
	g.layers = slices.Insert(g.layers, at, added)
}

// decodeKnown returns the config so far, and a decoder for values that refer to it.
func (g *gatherer) decodeKnown() (*Config, *decoder) {
	d := newDecoder(g.instance)
	d.scope.partial = slices.ContainsFunc(g.layers, func(l layer) bool { return l.doc.Unread })
	if g.known == nil {
		for _, layer := range g.layers {
			d.addLayer(layer.settings)
		}
		g.known = d.decodeMerged()
		d.found = nil
		d.unknown = map[*node]bool{}
	}
	d.scope.root = g.known.tree
	known := *g.known // fetch may change its copy
	return &known, d
}

// include inserts the includes of the layer at an index before it, and returns its new index.
func (g *gatherer) include(ctx context.Context, at int, parents []Text) int {
	branch := g.layers[at].doc.Branch
	for _, item := range g.layers[at].includes {
		known, d := g.decodeKnown()
		if g.hasReadEnough(ctx, known) {
			break
		}
		item = d.scope.withVerdict(item)
		if item.verdict == mismatch {
			continue
		}
		source, err := g.sourceOf(d, item, parents)
		var children []Document
		if err == nil {
			children, err = g.read(ctx, known, source, item, d)
		}
		setBranch(children, branch, item)
		if g.err == nil {
			g.err = err
		}
		for _, child := range children {
			g.insert(at, child)
			at = g.include(ctx, at, append(parents, source.Source)) + 1
		}
	}
	return at
}

// hasReadEnough reports whether an error has come, and the search for a reporter to tell of it is over.
// All reporters are to hear of a document that is not trusted.
func (g *gatherer) hasReadEnough(ctx context.Context, known *Config) bool {
	if g.err == nil {
		return false
	}
	hasReporter := len(known.Report) > 0 && !bootstrap.HasReason(g.err, bootstrap.Untrusted)
	return hasReporter || g.fetched > maxIncludes || ctx.Err() != nil
}

// setBranch gives the documents of an include the branch of their parent, or a new one if its condition is undecided.
func setBranch(docs []Document, parent string, include *node) {
	branch := parent
	if include.verdict == undecided {
		branch += fmt.Sprintf("%s:%d:%d;", include.doc.Name, include.line, include.column)
	}
	for i := range docs {
		docs[i].Branch = branch
	}
}

// sourceOf decodes one entry of include, and holds it to the limits.
func (g *gatherer) sourceOf(d *decoder, item *node, parents []Text) (source Include, err error) {
	g.fetched++
	d.sources = nil
	d.decode(item, reflect.ValueOf(&source).Elem(), field{key: "include"})
	switch {
	case d.scope.outage != nil:
		err = d.scope.outage
	case len(d.found) > 0:
		err = d.found
	case slices.Contains(parents, source.Source):
		err = Findings{item.finding("include: %s includes itself", redact.URL(source.Source.String()))}
	case len(parents) > maxIncludeDepth:
		err = Findings{item.finding("include: nested deeper than the limit of %d", maxIncludeDepth)}
	case g.fetched > maxIncludes:
		err = Findings{item.finding("include: more than the limit of %d includes", maxIncludes)}
	}
	return source, err
}

// read takes the decoder that has just decoded the source.
func (g *gatherer) read(
	ctx context.Context, known *Config, source Include, item *node, d *decoder,
) ([]Document, error) {
	name := redact.URL(source.Source.String())
	unread := []Document{{Name: name, Unread: true}}
	if needsInstance := len(d.unknown) > 0; needsInstance {
		return unread, nil
	}
	isPinned := slices.ContainsFunc(d.sources, NamedSource.IsPinned)
	content, err := g.fetch(ctx, known, Source{source.Source, source.SHA256, source.Headers}, isPinned)
	if source.Optional && errors.Is(err, ErrNotFound) {
		return nil, nil
	}
	if errors.Is(err, ErrSkip) {
		return unread, nil
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", item.finding("include"), err)
	}
	docs, others, err := content.Documents, content.Others, content.Invalid
	lacksVersion := func(other string) bool { return strings.Contains(other, withoutVersion) }
	if err == nil && len(docs) > 0 && slices.ContainsFunc(others, lacksVersion) {
		err = Findings{item.finding("include: %s also holds a document %s", name, withoutVersion)}
	}
	if err == nil && len(docs) == 0 {
		holds := cmp.Or(strings.Join(others, " and "), "nothing")
		err = Findings{item.finding("include: %s holds no document for nodeboot, but %s", name, holds)}
	}
	return docs, err
}
