package agent

import (
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
	"github.com/nodeboot/nodeboot/systemd"
)

// tellSystemd makes a short call that must be made even while we are being stopped.
func tellSystemd(ctx context.Context, call func(*systemd.Manager, context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	return systemd.With(ctx, func(m *systemd.Manager) error { return call(m, ctx) })
}

// scheduleReboot returns errReboot once systemd has taken the job on.
func scheduleReboot(ctx context.Context) error {
	if err := tellSystemd(ctx, (*systemd.Manager).Reboot); err != nil {
		return bootstrap.Failf(bootstrap.RebootRefused, "a reboot is due, but: %w", err).
			WithHint("Reboot the machine, then call nodeboot run again.")
	}
	return errReboot
}

func (n *node) reachReadyTarget(ctx context.Context) {
	if n.root.Confined() || !systemd.Running() {
		return
	}
	if err := tellSystemd(ctx, (*systemd.Manager).ReachReadyTarget); err != nil {
		n.log.Warn(fmt.Sprintf("cannot start nodeboot-ready.target: %v", err))
	}
}

// runIsComing reports whether systemd is about to start, or restart, the run.
func runIsComing(ctx context.Context, root layout.Root) bool {
	coming := false
	if !root.Confined() {
		_ = systemd.With(ctx, func(m *systemd.Manager) error {
			unit, err := m.Inspect(ctx, "nodeboot.service")
			coming = unit.Queued || unit.Active == "activating" || unit.Active == "active"
			return err
		})
	}
	return coming
}

// toConsole writes a failure where a cloud keeps it after the machine is gone.
func (n *node) toConsole(event bootstrap.Event) {
	console, err := os.OpenFile(n.root.Path("/dev/console"), os.O_WRONLY|os.O_APPEND|syscall.O_NOCTTY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer console.Close()
	_ = console.SetWriteDeadline(time.Now().Add(time.Second)) // a serial line may be stuck
	fmt.Fprintf(console, "\nnodeboot: %s: %s\nnodeboot: %s\n",
		event.Detail.Reason, printable.Line(event.Message), strings.TrimSpace(printable.Text(string(event.Line()))))
}
