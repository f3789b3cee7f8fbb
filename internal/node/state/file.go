package state

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
)

// File is a JSON file of the state that is replaced as a whole.
type File[T any] struct{ Path, Instance string }

type envelope[T any] struct {
	Header
	Data T `json:"data"`
}

// Load returns the content, which is empty where the file is missing or another instance's.
func (f File[T]) Load() (T, error) {
	var (
		header Header
		stored envelope[T]
		empty  T
	)
	text, err := os.ReadFile(f.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return empty, nil
	} else if err != nil {
		return empty, err
	}
	_ = json.Unmarshal(text, &header) // Check knows an empty header
	if err := header.Check(f.Path, f.Instance); errors.Is(err, ErrOtherInstance) {
		return empty, nil
	} else if err != nil {
		return empty, err
	}
	if err := json.Unmarshal(text, &stored); err != nil {
		return empty, bootstrap.Failf(bootstrap.StateUnusable, "%s is damaged: %w", f.Path, err)
	}
	return stored.Data, nil
}

// Save replaces the content, durably. A File without a path keeps nothing.
func (f File[T]) Save(data T) error {
	text, err := json.Marshal(envelope[T]{Header{Format, f.Instance}, data})
	if err != nil || f.Path == "" {
		return err
	}
	return atomicfile.Write(f.Path, append(text, '\n'), 0o600)
}
