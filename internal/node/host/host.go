// Package host prepares the machine: its disks, swap, files and network
// settings. Each of its changes is idempotent.
package host

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/systemd"
)

// Host is the machine, as one step sees it.
type Host struct {
	program.Runner
	// BeforeFormat, if set, is called before Mount makes a filesystem. Its error prevents that.
	BeforeFormat func() error
	// EC2 is nil on any other machine.
	EC2 EC2
}

func (h Host) inspector() inspector { return inspector{runner: h.Runner, ec2: h.EC2} }

// ensure makes a file hold content, and reports whether it had to change it.
func (h Host) ensure(ctx context.Context, path, content string, mode fs.FileMode) (changed bool, err error) {
	path = h.Root.Path(path)
	if old, err := os.ReadFile(path); err == nil && string(old) == content {
		return false, nil
	}
	return true, h.Labelling(ctx, path, func() error { return atomicfile.Write(path, []byte(content), mode) })
}

func (h Host) makeDirs(ctx context.Context, path string) error {
	return h.Labelling(ctx, path, func() error { return atomicfile.MakeDirs(path, atomicfile.Unchanged) })
}

const (
	blockStart = "# BEGIN nodeboot: it rewrites the lines up to END\n"
	blockEnd   = "# END nodeboot\n"
)

// editBlock changes the lines of our block in a file that others write too. An empty block is removed.
func (h Host) editBlock(
	ctx context.Context, path string, edit func(lines []string) []string,
) (changed bool, err error) {
	path = h.Root.Path(path)
	if target, err := filepath.EvalSymlinks(path); err == nil && !h.Root.Confined() {
		path = target
	}
	old, err := os.ReadFile(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	content := []byte(replaceBlock(string(old), edit))
	if bytes.Equal(content, old) {
		return false, nil
	}
	mode := fs.FileMode(0o644)
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode()
	}
	err = h.Labelling(ctx, path, func() error { return atomicfile.Write(path, content, mode) })
	if errors.Is(err, syscall.EBUSY) {
		err = os.WriteFile(path, content, mode) // a bind mount, as in a container, cannot be replaced
	}
	return true, err
}

// replaceBlock returns text with the lines of our block edited.
func replaceBlock(text string, edit func(lines []string) []string) string {
	before, rest, hasBlock := strings.Cut(text, blockStart)
	block, after, closed := strings.Cut(rest, blockEnd)
	if hasBlock && !closed { // without an end marker, the lines that follow may not be ours
		block = ""
		after = rest
	}
	lines := edit(strings.FieldsFunc(block, func(r rune) bool { return r == '\n' }))
	if len(lines) == 0 {
		return before + after
	}
	if before != "" && !strings.HasSuffix(before, "\n") {
		before += "\n"
	}
	return before + blockStart + strings.Join(lines, "\n") + "\n" + blockEnd + after
}

// refresh reloads systemd, if it runs, and restarts those of the units that are running.
func (h Host) refresh(ctx context.Context, units ...string) error {
	if !h.HasSystemd() {
		return nil
	}
	return h.Systemd(ctx, func(m *systemd.Manager) error {
		if err := m.Reload(ctx); err != nil {
			return err
		}
		for _, unit := range units {
			if err := m.Refresh(ctx, unit); err != nil {
				return withJournal(ctx, h.Runner, unit, err)
			}
		}
		return nil
	})
}
