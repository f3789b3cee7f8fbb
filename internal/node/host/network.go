package host

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
)

const (
	hostsFile = "/etc/hosts"
	// proxyFile is for root alone, since a proxy's URL may hold a password. Environment= would show that to everyone.
	proxyFile = "/etc/nodeboot/proxy.env"
)

var (
	runtimes = []string{"containerd.service", "docker.service"}
	proxied  = append(slices.Clone(runtimes), "kubelet.service")
)

func proxyDropIn(unit string) string {
	return "/etc/systemd/system/" + unit + ".d/50-nodeboot-proxy.conf"
}

// SetProxy gives the container runtimes and the kubelet these variables. again
// says that an earlier attempt may have written the files and restarted nothing.
func (h Host) SetProxy(ctx context.Context, env []string, again bool) error {
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`")
	var content string
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		content += name + `="` + escape.Replace(value) + "\"\n"
	}
	changed, err := h.ensure(proxyFile, content, 0o600)
	for _, unit := range proxied {
		added, addErr := h.ensure(proxyDropIn(unit), "[Service]\nEnvironmentFile=-"+proxyFile+"\n", 0o644)
		changed, err = changed || added, errors.Join(err, addErr)
	}
	if err != nil || !changed && !again {
		return err
	}
	return h.refresh(ctx, proxied...)
}

// SetHosts makes these the entries of our block in /etc/hosts.
func (h Host) SetHosts(entries []config.HostEntry) error {
	var lines []string
	for _, entry := range entries {
		lines = append(lines, entry.IP+" "+strings.Join(entry.Names, " "))
	}
	_, err := h.editBlock(hostsFile, func([]string) []string { return lines })
	return err
}

// trustStore is where a family of distributions takes CAs, and the bundle that its program makes of them.
type trustStore struct{ dir, bundle, update string }

var (
	redHat = trustStore{"/etc/pki/ca-trust/source/anchors", "/etc/pki/tls/certs/ca-bundle.crt", "update-ca-trust"}
	debian = trustStore{"/usr/local/share/ca-certificates", "/etc/ssl/certs/ca-certificates.crt", "update-ca-certificates"}
)

// Trust makes these, each one certificate in PEM, the CAs that nodeboot has added to the system's store.
func (h Host) Trust(ctx context.Context, certificates []string) error {
	store := debian
	if _, err := os.Stat(h.Root.Path("/etc/pki/ca-trust")); err == nil {
		store = redHat
	}
	stale, _ := filepath.Glob(h.Root.Path(store.dir, "nodeboot-*.crt"))
	bundle, _ := os.ReadFile(h.Root.Path(store.bundle))
	current := true
	for _, certificate := range certificates {
		sum := sha256.Sum256([]byte(certificate))
		path := fmt.Sprintf("%s/nodeboot-%x.crt", store.dir, sum[:8])
		if _, err := h.ensure(path, certificate, 0o644); err != nil {
			return err
		}
		stale = slices.DeleteFunc(stale, func(old string) bool { return old == h.Root.Path(path) })
		current = current && strings.Contains(string(bundle), certificate)
	}
	for _, path := range stale {
		if err := os.Remove(path); err != nil {
			return err
		}
	}
	if _, err := h.Find(store.update); current && len(stale) == 0 || err != nil && h.Root.Confined() {
		return nil
	}
	if _, err := h.Output(ctx, store.update); err != nil || len(certificates) == 0 {
		return err
	}
	return h.refresh(ctx, runtimes...) // they read the store only when they start
}

// TrustRegistry gives containerd and Docker the CAs of a registry.
func (h Host) TrustRegistry(registry string, certificates []string) error {
	for _, dir := range []string{"/etc/containerd/certs.d", "/etc/docker/certs.d"} {
		if _, err := h.ensure(filepath.Join(dir, registry, "ca.crt"), strings.Join(certificates, ""), 0o644); err != nil {
			return err
		}
	}
	return nil
}
