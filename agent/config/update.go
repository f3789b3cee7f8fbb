package config

import (
	"cmp"
	"maps"
	"reflect"
	"slices"
	"time"
)

// Update says how a ready node takes a changed config.
type Update struct {
	Enabled  *bool         `key:"enabled" doc:"Whether the timer applies changes. Default: true."`
	Spread   time.Duration `key:"spread" doc:"Each instance waits its own fixed share of this before it applies a change. Default: 0."`
	Verify   *bool         `key:"verify" doc:"Run the ready phase after an update, and fail the update if that fails. Default: true."`
	Rollback *bool         `key:"rollback" doc:"Undo an update that fails, and do not try its config again. Default: as in the config in force, else false."`
	Prune    bool          `key:"prune" doc:"Remove the files of entries that have left host.files, and of members that have left an archive. Default: false."`
}

// RollsBack reports whether the update from another config to this one is undone if it fails.
// A config that has lost the key may well be the bad one, so only false turns that off.
func (u Update) RollsBack(inForce Update) bool {
	rollback := cmp.Or(u.Rollback, inForce.Rollback)
	return rollback != nil && *rollback
}

// Verifies reports whether the ready phase follows an update.
func (u Update) Verifies() bool { return u.Verify == nil || *u.Verify }

// On reports whether updates are enabled.
func (u Update) On() bool { return u.Enabled == nil || *u.Enabled }

// updatableFields returns the fields of Config that are tagged updatable, each with its whole key and index.
func updatableFields() []field {
	var found []field
	var search func(t reflect.Type, parent field)
	search = func(t reflect.Type, parent field) {
		for _, f := range fieldsOf(t) {
			f.index = slices.Concat(parent.index, f.index)
			if parent.key != "" {
				f.key = parent.key + "." + f.key
			}
			if f.has(updatable) {
				found = append(found, f)
			} else if f.typ.Kind() == reflect.Struct {
				search(f.typ, f)
			}
		}
	}
	search(reflect.TypeFor[Config](), field{})
	return found
}

// UpdatableKeys lists the keys that an update takes, such as host.files.
func UpdatableKeys() []string {
	var keys []string
	for _, f := range updatableFields() {
		keys = append(keys, f.key)
	}
	return keys
}

// UpdatedBy returns c with those keys of next that a running node can take. Its Digest stays that of c.
func (c *Config) UpdatedBy(next *Config) *Config {
	updated := *c
	updated.scope = next.scope
	to := reflect.ValueOf(&updated).Elem()
	from := reflect.ValueOf(next).Elem()
	for _, f := range updatableFields() {
		to.FieldByIndex(f.index).Set(from.FieldByIndex(f.index))
	}
	updated.deferred = map[string]deferredEntry{}
	maps.Copy(updated.deferred, c.deferred)
	maps.Copy(updated.deferred, next.deferred)
	// Keys that stay as they were may still refer to a secret that next has dropped.
	updated.Secrets = map[string]Secret{}
	maps.Copy(updated.Secrets, c.Secrets)
	maps.Copy(updated.Secrets, next.Secrets)
	return &updated
}

// NotUpdatable names the keys in which next differs, and which UpdatedBy does not take.
func (c *Config) NotUpdatable(next *Config) []string {
	ignored := append(UpdatableKeys(), "apiVersion", "include")
	var keys []string
	for _, key := range changedKeys(c.applying, next.applying) {
		if slices.Contains(ignored, key) {
			continue
		}
		before, after := c.applying.get(key), next.applying.get(key)
		if len(before.keys())+len(after.keys()) == 0 {
			keys = append(keys, key)
		}
		for _, inner := range changedKeys(before, after) {
			if !slices.Contains(ignored, key+"."+inner) {
				keys = append(keys, key+"."+inner)
			}
		}
	}
	return keys
}

// changedKeys lists the keys whose values differ between two mappings, in order.
func changedKeys(a, b *node) []string {
	keys := append(a.keys(), b.keys()...)
	slices.Sort(keys)
	return slices.DeleteFunc(slices.Compact(keys), func(key string) bool {
		return a.get(key).digest() == b.get(key).digest()
	})
}

func (n *node) keys() []string {
	var keys []string
	if n != nil {
		for _, e := range n.entries {
			keys = append(keys, e.key)
		}
	}
	return keys
}
