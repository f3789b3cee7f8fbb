package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

// source is one --config.
type source struct {
	// Location is a URL or an absolute path.
	Location string `json:"location"`
	// Piped is set for what can be read only once, such as standard input. Data then holds it.
	Piped bool   `json:"piped,omitempty"`
	Data  []byte `json:"data,omitempty"`
}

func (s source) isLocal() bool { return config.Text(s.Location).IsLocal() }

// takeSources makes the sources of a command line independent of this process, so that they can be remembered.
func takeSources(names []string) ([]source, error) {
	sources := make([]source, len(names))
	for i, name := range names {
		var err error
		if sources[i], err = takeSource(name); err != nil {
			return nil, fmt.Errorf("--config %s: %w", redact.URL(name), err)
		}
	}
	return sources, nil
}

func takeSource(name string) (s source, err error) {
	if s.Location = name; name == "" {
		return s, errors.New("the source is empty")
	} else if !s.isLocal() {
		return s, nil
	}
	pipe := os.Stdin
	if name != "-" && name != "/dev/stdin" {
		if info, err := os.Stat(name); err != nil || info.Mode()&fs.ModeNamedPipe == 0 {
			s.Location, err = filepath.Abs(name) // one that is missing fails later, where that is reported
			return s, err
		}
		if pipe, err = os.Open(name); err != nil {
			return s, err
		}
		defer pipe.Close()
	}
	if s.Location, err = filepath.Abs("stdin"); err == nil {
		s.Piped = true
		s.Data, err = io.ReadAll(io.LimitReader(pipe, config.MaxUserData+1))
	}
	return s, err
}

func (n *node) hasOtherSources() bool {
	return len(n.given) > 0 && !slices.EqualFunc(n.given, n.saved.Sources, func(a, b source) bool {
		return a.Piped && b.Piped && bytes.Equal(a.Data, b.Data) || !a.Piped && !b.Piped && a.Location == b.Location
	})
}

// rememberSources puts the sources of the command line in place of those before, and reports whether they differ.
func (n *node) rememberSources() bool {
	other := n.hasOtherSources()
	if other {
		n.saved.Sources = n.given
	}
	return other
}

// layers collects the top-level documents, and goes on after an error so that any reporter is still found.
type layers struct {
	docs   []config.Document
	others []string
	errs   []error
}

func (l *layers) add(name string, location config.Text, data []byte, err error) {
	if err == nil {
		var (
			docs   []config.Document
			others []string
		)
		docs, others, err = config.Split(name, location, data)
		l.docs = append(l.docs, docs...)
		if len(others) > 0 {
			l.others = append(l.others, name+" holds "+strings.Join(others, ", "))
		} else if len(docs) == 0 && err == nil {
			l.others = append(l.others, name+" is empty")
		}
	}
	if err != nil {
		l.errs = append(l.errs, err)
	}
}

// readLayers reads config.d, and then the sources or else the user data.
func (n *node) readLayers(ctx context.Context) *layers {
	l := n.readConfigDir()
	for _, s := range n.saved.Sources {
		if !s.isLocal() {
			known, _ := config.Merge(l.docs, n.instance(ctx))
			n.adopt(known)
			_ = n.connect(ctx) // loadConfig tells of its fault
		}
		n.readSource(ctx, l, s)
	}
	if len(n.saved.Sources) == 0 {
		data, err := n.machine.UserData(ctx)
		l.add("user-data", "", data, err)
	}
	return l
}

// localDocuments returns the documents that can be had without the network and without the state.
func (n *node) localDocuments(ctx context.Context) []config.Document {
	l := n.readConfigDir()
	for _, s := range n.given {
		if s.isLocal() {
			n.readSource(ctx, l, s)
		}
	}
	return l.docs
}

func (n *node) readConfigDir() *layers {
	l, dir := new(layers), n.root.Path(layout.ConfigDir)
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		l.errs = append(l.errs, err)
	}
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if !slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(path)) || strings.HasPrefix(entry.Name(), ".") {
			l.others = append(l.others, path+" is not named *.yaml")
			continue
		}
		data, err := os.ReadFile(path)
		docs, others, _ := config.Split(path, "", data)
		if len(docs) == 0 && len(others) > 0 { // in this directory, it can only have been meant for us
			err = config.Findings{{File: path, Message: "it holds no document for nodeboot, but " + others[0]}}
		}
		l.add(path, config.Text(path), data, err)
	}
	return l
}

func (n *node) readSource(ctx context.Context, l *layers, s source) {
	if s.Piped {
		l.add("stdin", config.Text(s.Location), s.Data, nil)
		return
	}
	n.redactor.AddURL(s.Location)
	data, err := n.fetchDocument(ctx, fetch.Request{Source: s.Location})
	l.add(redact.URL(s.Location), config.Text(s.Location), data, err)
}
