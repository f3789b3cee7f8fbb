package config

import (
	"slices"
	"strings"
)

// place is the mapping that a struct was decoded from. Checks use it to put a finding on the right line.
type place struct {
	decoder *decoder
	node    *node
	name    string
	// meant holds the keys that are there but misspelt, and so already have a finding.
	meant []string
}

// fail reports a mistake in the value at a path of keys, or in the mapping where that value is missing.
func (p place) fail(path, format string, args ...any) {
	n := p.node.get(strings.Split(path, ".")...)
	if n == nil {
		n = p.node
	}
	p.decoder.fail(n, "%s: "+format, append([]any{path}, args...)...)
}

// failItem reports a mistake in one item of a list.
func (p place) failItem(key string, i int, format string, args ...any) {
	n := p.node.get(key)
	if i < len(n.items) {
		n = n.items[i]
	}
	p.decoder.fail(n, "%s: "+format, append([]any{key}, args...)...)
}

// failEntry reports a mistake in one entry of a map.
func (p place) failEntry(key, name, format string, args ...any) {
	for _, e := range p.node.get(key).entries {
		if e.key == name && !p.decoder.unknown[e.value] {
			p.decoder.fail(&node{position: e.position}, "%s: "+format, append([]any{key}, args...)...)
		}
	}
}

func (p place) has(key string) bool {
	return p.node.get(key) != nil || slices.Contains(p.meant, key)
}

// missing reports that none of the keys is there, unless an include that was not read could supply one.
func (p place) missing(keys ...string) {
	if p.decoder.isFinal() || p.decoder.inList > 0 {
		p.decoder.fail(p.node, "%s: needs %s", p.name, strings.Join(keys, " or "))
	}
}

func (p place) require(key string) {
	if !p.has(key) {
		p.missing(key)
		return
	}
	n := p.node.get(key)
	if n != nil && n.kind != mapping && n.text == "" && len(n.items) == 0 {
		p.fail(key, "is empty")
	}
}

// atMostOne reports keys that exclude each other, and returns those that are there.
func (p place) atMostOne(keys ...string) []string {
	present := slices.DeleteFunc(slices.Clone(keys), func(key string) bool { return !p.has(key) })
	if len(present) > 1 {
		p.fail(present[1], "cannot be combined with %s", present[0])
	}
	return present
}

func (p place) exactlyOne(keys ...string) {
	present := p.atMostOne(keys...)
	if len(present) == 0 {
		p.missing(keys...)
	} else {
		p.require(present[0])
	}
}

// only reports keys that would do nothing without another.
func (p place) only(with string, keys ...string) {
	for _, key := range keys {
		if p.node.get(key) != nil && !p.has(with) {
			p.fail(key, "applies only together with %s", with)
		}
	}
}
