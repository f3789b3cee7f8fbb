package loader

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/internal/shared/blocking"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

// TakeSources makes the sources of a command line independent of this process, so that they can be remembered.
func TakeSources(ctx context.Context, names []string) (state.Sources, error) {
	var sources state.Sources
	for _, name := range names {
		source, err := blocking.Call(ctx, blocking.Moment, func() (state.Source, error) { return takeSource(name) })
		if err != nil {
			return nil, fmt.Errorf("--config %s: %w", redact.URL(name), err)
		}
		sources = append(sources, source)
	}
	return sources, nil
}

func takeSource(name string) (state.Source, error) {
	switch {
	case name == "":
		return state.Source{}, errors.New("the source is empty")
	case !config.Text(name).IsLocal():
		return state.Source{Location: name}, nil
	case name == "-" || name == "/dev/stdin":
		return takePipe(os.Stdin)
	}
	info, err := os.Stat(name)
	if err != nil || info.Mode()&fs.ModeNamedPipe == 0 {
		path, err := filepath.Abs(name) // one that is missing fails when it is loaded
		return state.Source{Location: path}, err
	}
	pipe, err := os.Open(name)
	if err != nil {
		return state.Source{}, err
	}
	defer pipe.Close()
	return takePipe(pipe)
}

// takePipe reads what can be read only once. Its relative sources resolve against the working directory.
func takePipe(pipe io.Reader) (state.Source, error) {
	location, err := filepath.Abs("stdin")
	if err != nil {
		return state.Source{}, err
	}
	data, err := io.ReadAll(io.LimitReader(pipe, config.MaxUserData+1))
	return state.Source{Location: location, Piped: true, Data: data}, err
}

func isLocal(source state.Source) bool { return config.Text(source.Location).IsLocal() }
