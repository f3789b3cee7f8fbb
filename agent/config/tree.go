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
	quoted  bool
	entries []entry
	items   []*node

	// onlyAnchor is set for "&name" with nothing after it.
	onlyAnchor bool
	// lostBang is set for a value that was written after "! ", which YAML takes for an empty tag.
	lostBang bool
	// verdict is that of the node's own condition, once entries have been selected.
	verdict verdict
	// replaces is set on a step whose name an earlier one has had.
	replaces bool
	// alternatives marks a list of the layers of a mapping, which cannot be merged before their conditions are known.
	alternatives bool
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

// asList returns the items of a list, or any other value as the only item.
func (n *node) asList() []*node {
	if n.kind == list {
		return n.items
	}
	return []*node{n}
}

// mapValues returns a copy of a mapping with each value replaced.
func (n *node) mapValues(replace func(key string, value *node) *node) *node {
	mapped := *n
	mapped.entries = slices.Clone(n.entries)
	for i, e := range n.entries {
		mapped.entries[i].value = replace(e.key, e.value)
	}
	return &mapped
}

func (n *node) hasNameOf(other *node) bool {
	name, otherName := n.get("name"), other.get("name")
	return name != nil && otherName != nil && name.text == otherName.text
}

// swapPath is the one mapping outside a list that may have a condition.
const swapPath = ".host.swap"

func hasAlternatives(under, over *node) bool {
	hasCondition := under.get("when") != nil || over.get("when") != nil
	return under.alternatives || under.kind == mapping && hasCondition
}

func holdsSteps(path string) bool {
	return strings.HasPrefix(path, ".actions.") || path == ".ready.checks"
}

// merge overrides under with over. path is the key of both, as in ".actions.preinstall".
func merge(under, over *node, path string) *node {
	switch {
	case under == nil:
		return over
	case over.null && over.text == "" && under.kind != scalar:
		return under // a key whose entries were all commented out
	case path == swapPath && over.kind == mapping && hasAlternatives(under, over):
		layers := slices.Concat(under.asList(), over.asList())
		return &node{position: over.position, kind: list, items: layers, alternatives: true}
	case under.kind != over.kind, over.kind == scalar, strings.HasSuffix(path, ".command"):
		return over
	case over.kind == list:
		return mergeLists(under, over, holdsSteps(path))
	}
	return mergeMappings(under, over, path)
}

func mergeMappings(under, over *node, path string) *node {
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

// mergeLists appends, except that a step replaces the earlier ones of the same name.
// One with a condition is appended too, and selectItems finds its place.
func mergeLists(under, over *node, steps bool) *node {
	merged := &node{position: over.position, kind: list, items: slices.Clone(under.items)}
	for _, item := range over.items {
		first := -1
		if steps && item.get("name") != nil && item.get("when") == nil {
			first = slices.IndexFunc(merged.items, item.hasNameOf)
		}
		if first < 0 {
			merged.items = append(merged.items, item)
			continue
		}
		replacement := *item
		replacement.replaces = true
		merged.items = slices.DeleteFunc(merged.items, item.hasNameOf)
		merged.items = slices.Insert(merged.items, first, &replacement)
	}
	return merged
}

// isUnset reports whether a value is null or ~. A key with nothing after it is empty instead.
func (n *node) isUnset() bool { return n.null && n.text != "" }
