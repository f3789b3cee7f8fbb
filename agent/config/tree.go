package config

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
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

// merge lays over on top of under. path is where both stand, as in ".actions.preinstall".
func merge(under, over *node, path string) *node {
	switch {
	case under == nil:
		return over
	case over.null && over.text == "" && under.kind != scalar:
		return under // a key whose entries were all commented out
	case under.kind != over.kind, over.kind == scalar, strings.HasSuffix(path, ".command"):
		return over
	case over.kind == list:
		return mergeLists(under, over, strings.HasPrefix(path, ".actions.") || path == ".ready.checks")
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

// mergeLists appends, except that a step takes the place of an earlier one of the same name.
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

// digest hashes what a node says, and not how it is laid out.
func (n *node) digest() string { return n.hash(false) }

// definition is digest without what may change while a step stays the same
// one: its timeout, its retries and the queries of its URLs.
func (n *node) definition() string {
	trimmed := *n
	trimmed.entries = slices.DeleteFunc(slices.Clone(n.entries), func(e entry) bool {
		return e.key == "timeout" || e.key == "retries"
	})
	return trimmed.hash(true)
}

func (n *node) hash(dropQueries bool) string {
	sum := sha256.New()
	if n != nil {
		n.writeCanonical(sum, dropQueries)
	}
	return hex.EncodeToString(sum.Sum(nil))
}

// writeCanonical is part of the format of the state: were it to change, finished steps would run again.
func (n *node) writeCanonical(w io.Writer, dropQueries bool) {
	text := n.text
	if dropQueries && wholeURL().MatchString(text) {
		text, _, _ = strings.Cut(text, "?")
	}
	entries := slices.DeleteFunc(slices.Clone(n.entries), func(e entry) bool { return e.key == "include" && e.value.kind == list })
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.key, b.key) })
	fmt.Fprintf(w, "%d %d %d:%s", n.kind, len(entries)+len(n.items), len(text), text)
	for _, e := range entries {
		fmt.Fprintf(w, "%d:%s", len(e.key), e.key)
		e.value.writeCanonical(w, dropQueries)
		if (e.key == "script" || e.key == "source") && e.value.doc != nil {
			// The same relative source in another place is another source.
			if resolved, err := resolve(e.value.text, e.value.doc.Location); err == nil && resolved != e.value.text {
				place, _, _ := strings.Cut(resolved, "?")
				fmt.Fprintf(w, "@%d:%s", len(place), place)
			}
		}
	}
	for _, item := range n.items {
		item.writeCanonical(w, dropQueries)
	}
}

var wholeURL = lazyRegexp(`^(?i:https?)://\S*$`)
