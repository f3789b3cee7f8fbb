package policy

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// This file keeps a config from writing what decides whether a config counts.

// Guard knows the protected paths of one machine.
type Guard struct {
	root layout.Root
	// protected has each both as it is named, and with its links resolved.
	protected []string
}

// Guard protects the policy's own path on any machine, so that only an image can bring one.
// With a policy it also protects the documents of the image, and the state.
func (p Policy) Guard(root layout.Root) Guard {
	paths := []string{layout.Policy}
	if p.Exists() {
		paths = append(paths, layout.ImageDir, layout.StateDir)
	}
	g := Guard{root: root}
	for _, path := range paths {
		g.protected = append(g.protected, root.Path(path), inRealDirectory(root.Path(path)), resolve(root.Path(path)))
	}
	return g
}

// CheckWrite refuses a path of this machine that is protected. Its directory must have no links in it.
func (g Guard) CheckWrite(path string) error {
	if slices.ContainsFunc(g.protected, func(protected string) bool { return isWithin(path, protected) }) {
		return g.refuse(path)
	}
	return nil
}

// CheckEntry is CheckWrite for a path of a config, as the machine's links now have it.
func (g Guard) CheckEntry(path config.Path) error {
	return g.CheckWrite(inRealDirectory(g.root.Path(string(path))))
}

// CheckPaths refuses a config that would write a protected path, or hide it under a mount. It reads no link.
func (p Policy) CheckPaths(cfg *config.Config) error {
	g := Guard{protected: []string{layout.Policy}}
	if p.Exists() {
		g.protected = []string{layout.ImageDir}
	}
	written, mounted := pathsOf(cfg)
	for _, path := range written {
		if err := g.CheckWrite(string(path)); err != nil {
			return err
		}
	}
	for _, path := range mounted {
		overlaps := isWithin(string(path), layout.ImageDir) || isWithin(layout.ImageDir, string(path))
		if p.Exists() && path != "" && overlaps {
			return g.refuse(string(path))
		}
	}
	return nil
}

func pathsOf(cfg *config.Config) (written, mounted []config.Path) {
	for _, file := range config.Applying(cfg.Host.Files) {
		written = append(written, file.Path)
	}
	if swap := cfg.Host.Swap; swap != nil {
		written = append(written, swap.File)
	}
	for _, mount := range config.Applying(cfg.Host.Mounts) {
		mounted = append(mounted, mount.Path)
	}
	for _, storage := range config.Applying(cfg.Host.Storage) {
		mounted = append(mounted, storage.Mount)
	}
	return written, mounted
}

func (g Guard) refuse(path string) error {
	shown := strings.TrimPrefix(path, string(g.root))
	return refusal("a config may not change %s, since a node's trust rests on it", shown).
		WithHint("Choose another path. The policy and config.d are changed by baking a new image.")
}

func isWithin(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

func inRealDirectory(path string) string {
	return filepath.Join(resolve(filepath.Dir(path)), filepath.Base(path))
}

// resolve follows the links in as much of a path as exists.
func resolve(path string) string {
	resolved, err := filepath.EvalSymlinks(path)
	if err == nil || path == filepath.Dir(path) {
		return resolved
	}
	return inRealDirectory(path)
}
