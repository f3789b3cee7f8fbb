package host

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// This file removes what belongs to one instance, so that an image does not carry it.

// ForgetMounts removes our mounts from fstab, since they name one instance's disks.
func (h Host) ForgetMounts(ctx context.Context) error {
	_, err := h.editBlock(ctx, fstab, func([]string) []string { return nil })
	return err
}

// ForgetNetwork removes the hosts, the proxy and the CAs of one instance's config.
func (h Host) ForgetNetwork(ctx context.Context) error {
	return errors.Join(h.SetHosts(ctx, nil), h.removeProxyFiles(), h.Trust(ctx, nil, false))
}

// DescribeMounts says what ForgetMounts would remove.
func DescribeMounts(root layout.Root) []string {
	if lines, _ := readFstab(root); len(lines) > len(ourMountPoints(root)) {
		return []string{"the mounts of host.storage from " + fstab + "; their disks and data stay"}
	}
	return nil
}

// DescribeNetwork says what ForgetNetwork would remove.
func DescribeNetwork(root layout.Root) []string {
	var found []string
	if hasBlock(root.Path(hostsFile)) {
		found = append(found, "the entries of network.hosts from "+hostsFile)
	}
	if _, err := os.Lstat(root.Path(proxyFile)); err == nil {
		found = append(found, "the proxy of the container runtimes and the kubelet")
	}
	if ours, _ := filepath.Glob(root.Path(trustStoreOf(root).dir, ourCertificates)); len(ours) > 0 {
		found = append(found, "the CAs of network.trust")
	}
	return found
}

func hasBlock(path string) bool {
	text, _ := os.ReadFile(path)
	return strings.Contains(string(text), blockStart)
}
