package steps

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/internal/node/account"
	"github.com/nodeboot/nodeboot/internal/node/host"
	"github.com/nodeboot/nodeboot/internal/node/ledger"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// Effects is what scripts and files do to the machine. The model test has a simulated one.
type Effects interface {
	// MakeWorkplace makes the directories that all scripts share, and MakeScriptDir that of one.
	MakeWorkplace() (Workplace, error)
	MakeScriptDir(path string) error
	// GiveTo makes files a user's.
	GiveTo(user account.User, paths ...string) error
	// InstallScript and InstallScriptFile make a script ready to run at a path.
	InstallScript(text, path string) error
	InstallScriptFile(source, path string) error
	Run(ctx context.Context, command actions.Command) error
	// These are as in host.Files.
	WriteFile(ctx context.Context, file host.File, content string) error
	InstallFile(ctx context.Context, file host.File, download string) error
	MakeEntry(ctx context.Context, file host.File) error
	Unpack(ctx context.Context, file host.File, archive io.Reader) error
	// ManagedFiles is how the ledger reaches the files. writer is as in host.File.
	ManagedFiles(writer string) ledger.Files
}

// Machine is the Effects on this machine.
type Machine struct {
	Root layout.Root
	Log  *slog.Logger
}

// GiveTo implements Effects.
func (Machine) GiveTo(user account.User, paths ...string) error {
	var errs []error
	for _, path := range paths {
		errs = append(errs, os.Lchown(path, user.UID, user.GID))
	}
	return errors.Join(errs...)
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
func (m Machine) WriteFile(ctx context.Context, file host.File, content string) error {
	return m.files().WriteFile(ctx, file, strings.NewReader(content))
}

// InstallFile implements Effects.
func (m Machine) InstallFile(ctx context.Context, file host.File, download string) error {
	return m.files().InstallFile(ctx, file, download)
}

// MakeEntry implements Effects.
func (m Machine) MakeEntry(ctx context.Context, file host.File) error {
	return m.files().MakeEntry(ctx, file)
}

// Unpack implements Effects.
func (m Machine) Unpack(ctx context.Context, file host.File, archive io.Reader) error {
	return m.files().Unpack(ctx, file, archive)
}

// ManagedFiles implements Effects.
func (m Machine) ManagedFiles(writer string) ledger.Files {
	label := func(path string) { m.files().LabelTrees(context.Background(), []string{path}) }
	return ledger.OS{Root: m.Root, Writer: writer, Label: label}
}

func (m Machine) files() host.Files {
	warn := func(message string) { m.Log.Warn(message) }
	return host.Files{Runner: program.Runner{Root: m.Root, Note: warn}}
}
