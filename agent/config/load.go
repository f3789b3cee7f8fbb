package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

const (
	maxIncludeDepth = 8
	maxIncludes     = 64
)

// FetchFunc reads an include. known is the config as far as it has been read,
// which may be incomplete or invalid.
type FetchFunc func(ctx context.Context, known *Config, include Source) ([]byte, error)

// ErrSkip is what a FetchFunc returns for an include that it chooses not to read.
var ErrSkip = errors.New("the include was not read")

// Gather returns the documents with their includes beneath them, in the order
// for Merge. With an error, it returns those that could be read.
func Gather(ctx context.Context, docs []Document, instance *Instance, fetch FetchFunc) ([]Document, error) {
	g := gatherer{docs: slices.Clone(docs), instance: instance, fetch: fetch}
	for at := 0; at < len(g.docs); at++ {
		at = g.include(ctx, at, []Text{g.docs[at].Location})
	}
	return g.docs, g.err
}

type gatherer struct {
	docs     []Document
	instance *Instance
	fetch    FetchFunc
	fetched  int
	// err is the first fault. Further includes are then read only to find a reporter to tell of it.
	err error
}

// include inserts the includes of the document at an index before it, and returns its new index.
func (g *gatherer) include(ctx context.Context, at int, parents []Text) int {
	doc := g.docs[at]
	if !strings.Contains(doc.Text, "include") {
		return at
	}
	root, _ := doc.parse() // Merge reports what is wrong with it
	includes := root.get("include")
	if includes == nil {
		return at
	}
	for _, item := range includes.items {
		d, known := decodeAll(g.docs, g.instance)
		if g.err != nil && (len(known.Report) > 0 || g.fetched > maxIncludes || ctx.Err() != nil) {
			break
		}
		d.found, d.unknown = nil, map[*node]bool{}
		var source Source
		d.decode(item, reflect.ValueOf(&source).Elem(), field{key: "include"})
		var children []Document
		err := cmp.Or(d.outage, d.found.orNil(), g.withinLimits(item, source, parents))
		if err == nil {
			children, err = g.read(ctx, known, source, item, len(d.unknown) > 0)
		}
		g.err = cmp.Or(g.err, err)
		for _, child := range children {
			g.docs = slices.Insert(g.docs, at, child)
			at = g.include(ctx, at, append(parents, source.Source)) + 1
		}
	}
	return at
}

func (g *gatherer) withinLimits(item *node, source Source, parents []Text) error {
	switch g.fetched++; {
	case slices.Contains(parents, source.Source):
		return Findings{item.finding("include: %s includes itself", redact.URL(source.Source.String()))}
	case len(parents) > maxIncludeDepth:
		return Findings{item.finding("include: nested deeper than the limit of %d", maxIncludeDepth)}
	case g.fetched > maxIncludes:
		return Findings{item.finding("include: more than the limit of %d includes", maxIncludes)}
	}
	return nil
}

func (g *gatherer) read(ctx context.Context, known *Config, source Source, item *node, needsInstance bool) ([]Document, error) {
	name := redact.URL(source.Source.String())
	data, err := []byte(nil), ErrSkip
	if !needsInstance {
		data, err = g.fetch(ctx, known, source)
	}
	if errors.Is(err, ErrSkip) {
		return []Document{{Name: name, Unread: true}}, nil
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", item.finding("include"), err)
	}
	docs, others, err := Split(name, source.Source, data)
	if err == nil && len(docs) == 0 {
		err = Findings{item.finding("include: %s holds no document for nodeboot, but %s", name,
			cmp.Or(strings.Join(others, " and "), "nothing"))}
	}
	return docs, err
}

// Merge lays the documents over each other, expands $(...) and validates the
// result. Without an instance, values that depend on one are taken on trust.
//
// The Config is never nil. With an error, which is Findings unless a tag could
// not be read, it holds what could be decoded, and only reporters that can be used.
func Merge(docs []Document, instance *Instance) (*Config, error) {
	d, config := decodeAll(docs, instance)
	order := map[string]int{}
	for i, doc := range slices.Backward(docs) {
		order[doc.Name] = i
	}
	slices.SortStableFunc(d.found, func(a, b Finding) int {
		return cmp.Or(order[a.File]-order[b.File], a.Line-b.Line, a.Column-b.Column)
	})
	return config, cmp.Or(d.outage, d.found.orNil())
}

func decodeAll(docs []Document, instance *Instance) (*decoder, *Config) {
	d := &decoder{expander: expander{root: &node{kind: mapping}, instance: instance}, unknown: map[*node]bool{}}
	top := field{key: "the document"}
	d.shapeOnly = true
	for i := range docs {
		if d.partial = d.partial || docs[i].Unread; docs[i].Unread {
			continue
		}
		layer, found := docs[i].parse()
		d.found.add(found...)
		if version := layer.get("apiVersion"); version != nil && version.text != APIVersion {
			d.found.add(version.finding("this release reads %s, not %.40q", APIVersion, version.text))
		} else {
			d.decode(layer, reflect.ValueOf(new(document)).Elem(), top)
		}
		if layer.kind == mapping {
			d.root = merge(d.root, layer, "")
		}
	}
	d.shapeOnly, d.unknown = false, map[*node]bool{}
	var whole document
	d.decode(d.root, reflect.ValueOf(&whole).Elem(), top)
	whole.tree, whole.scope = d.root, expander{root: d.root, instance: instance}
	whole.complete(instance)
	return d, &whole.Config
}
