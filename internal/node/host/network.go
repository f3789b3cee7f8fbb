package host

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

const (
	hostsFile = "/etc/hosts"
	// proxyFile is for root alone, since a proxy's URL may hold a password. Environment= would show that to everyone.
	proxyFile = "/etc/nodeboot/proxy.env"
)

var (
	runtimes     = []string{"containerd.service", "docker.service"}
	nodeServices = append(slices.Clone(runtimes), "kubelet.service")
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
	changed, err := h.ensure(ctx, proxyFile, content, 0o600)
	for _, unit := range nodeServices {
		added, addErr := h.ensure(ctx, proxyDropIn(unit), "[Service]\nEnvironmentFile=-"+proxyFile+"\n", 0o644)
		changed = changed || added
		err = errors.Join(err, addErr)
	}
	if err != nil {
		return err
	}
	if !changed && !again {
		return nil
	}
	return h.refresh(ctx, nodeServices...)
}

// RemoveProxy takes the proxy away from the container runtimes and the kubelet. again is as for SetProxy.
func (h Host) RemoveProxy(ctx context.Context, again bool) error {
	if _, err := os.Lstat(h.Root.Path(proxyFile)); errors.Is(err, fs.ErrNotExist) && !again {
		return nil
	}
	if err := h.removeProxyFiles(); err != nil {
		return err
	}
	return h.refresh(ctx, nodeServices...)
}

func (h Host) removeProxyFiles() error {
	var errs []error
	for _, unit := range nodeServices {
		errs = append(errs, os.RemoveAll(h.Root.Path(proxyDropIn(unit))))
	}
	return errors.Join(append(errs, os.RemoveAll(h.Root.Path(proxyFile)))...)
}

// SetHosts makes these the entries of our block in /etc/hosts.
func (h Host) SetHosts(ctx context.Context, entries []config.HostEntry) error {
	var lines []string
	for _, entry := range entries {
		lines = append(lines, entry.IP+" "+strings.Join(entry.Names, " "))
	}
	_, err := h.editBlock(ctx, hostsFile, func([]string) []string { return lines })
	return err
}

// trustStore is where a family of distributions takes CAs, and the bundle that its program makes of them.
type trustStore struct{ dir, bundle, update string }

var (
	redHat = trustStore{
		dir:    "/etc/pki/ca-trust/source/anchors",
		bundle: "/etc/pki/tls/certs/ca-bundle.crt",
		update: "update-ca-trust",
	}
	debian = trustStore{
		dir:    "/usr/local/share/ca-certificates",
		bundle: "/etc/ssl/certs/ca-certificates.crt",
		update: "update-ca-certificates",
	}
)

// ourCertificates matches our files in a store.
const ourCertificates = "nodeboot-*.crt"

func trustStoreOf(root layout.Root) trustStore {
	if _, err := os.Stat(root.Path("/etc/pki/ca-trust")); err == nil {
		return redHat
	}
	return debian
}

// Trust sets the CAs that nodeboot adds to the system's store. Each is one certificate in PEM.
// again says that an earlier attempt may have changed the files and got no further.
func (h Host) Trust(ctx context.Context, certificates []string, again bool) error {
	store := trustStoreOf(h.Root)
	outdated, err := h.writeCertificates(ctx, store, certificates)
	if err != nil || !outdated && !again {
		return err
	}
	_, findErr := h.Find(store.update)
	installed := findErr == nil
	if !installed && h.Root.Confined() {
		return nil // a trial does not need the program
	}
	if _, err := h.Output(ctx, store.update); err != nil {
		return err
	}
	if len(certificates) == 0 {
		return nil
	}
	return h.refresh(ctx, runtimes...) // they read the store only when they start
}

// writeCertificates makes these our only files in a store, and reports whether its bundle must be built again.
func (h Host) writeCertificates(
	ctx context.Context, store trustStore, certificates []string,
) (outdated bool, err error) {
	stale, _ := filepath.Glob(h.Root.Path(store.dir, ourCertificates))
	bundle, _ := os.ReadFile(h.Root.Path(store.bundle))
	for _, certificate := range certificates {
		sum := sha256.Sum256([]byte(certificate))
		path := fmt.Sprintf("%s/nodeboot-%x.crt", store.dir, sum[:8])
		if _, err := h.ensure(ctx, path, certificate, 0o644); err != nil {
			return false, err
		}
		stale = slices.DeleteFunc(stale, func(old string) bool { return old == h.Root.Path(path) })
		if !strings.Contains(string(bundle), certificate) {
			outdated = true
		}
	}
	for _, path := range stale {
		if err := os.Remove(path); err != nil {
			return false, err
		}
	}
	return outdated || len(stale) > 0, nil
}
