package state

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/fetch"
)

// Configs is the content of config.json. The Record says which of its entries are in force.
type Configs struct {
	Saved   map[string]Config  `json:"saved,omitempty"`
	Sources map[string]Sources `json:"source-lists,omitempty"`
	// Remote holds the remote documents as they were last fetched, by a hash of their URL.
	Remote  map[string]fetch.Document `json:"remote,omitempty"`
	Secrets Secrets                   `json:"secrets,omitzero"`
}

// Config is a config as it was written: unexpanded, so without the value of any secret.
type Config struct {
	Documents []config.Document `json:"documents,omitempty"`
	// Inputs are the bytes that those from outside the image came in, by their SHA-256.
	// They are kept under a policy with signers, which verifies them again.
	Inputs map[string][]byte `json:"inputs,omitempty"`
	// Trust holds the CAs of network.trust by their identity, so that later boots need no server.
	Trust map[string][]string `json:"trust,omitempty"`
}

// Source is one --config.
type Source struct {
	// Location is a URL or an absolute path.
	Location string `json:"location"`
	// Piped is set for what can be read only once, such as standard input. Data then holds it.
	Piped bool   `json:"piped,omitempty"`
	Data  []byte `json:"data,omitempty"`
}

// Sources stand in place of the user data, unless there are none.
type Sources []Source

// Equal reports whether both lists would read the same.
func (s Sources) Equal(other Sources) bool {
	return slices.EqualFunc(s, other, func(a, b Source) bool {
		if a.Piped || b.Piped {
			return a.Piped == b.Piped && bytes.Equal(a.Data, b.Data)
		}
		return a.Location == b.Location
	})
}

// Find returns the config with an id, or nil.
func (c *Configs) Find(id string) *Config {
	if saved, found := c.Saved[id]; found {
		return &saved
	}
	return nil
}

// AddConfig adds a config and returns its id.
func (c *Configs) AddConfig(saved Config) string {
	id := idOf(saved)
	c.Saved[id] = saved
	return id
}

// AddSources adds a list of sources and returns its id, which is "" for the empty list.
func (c *Configs) AddSources(sources Sources) string {
	if len(sources) == 0 {
		return ""
	}
	id := idOf(sources)
	c.Sources[id] = sources
	return id
}

func idOf[T Config | Sources](value T) string {
	text, _ := json.Marshal(value) // strings and numbers always encode
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:8])
}

// clone returns a copy to which entries can be added.
func (c *Configs) clone() Configs {
	clone := Configs{Saved: map[string]Config{}, Sources: map[string]Sources{}, Remote: c.Remote, Secrets: c.Secrets}
	maps.Copy(clone.Saved, c.Saved)
	maps.Copy(clone.Sources, c.Sources)
	return clone
}

// keep returns a copy with only the entries that the records name.
func (c *Configs) keep(records ...Record) Configs {
	var ids []string
	for _, record := range records {
		ids = append(ids, record.Sources, record.Config, record.Applied, record.LastValid)
		if record.Format1 != nil {
			ids = append(ids, record.Format1.Updated)
		}
	}
	kept := c.clone()
	maps.DeleteFunc(kept.Saved, func(id string, _ Config) bool { return !slices.Contains(ids, id) })
	maps.DeleteFunc(kept.Sources, func(id string, _ Sources) bool { return !slices.Contains(ids, id) })
	return kept
}
