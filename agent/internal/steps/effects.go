package steps

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/node/host"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// Effects is what scripts and files do to the machine. The model test has a simulated one.
type Effects interface {
	// MakeWorkDir makes the private directory that scripts run from.
	MakeWorkDir() (string, error)
	// InstallScript and InstallScriptFile make a script ready to run at a path.
	InstallScript(text, path string) error
	InstallScriptFile(source, path string) error
	Run(ctx context.Context, command actions.Command) error
	WriteFile(ctx context.Context, file config.File, content string) error
	// InstallFile puts a download in place, or unpacks it.
	InstallFile(ctx context.Context, file config.File, download string) error
}

// Machine is the Effects on this machine.
type Machine struct {
	Root layout.Root
	Log  *slog.Logger
}

// WorkDir returns the directory that scripts run from.
func WorkDir(root layout.Root) string {
	dir := cmp.Or(os.Getenv("NODEBOOT_WORK_DIR"), root.Path(layout.WorkDir))
	if absolute, err := filepath.Abs(dir); err == nil {
		return absolute
	}
	return dir
}

// MakeWorkDir implements Effects.
func (m Machine) MakeWorkDir() (string, error) {
	dir := WorkDir(m.Root)
	return dir, os.MkdirAll(dir, 0o700)
}

// InstallScript implements Effects.
func (Machine) InstallScript(text, path string) error {
	return actions.Install(strings.NewReader(text), path)
}

// InstallScriptFile implements Effects.
func (Machine) InstallScriptFile(source, path string) error { return actions.InstallFile(source, path) }

// Run implements Effects.
func (Machine) Run(ctx context.Context, command actions.Command) error { return command.Run(ctx) }

// WriteFile implements Effects.
func (m Machine) WriteFile(ctx context.Context, file config.File, content string) error {
	return m.host().WriteFile(ctx, file, strings.NewReader(content))
}

// InstallFile implements Effects.
func (m Machine) InstallFile(ctx context.Context, file config.File, download string) error {
	return m.host().InstallFile(ctx, file, download)
}

func (m Machine) host() host.Host {
	warn := func(message string) { m.Log.Warn(message) }
	return host.Host{Runner: program.Runner{Root: m.Root, Note: warn}}
}
