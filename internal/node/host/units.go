package host

import (
	"context"
	"fmt"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/systemd"
)

// startGrace is how long a service is watched after its start.
// With Type=simple, the start succeeds before the program has run.
const startGrace = 200 * time.Millisecond

// StartUnit enables and starts a unit. A failure comes with the unit's journal.
func (h Host) StartUnit(ctx context.Context, name string) error {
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
			return h.withJournal(ctx, name, err)
		}
		if before.Active == "active" {
			return nil
		}
		if err := retry.Sleep(ctx, startGrace); err != nil {
			return err
		}
		unit, err := m.Inspect(ctx, name)
		if unit.Active == "failed" || unit.Sub == "auto-restart" {
			err = fmt.Errorf("%s failed right after its start", name)
		}
		return h.withJournal(ctx, name, err)
	})
}

func (h Host) withJournal(ctx context.Context, unit string, err error) error {
	if err == nil {
		return nil
	}
	return bootstrap.AsFailure(err, bootstrap.UnitFailed).WithStderr(h.Journal(ctx, unit))
}
