package systemd

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/coreos/go-systemd/v22/dbus"
	godbus "github.com/godbus/dbus/v5"
)

// Start starts a unit and waits until that has succeeded or failed.
func (m *Manager) Start(ctx context.Context, name string) error {
	return m.await(ctx, m.conn.StartUnitContext, name, "start")
}

// Stop stops a unit, if there is one, and waits for that.
func (m *Manager) Stop(ctx context.Context, name string) error {
	return unless(m.await(ctx, m.conn.StopUnitContext, name, "stop"), "NoSuchUnit")
}

// Refresh restarts a unit if it is running, and waits for that.
func (m *Manager) Refresh(ctx context.Context, name string) error {
	return unless(m.await(ctx, m.conn.TryRestartUnitContext, name, "restart"), "NoSuchUnit")
}

// Restart stops and starts a unit, even one that has failed too often, and waits for that.
func (m *Manager) Restart(ctx context.Context, name string) error {
	_ = m.conn.ResetFailedUnitContext(ctx, name) // the restart reports what is wrong
	return m.await(ctx, m.conn.RestartUnitContext, name, "restart")
}

// StartLater queues the start of a unit, and does not wait for it.
func (m *Manager) StartLater(ctx context.Context, name string) error {
	_, err := m.conn.StartUnitContext(ctx, name, "replace", nil)
	return err
}

// StoppedWith returns the units to which systemd passes on the stop of one, directly or not.
func (m *Manager) StoppedWith(ctx context.Context, name string) ([]string, error) {
	found := []string{name}
	for i := 0; i < len(found); i++ {
		for _, relation := range []string{"RequiredBy", "RequisiteOf", "BoundBy", "ConsistsOf"} {
			property, err := m.conn.GetUnitPropertyContext(ctx, found[i], relation)
			if err != nil {
				return nil, fmt.Errorf("%s of %s: %w", relation, found[i], err)
			}
			others, _ := property.Value.Value().([]string)
			for _, other := range others {
				if !slices.Contains(found, other) {
					found = append(found, other)
				}
			}
		}
	}
	return found[1:], nil
}

// Hurry starts a unit without waiting for those that it is ordered after.
//
// Deprecated: Use StartAlone, which also waits for the result.
func (m *Manager) Hurry(ctx context.Context, name string) error {
	_, err := m.conn.StartUnitContext(ctx, name, "ignore-dependencies", nil)
	return err
}

// StartAlone is Start without the units that this one requires or is ordered after.
func (m *Manager) StartAlone(ctx context.Context, name string) error {
	alone := func(ctx context.Context, name, _ string, result chan<- string) (int, error) {
		return m.conn.StartUnitContext(ctx, name, "ignore-dependencies", result)
	}
	return m.await(ctx, alone, name, "start")
}

type job func(ctx context.Context, name, mode string, result chan<- string) (int, error)

func (m *Manager) await(ctx context.Context, queue job, name, verb string) error {
	// Without a subscription, the bus may not tell of the job's end. A second one is refused, and harmless.
	_ = m.conn.Subscribe()
	result := make(chan string, 1)
	if _, err := queue(ctx, name, "replace", result); err != nil {
		return fmt.Errorf("%s %s: %w", verb, name, err)
	}
	select {
	case <-ctx.Done():
		return fmt.Errorf("waiting for %s to %s: %w", name, verb, context.Cause(ctx))
	case outcome := <-result:
		if outcome != "done" && outcome != "skipped" {
			return fmt.Errorf("%s did not %s: its job ended with %q", name, verb, outcome)
		}
		return nil
	}
}

// Enable has a unit start on later boots too.
func (m *Manager) Enable(ctx context.Context, name string) error {
	_, changes, err := m.conn.EnableUnitFilesContext(ctx, []string{name}, false, false)
	if err := unless(err, "UnitGenerated"); err != nil {
		return fmt.Errorf("enable %s: %w", name, err)
	}
	if len(changes) == 0 {
		return nil
	}
	return m.Reload(ctx)
}

// Reload has systemd read its unit files again.
func (m *Manager) Reload(ctx context.Context) error { return m.conn.ReloadContext(ctx) }

// Restarts counts a service's automatic restarts since it was last started by hand.
func (m *Manager) Restarts(ctx context.Context, name string) (uint32, error) {
	property, err := m.conn.GetServicePropertyContext(ctx, name, "NRestarts")
	if err != nil {
		return 0, err
	}
	count, _ := property.Value.Value().(uint32)
	return count, nil
}

// Command returns the command lines that start a service, or "" if there is no such service.
func (m *Manager) Command(ctx context.Context, name string) (string, error) {
	property, err := m.conn.GetServicePropertyContext(ctx, name, "ExecStart")
	if err != nil {
		return "", err
	}
	var commands []struct {
		Path        string
		Argv        []string
		IgnoreError bool
		// The times of the last run, its process, and how that ended.
		Start, StartMonotonic, Exit, ExitMonotonic uint64
		PID                                        uint32
		Code, Status                               int32
	}
	if err := property.Value.Store(&commands); err != nil {
		return "", fmt.Errorf("the commands of %s: %w", name, err)
	}
	var lines []string
	for _, command := range commands {
		lines = append(lines, strings.Join(command.Argv, " "))
	}
	return strings.Join(lines, "\n"), nil
}

// Keep runs a program as a service of its own until the next boot, and restarts it if it fails.
func (m *Manager) Keep(ctx context.Context, name, description string, argv []string) error {
	restart := dbus.Property{Name: "Restart", Value: godbus.MakeVariant("on-failure")}
	return startTransient(ctx, m, name, description, argv, restart)
}
