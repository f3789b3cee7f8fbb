package steps

import (
	"context"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/ledger"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
)

// pruneKind removes the files that the config no longer has: after those of a phase, and before its restarts.
var pruneKind = kind{steps: pruneSteps}

func pruneSteps(env *Env) []*Step {
	if !env.Config.Update.Prune {
		return nil
	}
	steps := []*Step{pruneStep(hostPhase)}
	isLateTree := func(file config.File) bool { return file.Phase == servicesPhase && file.IsTree() }
	if slices.ContainsFunc(config.Applying(env.Config.Host.Files), isLateTree) {
		steps = append(steps, pruneStep(servicesPhase))
	}
	return steps
}

func pruneStep(phase string) *Step {
	return &Step{
		Label:    engine.Label{Phase: phase, Name: "prune"},
		Summary:  "remove the files that have left the config",
		Key:      "prune " + phase,
		Value:    "prune",
		Forced:   true,
		identity: "prune",
		reason:   bootstrap.HostSetupFailed,
		prunes:   true,
	}
}

// completePrunes has each prune follow any change to the files, and spare all that the plan writes.
func completePrunes(plan Plan) {
	for _, step := range plan {
		if !step.prunes {
			continue
		}
		value := fields{"step": step.Value}
		for _, other := range plan.withAreas() {
			value[other.Key] = other.Value
		}
		step.Value = value.digest()
		step.run = func(ctx context.Context, a *attempt) (engine.Result, error) { return done(prune(ctx, a, plan)) }
	}
}

func prune(ctx context.Context, a *attempt, plan Plan) error {
	wanted := map[string]bool{}
	for _, step := range plan {
		wanted[step.Key] = true
		for _, area := range step.Areas {
			if step.configKey != filesKey { // the ledger does not have these
				wanted[a.env.Root.Path(area.Path)] = true
			}
		}
	}
	restart := func(units []string) error {
		for _, unit := range units {
			if err := restartAfterPrune(ctx, a, unit, wanted); err != nil {
				return err
			}
		}
		return nil
	}
	isWanted := func(keyOrPath string) bool { return wanted[keyOrPath] }
	return a.env.Ledger.Prune(writerOf(a.env, a.step), isWanted, ledger.Observer{Note: a.noteOnFile, Restart: restart})
}

// restartAfterPrune leaves a unit to its own step if the plan has one, so that it restarts once.
func restartAfterPrune(ctx context.Context, a *attempt, unit string, planned map[string]bool) error {
	if key := restartKey(a.step.Phase, config.Unit(unit)); planned[key] {
		return state.Failure(a.env.Mark([]string{key}, true))
	}
	return restartUnit(ctx, a, config.Unit(unit))
}

// noteOnFile names a path as the config does, also under a root.
func (a *attempt) noteOnFile(message string) {
	a.note(strings.Replace(message, string(a.env.Root), "", 1))
}
