package steps

import (
	"context"
	"fmt"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/ledger"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
)

// rollbackKind puts back the files that an update has changed. It has a phase of its own, so it waits for no download.
var rollbackKind = kind{steps: rollbackSteps}

// Undoing says which update's files are put back, and how.
type Undoing struct {
	// Update is its number in the ledger.
	Update int
	// Attempt differs for each time that this is to be done on one boot.
	Attempt string
	// IsFinal has the ledger forget the update. A later boot does not, since a disk may not be mounted yet.
	IsFinal bool
	// IsEnough says that the files were those of the config in force when the update began.
	IsEnough bool
}

func rollbackSteps(env *Env) []*Step {
	if env.Undo == nil {
		return nil
	}
	return []*Step{{
		Label:     engine.Label{Phase: rollbackPhase, Name: "files"},
		Summary:   "put back the files that the last update has changed",
		Key:       "rollback",
		Value:     env.Undo.Attempt,
		EveryBoot: true,
		identity:  "rollback",
		reason:    bootstrap.HostSetupFailed,
		run: func(ctx context.Context, a *attempt) (engine.Result, error) {
			return engine.DoneThenReplan, putFilesBack(ctx, a, *env.Undo)
		},
	}}
}

// putFilesBack first records that the update's steps are not applied, so that no crash leaves them looking so.
func putFilesBack(ctx context.Context, a *attempt, undo Undoing) error {
	files := a.env.Ledger
	writers, err := files.Writers(undo.Update)
	if err != nil {
		return state.Failure(err)
	}
	if err := a.env.Unapply(writers); err != nil {
		return state.Failure(err)
	}
	restart := func(units []string) error {
		for _, unit := range units {
			revive(ctx, a, config.Unit(unit))
		}
		return context.Cause(ctx)
	}
	isWhole, err := files.Undo(undo.Update, ledger.Observer{Note: a.noteOnFile, Restart: restart})
	if err != nil || !undo.IsFinal {
		return err
	}
	values, err := files.Drop(undo.Update)
	if err != nil || !isWhole || !undo.IsEnough {
		return state.Failure(err) // the steps write the files again, from their sources
	}
	return state.Failure(a.env.Reinstate(values))
}

// revive restarts a unit, and starts one that the update's restart has ended.
// A failure must not keep the rest from being rolled back, and the ready phase finds it.
func revive(ctx context.Context, a *attempt, unit config.Unit) {
	err := a.units().Restart(ctx, string(unit), false)
	if err == nil && a.env.IsMarked(runningKey(unit)) {
		err = a.units().Start(ctx, string(unit))
	}
	if err == nil {
		err = a.env.Mark([]string{runningKey(unit), restartKey(hostPhase, unit), restartKey(servicesPhase, unit)}, false)
	}
	if err != nil {
		a.Emit(engine.Warning{Step: a.step.Label, Message: fmt.Sprintf("%s with its earlier files: %v", unit, err)})
	}
}
