package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Effect says how a difference gets onto a node that is running.
type Effect string

// The effects.
const (
	ByUpdate Effect = "an update takes it"
	// AtNextBoot is for a mount or a module, which may be in use.
	AtNextBoot Effect = "an update takes it, with effect from the next boot"
	FileStays  Effect = "an update takes it, and the file stays"
	// FilePruned takes the place of FileStays where the new config has update.prune.
	FilePruned Effect = "an update takes it, and prunes the file"
	ByNewNode  Effect = "it needs a new node"
	// ByRetry is for what only a bootstrap applies.
	ByRetry Effect = "it needs a new node, or nodeboot run --retry"
)

// Difference is one thing in which two configs differ.
type Difference struct {
	// Key is where, such as host.files[/etc/motd].mode.
	Key string
	// Old and New are the values: text as it is, and a list or a mapping as JSON. Each is nil where there is none.
	Old, New *string
	Effect   Effect
}

// Diff returns the differences between two configs, as one node gets them.
func Diff(before, after Rendering) []Difference {
	found := diffValues(diffPlace{}, before.tree, after.tree)
	prunes := isTrue(after.tree.get("update", "prune"))
	for i := range found {
		if prunes && found[i].Effect == FileStays {
			found[i].Effect = FilePruned
		}
	}
	return found
}

// diffPlace is a key, with and without the names of the list items on the way.
type diffPlace struct{ key, path string }

func (p diffPlace) within(key string) diffPlace {
	return diffPlace{strings.TrimPrefix(p.key+"."+key, "."), p.path + "." + key}
}

// diffValues takes nil for a value that one side lacks.
func diffValues(at diffPlace, a, b *node) []Difference {
	either := cmp.Or(a, b)
	switch {
	case a != nil && b != nil && a.digest() == b.digest():
		return nil
	case differsWhole(at, a, b):
		return []Difference{difference(at, a, b)}
	case at.path == ".host.files" && isDirectory(a) != isDirectory(b):
		changed := difference(at, a, b)
		changed.Effect = ByNewNode // nodeboot deletes nothing to make room
		return []Difference{changed}
	case either.kind == list:
		return diffLists(at, a, b)
	}
	var found []Difference
	for _, key := range union(a.keys(), b.keys()) {
		found = append(found, diffValues(at.within(key), a.valueOf(key), b.valueOf(key))...)
	}
	return found
}

// differsWhole reports whether two values are shown as they are, and not member by member.
func differsWhole(at diffPlace, a, b *node) bool {
	either := cmp.Or(a, b)
	sameKind := a == nil || b == nil || a.kind == b.kind
	isWholeItem := strings.HasSuffix(at.key, "]") && (a == nil || b == nil)
	isArgv := strings.HasSuffix(at.path, ".args") || strings.HasSuffix(at.path, ".command")
	hasMembers := len(either.entries)+len(either.items) > 0
	return !sameKind || isWholeItem || isArgv || !hasMembers
}

func isDirectory(file *node) bool {
	return isTrue(file.get("directory")) || isTrue(file.get("unpack"))
}

func isTrue(value *node) bool {
	return value != nil && value.text == "true"
}

// valueOf is get for one key, whose value may be null.
func (n *node) valueOf(key string) *node {
	if i := slices.Index(n.keys(), key); i >= 0 {
		return n.entries[i].value
	}
	return nil
}

func union(a, b []string) []string {
	return append(slices.Clone(a), without(b, a)...)
}

func without(names, others []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(others, name) })
}

func diffLists(at diffPlace, a, b *node) []Difference {
	namesA, itemsA := nameItems(a, at.path)
	namesB, itemsB := nameItems(b, at.path)
	var found []Difference
	for _, name := range union(namesA, namesB) {
		found = append(found, diffValues(diffPlace{at.key + "[" + name + "]", at.path}, itemsA[name], itemsB[name])...)
	}
	orderA := without(namesA, without(namesA, namesB))
	orderB := without(namesB, without(namesB, namesA))
	if !slices.Equal(orderA, orderB) {
		found = append(found, Difference{
			Key:    "the order of " + at.key,
			Old:    new(strings.Join(orderA, ", ")),
			New:    new(strings.Join(orderB, ", ")),
			Effect: effectOf(at.path, true, true),
		})
	}
	return found
}

// nameItems names each item of a list by what people know it by, or else by its number among those without.
func nameItems(items *node, path string) ([]string, map[string]*node) {
	var names []string
	byName := map[string]*node{}
	counts := map[string]int{}
	for _, item := range cmp.Or(items, new(node)).items {
		name := visible(item, path)
		for _, key := range []string{"name", "path", "mount", "host", "image", "ip", "script", "source"} {
			if value := item.get(key); name == "" && value != nil {
				name, _, _ = strings.Cut(visible(value, path+"."+key), "?")
			}
		}
		if name == "" && len(item.entries) == 1 {
			name = item.entries[0].key
		}
		counts[name]++
		if name == "" || counts[name] > 1 {
			name = strings.TrimSpace(fmt.Sprint(name, " #", counts[name]))
		}
		names = append(names, name)
		byName[name] = item
	}
	return names, byName
}

func difference(at diffPlace, a, b *node) Difference {
	show := func(n *node) *string {
		switch {
		case n == nil:
			return nil
		case n.kind == scalar:
			return new(visible(n, at.path))
		}
		return new(string(renderJSON(n, at.path)))
	}
	// An item of a list within an entry, such as a unit in restart, comes and goes while the entry stays.
	isEntry := slices.Contains([]string{".host.files", ".host.mounts", ".host.modules"}, at.path)
	effect := effectOf(at.path, a != nil || !isEntry, b != nil || !isEntry)
	return Difference{Key: at.key, Old: show(a), New: show(b), Effect: effect}
}

var retriedKeys = []string{"actions.preinstall", "actions.postinstall", "network", "services", "ready"}

// effectOf is told whether the entry of a list, if the path is in one, is there before and after.
func effectOf(path string, before, after bool) Effect {
	isUnder := func(key string) bool { return strings.HasPrefix(path+".", "."+key+".") }
	switch {
	case slices.ContainsFunc(retriedKeys, isUnder):
		return ByRetry
	case !slices.ContainsFunc(UpdatableKeys(), isUnder):
		return ByNewNode
	case isUnder("host.mounts") && before, isUnder("host.modules") && !after:
		return AtNextBoot
	case isUnder("host.files") && !after:
		return FileStays
	}
	return ByUpdate
}
