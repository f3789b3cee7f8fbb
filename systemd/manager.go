// Package systemd holds nodeboot's unit files, and is how it talks to systemd:
// notifications, the journal and D-Bus.
package systemd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/coreos/go-systemd/v22/dbus"
	"github.com/coreos/go-systemd/v22/util"
	godbus "github.com/godbus/dbus/v5"

	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// Running reports whether systemd is this machine's init.
func Running() bool { return util.IsRunningSystemd() }

// Manager is a connection to systemd.
type Manager struct{ conn *dbus.Conn }

// With calls use with a connection, which lasts until that returns or ctx ends.
func With(ctx context.Context, use func(*Manager) error) error {
	if !Running() {
		return errors.New("this machine does not run systemd")
	}
	conn, err := dbus.NewSystemConnectionContext(ctx)
	if err != nil && os.Geteuid() == 0 {
		conn, err = dbus.NewSystemdConnectionContext(ctx) // small images have no bus
	}
	if err != nil {
		return fmt.Errorf("connect to systemd: %w", err)
	}
	defer conn.Close()
	return use(&Manager{conn})
}

// Unit is the state of a unit.
type Unit struct {
	// Exists is false for a unit that has no file.
	Exists bool
	// Active and Sub are as systemctl shows them, such as "active" and "running".
	Active, Sub string
	// Queued is set while a job for the unit waits or runs.
	Queued bool
	// Stale is set if its files have changed since systemd read them.
	Stale bool
	// ActiveSince is set for a unit that is active.
	ActiveSince time.Time
}

// IsWanted reports whether the unit runs, or is about to.
func (u Unit) IsWanted() bool { return u.Queued || u.Active != "inactive" && u.Active != "failed" }

// Inspect returns the state of a unit.
func (m *Manager) Inspect(ctx context.Context, name string) (Unit, error) {
	units, err := m.conn.ListUnitsByNamesContext(ctx, []string{name})
	if err != nil || len(units) == 0 {
		return Unit{}, err
	}
	u := units[0]
	unit := Unit{Exists: u.LoadState != "not-found", Active: u.ActiveState, Sub: u.SubState, Queued: u.JobId != 0}
	if stale, err := m.conn.GetUnitPropertyContext(ctx, name, "NeedDaemonReload"); err == nil {
		unit.Stale, _ = stale.Value.Value().(bool)
	}
	if unit.Active != "active" {
		return unit, nil
	}
	if since, err := m.conn.GetUnitPropertyContext(ctx, name, "ActiveEnterTimestamp"); err == nil {
		microseconds, _ := since.Value.Value().(uint64)
		unit.ActiveSince = time.UnixMicro(int64(microseconds))
	}
	return unit, nil
}

// ReachReadyTarget starts nodeboot-ready.target, where that is installed, without waiting for what hangs on it.
func (m *Manager) ReachReadyTarget(ctx context.Context) error {
	_, err := m.conn.StartUnitContext(ctx, "nodeboot-ready.target", "replace", nil)
	return unless(err, "NoSuchUnit")
}

const runUnit = "nodeboot.service"

// ShowOutcome has nodeboot.service run again if it has ended on this boot with another outcome, and waits for that.
// It is for a node that was retried by hand: the unit then only repeats the outcome that stands.
func (m *Manager) ShowOutcome(ctx context.Context, failed bool) error {
	unit, err := m.Inspect(ctx, runUnit)
	if err != nil || unit.Queued {
		return err
	}
	switch {
	case !failed && unit.Active == "failed":
		// This also resets the limit on starts.
		if err := m.conn.ResetFailedUnitContext(ctx, runUnit); err != nil {
			return err
		}
	case failed && unit.Active == "inactive" && hasRun(ctx, m, runUnit):
	default:
		return nil
	}
	if err := m.Start(ctx, runUnit); err != nil {
		return err
	}
	return retry.Poll(ctx, func() error {
		unit, err := m.Inspect(ctx, runUnit)
		if err == nil && unit.Active != "inactive" && unit.Active != "failed" {
			return errors.New(runUnit + " is still running")
		}
		return err
	})
}

// hasRun reports whether a unit has been started on this boot.
func hasRun(ctx context.Context, m *Manager, name string) bool {
	property, err := m.conn.GetUnitPropertyContext(ctx, name, "InactiveExitTimestampMonotonic")
	if err != nil {
		return false
	}
	started, _ := property.Value.Value().(uint64)
	return started != 0
}

// unless drops one of systemd's errors.
func unless(err error, name string) error {
	if refusal, ok := errors.AsType[godbus.Error](err); ok && refusal.Name == "org.freedesktop.systemd1."+name {
		return nil
	}
	return err
}

// Reboot has the machine reboot once cloud-init has finished, and returns at once.
// Since systemd 257 an inhibitor lock refuses root too, so the unit asks until it is heard.
func (m *Manager) Reboot(ctx context.Context) error {
	const pause = 5 * time.Second // longer than the limit on starts needs
	return startTransient(ctx, m, "nodeboot-reboot.service", "Reboot for nodeboot", []string{"/bin/systemctl", "reboot"},
		dbus.PropAfter("cloud-final.service", runUnit),
		dbus.Property{Name: "Restart", Value: godbus.MakeVariant("on-failure")},
		dbus.Property{Name: "RestartUSec", Value: godbus.MakeVariant(uint64(pause.Microseconds()))})
}

// PowerOff has the machine power off, and returns at once.
func (m *Manager) PowerOff(ctx context.Context) error {
	_, err := m.conn.StartUnitContext(ctx, "poweroff.target", "replace-irreversibly", nil)
	return err
}

// IsPoweringOff reports whether systemd has a job to power off or to halt.
func IsPoweringOff(ctx context.Context, m *Manager) (bool, error) {
	jobs, err := m.conn.ListJobsContext(ctx)
	return slices.ContainsFunc(jobs, func(job dbus.JobStatus) bool {
		return job.JobType == "start" && (job.Unit == "poweroff.target" || job.Unit == "halt.target")
	}), err
}

// startTransient queues a service that lasts until the next boot. One that is there already is left alone.
func startTransient(
	ctx context.Context, m *Manager, name, description string, argv []string, more ...dbus.Property,
) error {
	// The library names this the other way round. It is the - before a command in a unit file.
	const ignoreFailure = false
	properties := append(more, dbus.PropDescription(description), dbus.PropExecStart(argv, ignoreFailure),
		dbus.Property{Name: "CollectMode", Value: godbus.MakeVariant("inactive-or-failed")})
	_, err := m.conn.StartTransientUnitContext(ctx, name, "replace", properties, nil)
	return unless(err, "UnitExists")
}
