package config

import (
	"slices"
	"strings"
)

type kind int

const (
	scalar kind = iota
	mapping
	list
)

// node is a value as it was written, with aliases resolved. Layers are merged
// as nodes, so that every value of the result still knows where it came from.
// A node is never changed once it is built.
type node struct {
	position
	kind kind
	// text is a scalar as it was typed. null is set for "null", "~" and nothing at all.
	text    string
	null    bool
	entries []entry
	items   []*node
}

type entry struct {
	position
	key   string
	value *node
}

// get follows keys down from n. It returns nil where one is missing or null.
func (n *node) get(keys ...string) *node {
	for _, key := range keys {
		if n == nil {
			return nil
		}
		i := slices.IndexFunc(n.entries, func(e entry) bool { return e.key == key })
		if i < 0 || n.entries[i].value.null {
			return nil
		}
		n = n.entries[i].value
	}
	return n
}

// walk visits every scalar, with the keys that lead to it, as in ".report.webhook.url".
func (n *node) walk(path string, visit func(path string, n *node)) {
	if n.kind == scalar {
		visit(path, n)
	}
	for _, e := range n.entries {
		e.value.walk(path+"."+e.key, visit)
	}
	for _, item := range n.items {
		item.walk(path, visit)
	}
}

// merge overrides under with over. path is the key of both, as in ".actions.preinstall".
func merge(under, over *node, path string) *node {
	switch {
	case under == nil:
		return over
	case over.null && over.text == "" && under.kind != scalar:
		return under // a key whose entries were all commented out
	case under.kind != over.kind, over.kind == scalar, strings.HasSuffix(path, ".command"):
		return over
	case over.kind == list:
		holdsSteps := strings.HasPrefix(path, ".actions.") || path == ".ready.checks"
		return mergeLists(under, over, holdsSteps)
	}
	merged := &node{position: over.position, kind: mapping, entries: slices.Clone(under.entries)}
	index := make(map[string]int, len(under.entries))
	for i, e := range under.entries {
		index[e.key] = i
	}
	for _, e := range over.entries {
		if i, ok := index[e.key]; ok {
			merged.entries[i].value = merge(under.entries[i].value, e.value, path+"."+e.key)
		} else {
			merged.entries = append(merged.entries, e)
		}
	}
	return merged
}

// mergeLists appends, except that a step replaces an earlier one of the same name.
func mergeLists(under, over *node, steps bool) *node {
	merged := &node{position: over.position, kind: list, items: slices.Clone(under.items)}
	index := map[string]int{}
	for i, item := range under.items {
		if name := item.get("name"); steps && name != nil {
			index[name.text] = i
		}
	}
	for _, item := range over.items {
		if name := item.get("name"); name != nil {
			if i, ok := index[name.text]; ok {
				merged.items[i] = item
				continue
			}
		}
		merged.items = append(merged.items, item)
	}
	return merged
}
