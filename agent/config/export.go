package config

import (
	"encoding/json"
	"strings"
)

// reportingKeys are all that a node needs in order to report a failure.
var reportingKeys = []string{"cluster", "node", "secrets", "network", "report"}

// Stub returns a small document that includes the whole config from elsewhere.
// It repeats the keys by which a node reports, so that one that cannot fetch the rest still does.
func (c *Config) Stub(include Source) []byte {
	stub := map[string]json.RawMessage{"apiVersion": marshal(APIVersion)}
	stub["include"] = marshal([]map[string]string{{"source": string(include.Source), "sha256": include.SHA256}})
	for _, key := range reportingKeys {
		if n := c.tree.get(key); n != nil {
			stub[key] = n.json()
		}
	}
	return append(marshal(stub), '\n')
}

func marshal[T any](value T) json.RawMessage {
	text, _ := json.Marshal(value) // strings always encode
	return text
}

func (n *node) json() json.RawMessage {
	items, entries := []json.RawMessage{}, map[string]json.RawMessage{}
	for _, item := range n.items {
		items = append(items, item.json())
	}
	for _, e := range n.entries {
		if !e.value.null {
			entries[e.key] = e.value.json()
		}
	}
	return map[kind]json.RawMessage{scalar: marshal(n.text), list: marshal(items), mapping: marshal(entries)}[n.kind]
}

var credentialName = lazyRegexp(`(?i)(secret|token|password|passwd|api_?key)$`)

// Exposed finds the credentials that are written in the config itself, where whoever may read the user data can see them.
func (c *Config) Exposed() Findings {
	var found Findings
	c.tree.walk("", func(path string, n *node) {
		authority, _, _ := strings.Cut(strings.TrimPrefix(n.text, scheme(n.text)+"://"), "/")
		inURL := scheme(n.text) != "" && strings.Contains(authority, "@") && strings.Contains(authority, ":")
		if (inURL || credentialName().MatchString(path) && !strings.HasPrefix(path, ".secrets.")) && n.text != "" && !strings.Contains(n.text, "$(") {
			found.add(n.finding("%s is a literal secret: declare it under secrets, and write $(secret.NAME)", path[1:]))
		}
	})
	return found
}

// StatusPrefix returns the URL of the first s3 reporter that is the same for every instance, or "".
func (c *Config) StatusPrefix() string {
	var prefix string
	c.tree.walk("", func(path string, n *node) {
		if strings.HasPrefix(path, ".report.s3") && prefix == "" {
			x := c.scope
			if value, known, err := x.expandField(n, field{}, false); known && err == nil {
				prefix = value
			}
		}
	})
	return prefix
}
