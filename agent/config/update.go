package config

import (
	"maps"
	"slices"
	"time"
)

// Update says how a ready node takes a changed config.
type Update struct {
	Enabled *bool         `key:"enabled" doc:"Whether the timer applies changes. Default: true."`
	Spread  time.Duration `key:"spread" doc:"Each instance waits its own fixed share of this before it applies a change. Default: 0."`
}

// On reports whether updates are enabled.
func (u Update) On() bool { return u.Enabled == nil || *u.Enabled }

// updatable lists the keys that UpdatedBy takes, and those that belong to no merged config.
var updatable = []string{
	"apiVersion", "include", "timeout", "update", "env", "secrets", "report", "actions.postupdate", "host.files",
	"kubernetes.manifests", "kubernetes.timeout",
}

// UpdatedBy returns c with those keys of next that a running node can take. Its Digest stays that of c.
func (c *Config) UpdatedBy(next *Config) *Config {
	updated := *c
	updated.Timeout, updated.Update, updated.Env, updated.Report = next.Timeout, next.Update, next.Env, next.Report
	updated.Actions.Postupdate, updated.Host.Files = next.Actions.Postupdate, next.Host.Files
	updated.Kubernetes.Manifests, updated.Kubernetes.Timeout, updated.scope = next.Kubernetes.Manifests, next.Kubernetes.Timeout, next.scope
	// Keys that stay as they were may still refer to a secret that next has dropped.
	updated.Secrets = map[string]Secret{}
	maps.Copy(updated.Secrets, c.Secrets)
	maps.Copy(updated.Secrets, next.Secrets)
	return &updated
}

// NotUpdatable names the keys in which next differs, and which UpdatedBy does not take.
func (c *Config) NotUpdatable(next *Config) []string {
	var keys []string
	var compare func(a, b *node, prefix string)
	compare = func(a, b *node, prefix string) {
		for _, key := range slices.Compact(slices.Sorted(slices.Values(append(a.keys(), b.keys()...)))) {
			switch x, y := a.get(key), b.get(key); {
			case slices.Contains(updatable, prefix+key) || x.digest() == y.digest():
			case prefix == "" && len(x.keys())+len(y.keys()) > 0:
				compare(x, y, key+".")
			default:
				keys = append(keys, prefix+key)
			}
		}
	}
	compare(c.tree, next.tree, "")
	return keys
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
