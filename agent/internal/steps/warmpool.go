package steps

import (
	"context"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
)

// warmPoolKind pauses an instance of a warm pool before it joins, since it is about to be stopped.
var warmPoolKind = kind{steps: warmPoolSteps}

func warmPoolSteps(env *Env) []*Step {
	if !slices.ContainsFunc(env.Config.Report, func(r config.Reporter) bool { return r.AutoScaling != nil }) {
		return nil
	}
	return []*Step{{
		Label:    engine.Label{Phase: joinPhase, Name: "in-service"},
		Summary:  "stop here if the instance is bound for a warm pool",
		identity: "in-service",
		reason:   bootstrap.MetadataUnavailable,
		run: func(ctx context.Context, _ *attempt) (engine.Result, error) {
			target, err := env.Metadata.LifecycleTarget(ctx)
			if strings.HasPrefix(target, "Warmed:") {
				return engine.Paused, nil
			}
			return done(err)
		},
	}}
}
