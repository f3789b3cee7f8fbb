package host

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"

	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// This file has the files that nodeboot writes whole, and removes again.
// Their first line tells them from anybody else's.

const ownHeader = "# Written by nodeboot, which replaces this file when its config changes.\n"

func (h Host) writeOwn(ctx context.Context, path, content string, mode fs.FileMode) error {
	if info, err := os.Stat(h.Root.Path(path)); err == nil && info.Mode() != mode {
		_ = os.Chmod(h.Root.Path(path), mode) // in case the content is the same; a write reports what is wrong
	}
	_, err := h.ensure(ctx, path, ownHeader+content, mode)
	return err
}

func isOwn(root layout.Root, path string) bool {
	text, _ := os.ReadFile(root.Path(path))
	return strings.HasPrefix(string(text), ownHeader)
}

func removeOwn(root layout.Root, path string) error {
	if !isOwn(root, path) {
		return nil
	}
	return os.Remove(root.Path(path))
}

// describeOwn says that a file would be removed, if it is there.
func describeOwn(root layout.Root, path, what string) []string {
	if isOwn(root, path) {
		return []string{what + " in " + path}
	}
	return nil
}

// runUnlessTrial runs a program. A trial runs only a stand-in, and goes on without one.
func runUnlessTrial(ctx context.Context, runner program.Runner, name string, args ...string) error {
	if _, err := runner.Find(name); errors.Is(err, program.ErrConfined) {
		runner.Note("a trial does not run: " + name + " " + strings.Join(args, " "))
		return nil
	}
	return runner.Run(ctx, name, args...)
}
