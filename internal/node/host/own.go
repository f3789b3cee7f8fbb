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
// Their header tells them from anybody else's.

const ownHeader = "# Written by nodeboot, which replaces this file when its config changes.\n"

func (h Host) writeOwn(ctx context.Context, path, content string, mode fs.FileMode) error {
	if err := keepOriginal(h.Root, path); err != nil {
		return err
	}
	changed, err := h.ensure(ctx, path, ownHeader+content, mode)
	if err != nil || changed {
		return err
	}
	if info, err := os.Stat(h.Root.Path(path)); err != nil || info.Mode() == mode {
		return err
	}
	return os.Chmod(h.Root.Path(path), mode)
}

// originalSuffix marks the file that ours has replaced. No program that reads the directory takes such a name.
const originalSuffix = ".before-nodeboot"

func keepOriginal(root layout.Root, path string) error {
	if info, _ := os.Lstat(root.Path(path)); info == nil || isOwn(root, path) || hasOriginal(root, path) {
		return nil
	}
	return os.Link(root.Path(path), root.Path(path+originalSuffix))
}

func hasOriginal(root layout.Root, path string) bool {
	_, err := os.Lstat(root.Path(path + originalSuffix))
	return err == nil
}

func isOwn(root layout.Root, path string) bool {
	text, _ := os.ReadFile(root.Path(path))
	return strings.Contains(string(text), ownHeader) // a script may have put lines before it
}

// removeOwn puts back the file that was there before.
func removeOwn(root layout.Root, path string) error {
	if !isOwn(root, path) {
		return nil
	}
	if hasOriginal(root, path) {
		return os.Rename(root.Path(path+originalSuffix), root.Path(path))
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
