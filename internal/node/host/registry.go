package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// CertsDir is where containerd finds the CA and the mirrors of each registry, if its config_path says so.
const CertsDir = "/etc/containerd/certs.d"

// TrustRegistry gives containerd and Docker the CAs of a registry.
func TrustRegistry(ctx context.Context, h Host, registry string, certificates []string) error {
	bundle := strings.Join(certificates, "")
	for _, path := range RegistryFiles(registry) {
		if _, err := h.ensure(ctx, path, bundle, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// RegistryFiles returns the paths that TrustRegistry writes.
func RegistryFiles(registry string) []string {
	return []string{containerdCA(registry), filepath.Join("/etc/docker/certs.d", registry, "ca.crt")}
}

func containerdCA(registry string) string { return filepath.Join(CertsDir, registry, "ca.crt") }

// MirrorsFile returns the path that SetMirrors writes.
func MirrorsFile(registry string) string { return filepath.Join(CertsDir, registry, "hosts.toml") }

// HostsTOML returns containerd's file for a registry with mirrors, and "" for one without.
// Beside that file containerd reads no ca.crt by itself, so it names those that any of the entries has.
func HostsTOML(registry config.Registry, entries []config.Registry) string {
	caOf := func(name string) string {
		if slices.ContainsFunc(entries, func(r config.Registry) bool { return r.Host == name && r.HasCA() }) {
			return fmt.Sprintf("ca = %q\n", containerdCA(name))
		}
		return ""
	}
	if len(registry.MirrorURLs()) == 0 {
		return ""
	}
	text := caOf(registry.Host)
	for _, mirror := range registry.MirrorURLs() {
		_, rest, _ := strings.Cut(mirror, "://")
		name, path, _ := strings.Cut(rest, "/")
		text += fmt.Sprintf("\n[host.%q]\ncapabilities = [\"pull\", \"resolve\"]\n", mirror) + caOf(name)
		if strings.HasPrefix(path, "v2/") { // or containerd would add /v2 to it
			text += "override_path = true\n"
		}
	}
	return text
}

// SetMirrors writes a registry's hosts.toml, or with "" removes ours. containerd reads it for each pull.
func SetMirrors(ctx context.Context, h Host, registry, toml string) error {
	if toml == "" {
		return removeOwn(h.Root, MirrorsFile(registry))
	}
	return h.writeOwn(ctx, MirrorsFile(registry), toml, 0o644)
}

func mirrorsFiles(root layout.Root) []string {
	entries, _ := os.ReadDir(root.Path(CertsDir)) // there may be none
	var paths []string
	for _, entry := range entries {
		paths = append(paths, MirrorsFile(entry.Name()))
	}
	return paths
}

// ForgetMirrors removes those of all registries.
func ForgetMirrors(root layout.Root) error {
	var errs []error
	for _, path := range mirrorsFiles(root) {
		errs = append(errs, removeOwn(root, path))
	}
	return errors.Join(errs...)
}

// DescribeMirrors says what ForgetMirrors would remove.
func DescribeMirrors(root layout.Root) []string {
	var found []string
	for _, path := range mirrorsFiles(root) {
		found = append(found, describeOwn(root, path, "the mirrors")...)
	}
	return found
}
