package host

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/systemd"
)

// Units starts, restarts and watches units of systemd.
type Units struct{ program.Runner }

// startGrace is how long a service is watched after its start.
// With Type=simple, the start succeeds before the program has run.
const startGrace = 200 * time.Millisecond

// StartUnit enables and starts a unit. A failure comes with the unit's journal.
func (h Units) StartUnit(ctx context.Context, name string) error {
	return h.Systemd(ctx, func(m *systemd.Manager) error {
		before, _ := m.Inspect(ctx, name)
		if !before.Exists || before.Stale {
			if err := m.Reload(ctx); err != nil { // an earlier step may have written its file
				return err
			}
		}
		if err := m.Enable(ctx, name); err != nil {
			return err
		}
		if err := m.Start(ctx, name); err != nil {
			return withJournal(ctx, h.Runner, name, err)
		}
		if before.Active == "active" {
			return nil
		}
		_, err := watchUnit(ctx, m, name, startGrace)
		return withJournal(ctx, h.Runner, name, err)
	})
}

func withJournal(ctx context.Context, runner program.Runner, unit string, err error) error {
	if err == nil {
		return nil
	}
	return bootstrap.AsFailure(err, bootstrap.UnitFailed).WithStderr(runner.Journal(ctx, unit))
}

// restartGrace is how long a unit must last after a restart.
const restartGrace = time.Second

// Restart has systemd read its files again, and restarts a unit that is running, or would be had it not failed.
// Unless mustLast is set, the unit may crash afterwards.
func (h Units) Restart(ctx context.Context, name string, mustLast bool) error {
	if !h.HasSystemd() {
		h.Note("systemd is not running here, so " + name + " is not restarted")
		return nil
	}
	return h.Systemd(ctx, func(m *systemd.Manager) error {
		if err := m.Reload(ctx); err != nil {
			return err
		}
		before, err := m.Inspect(ctx, name)
		if err != nil {
			return err
		}
		if before.Active == "inactive" { // if it starts later, it reads the new file
			h.Note(whyInactive(name, before))
			return nil
		}
		if !before.Exists {
			h.Note("the file of " + name + " is gone, so it is stopped")
			return m.Stop(ctx, name)
		}
		if err := m.Restart(ctx, name); err != nil || !mustLast {
			return withJournal(ctx, h.Runner, name, err)
		}
		after, err := watchUnit(ctx, m, name, restartGrace)
		if err == nil && before.Active == "active" && after.Active == "inactive" {
			err = fmt.Errorf("%s ended right after its restart", name)
		}
		return withJournal(ctx, h.Runner, name, err)
	})
}

// IsRunning reports whether a unit is known to be active.
func (h Units) IsRunning(ctx context.Context, name string) bool {
	var unit systemd.Unit
	_ = h.Systemd(ctx, func(m *systemd.Manager) (err error) { // without systemd, none is
		unit, err = m.Inspect(ctx, name)
		return err
	})
	return unit.Active == "active"
}

// Start starts a unit, and does not enable it.
func (h Units) Start(ctx context.Context, name string) error {
	return h.Systemd(ctx, func(m *systemd.Manager) error { return m.Start(ctx, name) })
}

func whyInactive(name string, unit systemd.Unit) string {
	if unit.Exists {
		return name + " is not running"
	}
	return "this machine has no unit " + name
}

// CheckUnit returns an error if a unit has failed or keeps crashing. One that is not running is in order.
func (h Units) CheckUnit(ctx context.Context, name string) error {
	if !h.HasSystemd() {
		return nil
	}
	// A unit that is still queued after this long may be waiting for nodeboot itself.
	giveUp := time.Now().Add(10 * time.Second)
	return h.Systemd(ctx, func(m *systemd.Manager) error {
		unit, err := watchUnit(ctx, m, name, 0)
		for err == nil && (unit.Active == "activating" || unit.Queued && time.Now().Before(giveUp)) {
			unit, err = watchUnit(ctx, m, name, startGrace)
		}
		if err == nil && unit.Active == "active" {
			_, err = watchUnit(ctx, m, name, min(restartGrace-time.Since(unit.ActiveSince), restartGrace))
		}
		return withJournal(ctx, h.Runner, name, err)
	})
}

// watchUnit returns the state of a unit after a time, and an error if it has crashed meanwhile.
func watchUnit(ctx context.Context, m *systemd.Manager, name string, duration time.Duration) (systemd.Unit, error) {
	restartsBefore, _ := m.Restarts(ctx, name) // only a service has a count
	if err := retry.Sleep(ctx, duration); err != nil {
		return systemd.Unit{}, err
	}
	restarts, _ := m.Restarts(ctx, name)
	unit, err := m.Inspect(ctx, name)
	if unit.Active == "failed" || strings.HasPrefix(unit.Sub, "auto-restart") || restarts > restartsBefore {
		err = fmt.Errorf("%s failed right after its start", name)
	}
	return unit, err
}
