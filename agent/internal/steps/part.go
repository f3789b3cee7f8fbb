package steps

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
)

// part is a key of the config that is one resource, and that is taken off the machine when the config drops it.
type part struct {
	// name is the key's, such as network.proxy. The setting of that name says whether the machine has the part at all.
	name   string
	wanted bool
	// set returns the step that sets it, and remove takes it off the machine.
	set    func(*Env) *Step
	remove runFunc
}

func (p part) steps(env *Env) []*Step {
	_, key, _ := strings.Cut(p.name, ".")
	if p.wanted {
		step := p.set(env)
		step.Label = engine.Label{Phase: hostPhase, Name: key}
		step.Key = key
		step.Settings = state.Settings{p.name: {Digest: "set"}}
		step.identity = key + env.Config.Digest()
		step.reason = bootstrap.HostSetupFailed
		step.run = withSettingsFirst(step.run)
		return []*Step{step}
	}
	if _, had := env.Has[p.name]; had {
		return []*Step{removalStep(key, p.name, p.remove)}
	}
	return nil
}

// removalStep runs once. It stays in later plans as a finished step, so that the ids of the others do not change.
func removalStep(key, setting string, remove runFunc) *Step {
	return &Step{
		Label:    engine.Label{Phase: hostPhase, Name: "remove " + key},
		Summary:  "remove what an earlier config has set",
		Key:      key,
		Value:    "removed",
		Settings: state.Settings{setting: {}},
		identity: "remove " + key,
		reason:   bootstrap.HostSetupFailed,
		run:      withSettingsFirst(remove),
	}
}

// withSettingsFirst lets a later config remove even what a failed attempt has left.
func withSettingsFirst(run runFunc) runFunc {
	return func(ctx context.Context, a *attempt) (engine.Result, error) {
		if err := a.keepSettings(true); err != nil {
			return engine.Failed, err
		}
		return run(ctx, a)
	}
}

// droppedEntries names the entries of a list that the machine has had, and that are not among those wanted.
func droppedEntries(env *Env, list string, wanted []string) []string {
	var dropped []string
	for _, setting := range slices.Sorted(maps.Keys(env.Has)) {
		if name, isEntry := strings.CutPrefix(setting, list+" "); isEntry && !slices.Contains(wanted, name) {
			dropped = append(dropped, name)
		}
	}
	return dropped
}
