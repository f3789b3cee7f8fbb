// Package systemd holds nodeboot's unit files, and is how it talks to systemd:
// notifications, the journal and D-Bus.
package systemd

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/coreos/go-systemd/v22/dbus"
	"github.com/coreos/go-systemd/v22/util"
	godbus "github.com/godbus/dbus/v5"
)

// ErrNotRunning says that systemd is not this machine's init.
var ErrNotRunning = errors.New("this machine does not run systemd")

// Manager is a connection to systemd.
type Manager struct{ conn *dbus.Conn }

// Connect reaches systemd. The connection lasts until Close, or until ctx ends.
func Connect(ctx context.Context) (*Manager, error) {
	if !util.IsRunningSystemd() {
		return nil, ErrNotRunning
	}
	conn, err := dbus.NewSystemConnectionContext(ctx)
	if err != nil && os.Geteuid() == 0 {
		conn, err = dbus.NewSystemdConnectionContext(ctx) // small images have no bus
	}
	if err != nil {
		return nil, fmt.Errorf("connect to systemd: %w", err)
	}
	return &Manager{conn}, nil
}

// Close ends the connection.
func (m *Manager) Close() { m.conn.Close() }

// Reboot has the machine reboot once cloud-init has finished, and returns at once.
func (m *Manager) Reboot(ctx context.Context) error {
	return m.startTransient(ctx, "nodeboot-reboot.service", "Reboot for nodeboot", []string{"/bin/systemctl", "reboot"},
		dbus.PropAfter("cloud-final.service", "nodeboot.service"))
}

// startTransient queues a service that lasts until the next boot. One that is there already is left alone.
func (m *Manager) startTransient(ctx context.Context, name, description string, argv []string, more ...dbus.Property) error {
	properties := append(more, dbus.PropDescription(description), dbus.PropExecStart(argv, true),
		dbus.Property{Name: "CollectMode", Value: godbus.MakeVariant("inactive-or-failed")})
	_, err := m.conn.StartTransientUnitContext(ctx, name, "replace", properties, nil)
	if refusal, ok := errors.AsType[godbus.Error](err); ok && refusal.Name == "org.freedesktop.systemd1.UnitExists" {
		return nil
	}
	return err
}
