package steps

import (
	"context"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
)

// unitKind enables and starts systemd units. doctor does not look for them, since an earlier step may write them.
var unitKind = kind{steps: unitSteps}

func unitSteps(env *Env) []*Step {
	var steps []*Step
	for _, unit := range env.Config.Services.Units {
		name := string(unit)
		steps = append(steps, &Step{
			Label:    engine.Label{Phase: servicesPhase, Name: name},
			Summary:  "enable and start it",
			identity: name,
			reason:   bootstrap.UnitFailed,
			run: func(ctx context.Context, a *attempt) (engine.Result, error) {
				return done(a.units().StartUnit(ctx, name))
			},
		})
	}
	return steps
}
