package program

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Under SELinux, a new file has the label of its directory, and one that was moved keeps its old one.
// Neither need be the one that the policy has for its path.

// maxPaths keeps a command line within the kernel's limit.
const maxPaths = 200

// HasSELinux reports whether the kernel has loaded a policy, whether or not it enforces it.
func (r Runner) HasSELinux() bool {
	_, err := os.Stat(r.Root.Path("/sys/fs/selinux/enforce"))
	return err == nil
}

// Labelling calls write, and then gives a path and the directories that were made for it their labels.
func (r Runner) Labelling(ctx context.Context, path string, write func() error) error {
	if !r.HasSELinux() {
		return write()
	}
	paths := []string{path}
	for dir := filepath.Dir(path); isMissing(dir); dir = filepath.Dir(dir) {
		paths = append(paths, dir)
	}
	if err := write(); err != nil {
		return err
	}
	slices.Reverse(paths)
	r.restorecon(ctx, paths)
	return nil
}

// LabelTrees gives some paths, and all beneath them, their labels.
func (r Runner) LabelTrees(ctx context.Context, paths []string) {
	if r.HasSELinux() {
		r.restorecon(ctx, paths, "-R")
	}
}

// restorecon only notes a failure, since some filesystems take no labels.
func (r Runner) restorecon(ctx context.Context, paths []string, flags ...string) {
	for batch := range slices.Chunk(paths, maxPaths) {
		_, err := r.Output(ctx, "restorecon", slices.Concat(flags, []string{"--"}, batch)...)
		if err != nil && r.Note != nil {
			r.Note(fmt.Sprintf("%s may have the wrong SELinux label: %v", batch[len(batch)-1], err))
		}
	}
}

func isMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}
