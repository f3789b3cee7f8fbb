package state

import (
	"slices"

	"github.com/nodeboot/nodeboot/agent/config"
)

// maxRetired bounds each list's entries from earlier configs, since each costs a read on every boot.
const maxRetired = 64

// Secrets says what every later process must hide, because some config of this
// node handed it to a script or wrote it to a file. It holds no declared secret's value.
type Secrets struct {
	// Locations are where the secrets are kept.
	Locations []config.Secret `json:"locations,omitempty"`
	// Literals are credentials that stood in a config itself.
	Literals []string `json:"literals,omitempty"`
	// Files still hold the value that they were written with, even after the store has another.
	Files []SecretFile `json:"files,omitempty"`
}

// SecretFile is a file whose content refers to a secret.
type SecretFile struct {
	Path    config.Path `json:"path"`
	Content config.Text `json:"content"`
}

// With returns the secrets together with those of a config.
func (s Secrets) With(cfg *config.Config) Secrets {
	var locations []config.Secret
	for _, name := range cfg.HandedOut() {
		if location, declared := cfg.Secrets[name]; declared {
			locations = append(locations, location)
		}
	}
	var files []SecretFile
	for _, file := range config.Applying(cfg.Host.Files) {
		if file.Content.HasSecret() {
			files = append(files, SecretFile{file.Path, file.Content})
		}
	}
	return Secrets{
		Locations: withRecent(s.Locations, locations),
		Literals:  withRecent(s.Literals, cfg.Literals()),
		Files:     withRecent(s.Files, files),
	}
}

// Overwritten returns the secrets without the files that a config has given other content, once it is applied.
func (s Secrets) Overwritten(cfg *config.Config) Secrets {
	content := map[config.Path]config.Text{}
	for _, file := range config.Applying(cfg.Host.Files) {
		if !file.IsTree() && !file.Directory {
			content[file.Path] = file.Content
		}
	}
	s.Files = slices.DeleteFunc(slices.Clone(s.Files), func(file SecretFile) bool {
		now, managed := content[file.Path]
		return managed && now != file.Content
	})
	return s
}

// withRecent returns the newest of the other old entries, followed by all recent ones.
func withRecent[T comparable](old, recent []T) []T {
	entries := slices.DeleteFunc(slices.Clone(old), func(entry T) bool { return slices.Contains(recent, entry) })
	entries = entries[max(0, len(entries)-maxRetired):]
	for _, entry := range recent {
		if !slices.Contains(entries, entry) {
			entries = append(entries, entry)
		}
	}
	return entries
}
