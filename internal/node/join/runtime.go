package join

import (
	"context"
	"net"
	"os"
	"path/filepath"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// runtimeSockets are those of containerd and CRI-O.
var runtimeSockets = []string{"/run/containerd/containerd.sock", "/run/crio/crio.sock"}

// CheckRuntime returns an error if a container runtime has run on this boot, and none accepts a connection now.
// A kubelet takes 30 s to notice that.
func CheckRuntime(ctx context.Context, root layout.Root) error {
	var failure error
	for _, socket := range runtimeSockets {
		if _, err := os.Stat(root.Path(filepath.Dir(socket))); err != nil {
			continue
		}
		conn, err := new(net.Dialer).DialContext(ctx, "unix", root.Path(socket))
		if err == nil {
			return conn.Close()
		}
		failure = bootstrap.Failf(bootstrap.NodeNotReady, "the container runtime is down: %w", err).
			WithHint("See why it has stopped with: journalctl -u " + filepath.Base(filepath.Dir(socket)))
	}
	return failure
}
