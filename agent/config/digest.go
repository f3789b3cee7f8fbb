package config

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"slices"
	"strings"
)

// digest hashes what a node says, and not how it is laid out.
func (n *node) digest() string { return n.hash(false) }

// incidentalKeys may change while a step stays the same one.
var incidentalKeys = []string{"timeout", "retries", "retryDelay", "when", "after", "before", "onFailure", "headers"}

// definition is digest without the incidental keys and the queries of URLs.
func (n *node) definition() string {
	trimmed := *n
	trimmed.entries = slices.DeleteFunc(slices.Clone(n.entries), func(e entry) bool {
		return slices.Contains(incidentalKeys, e.key)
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
	isInclude := func(e entry) bool { return e.key == "include" && e.value.kind == list }
	entries := slices.DeleteFunc(slices.Clone(n.entries), isInclude)
	slices.SortFunc(entries, func(a, b entry) int { return strings.Compare(a.key, b.key) })
	fmt.Fprintf(w, "%d %d %d:%s", n.kind, len(entries)+len(n.items), len(text), text)
	for _, e := range entries {
		fmt.Fprintf(w, "%d:%s", len(e.key), e.key)
		e.value.writeCanonical(w, dropQueries)
		// The same relative source in another place is another source.
		if resolved, ok := e.resolvedSource(); ok {
			fmt.Fprintf(w, "@%d:%s", len(resolved), resolved)
		}
	}
	for _, item := range n.items {
		item.writeCanonical(w, dropQueries)
	}
}

// resolvedSource returns what a relative script or source resolves to, without its query.
// ok is false for every other entry.
func (e entry) resolvedSource() (resolved string, ok bool) {
	hasSource := e.key == "script" || e.key == "source"
	if !hasSource || e.value.doc == nil {
		return "", false
	}
	resolved, err := resolve(e.value.text, e.value.doc.Location)
	if err != nil || resolved == e.value.text {
		return "", false
	}
	resolved, _, _ = strings.Cut(resolved, "?")
	return resolved, true
}

var wholeURL = lazyRegexp(`^(?i:https?)://\S*$`)
