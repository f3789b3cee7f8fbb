package steps

import (
	"cmp"
	"context"
	"slices"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
)

// restartKind restarts the units that files name, once for all files of a phase, and checks them in the ready phase.
//
// A file marks its units in the state before it changes, so no crash between the two steps loses the restart.
var restartKind = kind{steps: restartSteps}

func restartSteps(env *Env) []*Step {
	var steps []*Step
	var all []config.Unit
	for _, phase := range []string{hostPhase, servicesPhase} {
		for _, unit := range unitsToRestart(env.Config, phase) {
			steps = append(steps, restartStep(phase, unit))
			if !slices.Contains(all, unit) {
				all = append(all, unit)
			}
		}
	}
	for _, unit := range all {
		steps = append(steps, unitHealthStep(unit))
	}
	return steps
}

func unitsToRestart(cfg *config.Config, phase string) []config.Unit {
	var units []config.Unit
	for _, file := range config.Applying(cfg.Host.Files) {
		for _, unit := range file.Restarts() {
			if cmp.Or(file.Phase, hostPhase) == phase && !slices.Contains(units, unit) {
				units = append(units, unit)
			}
		}
	}
	return units
}

func restartKey(phase string, unit config.Unit) string {
	return "restart " + phase + " " + string(unit)
}

func restartStep(phase string, unit config.Unit) *Step {
	key := restartKey(phase, unit)
	return &Step{
		Label:    engine.Label{Phase: phase, Name: "restart " + string(unit)},
		Summary:  "restart it, if it runs and a file of it has changed",
		Key:      key,
		Value:    "restart",
		identity: key,
		reason:   bootstrap.UnitFailed,
		serves:   unit,
		run: func(ctx context.Context, a *attempt) (engine.Result, error) {
			if !a.env.IsMarked(key) {
				return engine.Done, nil
			}
			if err := restartUnit(ctx, a, unit); err != nil {
				return engine.Failed, err
			}
			return done(state.Failure(a.env.Mark([]string{key}, false)))
		},
	}
}

// runningKey is marked while a unit that was running has not come back from its restart.
func runningKey(unit config.Unit) string { return "running " + string(unit) }

func restartUnit(ctx context.Context, a *attempt, unit config.Unit) error {
	mayNeedReviving := a.env.UpdateNumber != 0 && a.units().IsRunning(ctx, string(unit))
	if mayNeedReviving {
		if err := a.env.Mark([]string{runningKey(unit)}, true); err != nil {
			return state.Failure(err)
		}
	}
	// A kubelet keeps crashing until its node has joined. The ready phase checks it then.
	awaitsJoin := unit == "kubelet.service" && a.env.Config.Join != nil && !a.env.IsUpdate
	if err := a.units().Restart(ctx, string(unit), !awaitsJoin); err != nil || !mayNeedReviving {
		return err
	}
	return state.Failure(a.env.Mark([]string{runningKey(unit)}, false))
}

// unitHealthStep is for a unit that started only after its file was written, and so was not restarted.
func unitHealthStep(unit config.Unit) *Step {
	key := "health " + string(unit)
	return &Step{
		Label:     engine.Label{Phase: readyPhase, Name: string(unit)},
		Summary:   "check that it has not failed with its files",
		Key:       key,
		Value:     "health",
		EveryBoot: true,
		identity:  key,
		reason:    bootstrap.UnitFailed,
		serves:    unit,
		run: func(ctx context.Context, a *attempt) (engine.Result, error) {
			return done(a.units().CheckUnit(ctx, string(unit)))
		},
	}
}

// markRestarts returns what a file must do before it changes, or nil.
func (a *attempt) markRestarts() func() error {
	var keys []string
	for _, unit := range a.step.restarts {
		keys = append(keys, restartKey(a.step.Phase, unit))
	}
	if keys == nil {
		return nil
	}
	return func() error { return state.Failure(a.env.Mark(keys, true)) }
}
