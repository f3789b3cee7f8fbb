package config

import "slices"

// This file applies the conditions of entries. The merged tree keeps all of them, so that it is the same on every node.

// selectEntries returns the merged tree as this node has it. Each entry with a condition has its verdict,
// and those that match have taken the places of the entries that they replace.
func (x *expander) selectEntries(merged *node) *node {
	return merged.mapValues(func(section string, value *node) *node {
		if section == "include" && value.kind == list {
			return x.selectItems(value, false)
		}
		if !slices.Contains([]string{"actions", "ready", "host", "services"}, section) {
			return value
		}
		return value.mapValues(func(key string, entries *node) *node {
			path := "." + section + "." + key
			switch {
			case path == swapPath:
				return x.selectAlternative(entries)
			case entries.kind == list:
				return x.selectItems(entries, holdsSteps(path))
			}
			return entries
		})
	})
}

func (x *expander) withVerdict(entry *node) *node {
	judged := *entry
	judged.verdict = x.evaluate(entry)
	return &judged
}

// selectItems keeps a step that may not apply beside the one of the same name, which it would have replaced.
func (x *expander) selectItems(items *node, steps bool) *node {
	selected := *items
	selected.items = nil
	for _, item := range items.items {
		if item.get("when") == nil {
			selected.items = append(selected.items, item)
			continue
		}
		item = x.withVerdict(item)
		first := -1
		if steps {
			first = slices.IndexFunc(selected.items, item.hasNameOf)
		}
		if first < 0 {
			selected.items = append(selected.items, item)
			continue
		}
		item.replaces = true
		end := first + 1
		for end < len(selected.items) && item.hasNameOf(selected.items[end]) {
			end++
		}
		twins := slices.Clone(selected.items[first:end])
		if item.verdict == match {
			twins = slices.DeleteFunc(twins, func(twin *node) bool { return twin.verdict != mismatch })
		}
		selected.items = slices.Replace(selected.items, first, end, append(twins, item)...)
	}
	return &selected
}

// selectAlternative returns host.swap. A layer with a condition replaces those before it whole, if it matches.
func (x *expander) selectAlternative(value *node) *node {
	if !value.alternatives {
		return x.withVerdict(value)
	}
	var chosen *node
	for _, layer := range value.items {
		layer = x.withVerdict(layer)
		switch {
		case chosen == nil || chosen.verdict == mismatch:
			chosen = layer
		case layer.get("when") == nil:
			chosen = merge(chosen, layer, "")
		case layer.verdict != mismatch:
			chosen = layer
		}
	}
	return chosen
}

// applying returns a selected tree without the entries that do not apply, and without the conditions that are met.
func (n *node) applying() *node {
	if n.kind == scalar {
		return n
	}
	kept := *n
	kept.entries = nil
	kept.items = nil
	for _, e := range n.entries {
		isMet := e.key == "when" && e.value.kind == mapping && n.verdict == match
		value := e.value.applying()
		if !isMet && value.verdict != mismatch {
			kept.entries = append(kept.entries, entry{position: e.position, key: e.key, value: value})
		}
	}
	for _, item := range n.items {
		if item.verdict != mismatch {
			kept.items = append(kept.items, item.applying())
		}
	}
	if len(n.entries)+len(n.items) > 0 && len(kept.entries)+len(kept.items) == 0 {
		kept.verdict = mismatch // nothing is left of it
	}
	return &kept
}
