package steps

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

const (
	// targetTimeout bounds the wait on an instance that is in no group, and so never gets a target lifecycle state.
	targetTimeout = 30 * time.Second
	targetPause   = 250 * time.Millisecond
)

// warmPoolKind pauses an instance of a warm pool before it joins, since it is about to be stopped.
var warmPoolKind = kind{steps: warmPoolSteps}

func warmPoolSteps(env *Env) []*Step {
	if !env.Config.UsesAutoScaling() {
		return nil
	}
	return []*Step{{
		Label:    engine.Label{Phase: joinPhase, Name: "in-service"},
		Summary:  "stop here if the instance is bound for a warm pool",
		identity: "in-service",
		reason:   bootstrap.MetadataUnavailable,
		run:      pauseIfWarm,
	}}
}

func pauseIfWarm(ctx context.Context, a *attempt) (engine.Result, error) {
	target, err := awaitLifecycleTarget(ctx, a.env)
	switch {
	case err != nil:
		return engine.Failed, err
	case strings.HasPrefix(target, "Warmed:"):
		return engine.Paused, nil
	case target == "" && a.env.Cloud == cloud.AWS:
		message := fmt.Sprintf("no target lifecycle state after %v, so this instance counts as in service", targetTimeout)
		a.Emit(engine.Warning{Step: a.step.Label, Message: message})
	}
	return engine.Done, nil
}

// awaitLifecycleTarget waits for the item, which Auto Scaling may set only after the instance has booted.
func awaitLifecycleTarget(ctx context.Context, env *Env) (string, error) {
	giveUp := time.Now().Add(targetTimeout)
	for {
		target, err := env.Metadata.LifecycleTarget(ctx)
		if err != nil || target != "" || env.Cloud != cloud.AWS || time.Now().After(giveUp) {
			return target, err
		}
		if err := retry.Sleep(ctx, targetPause); err != nil {
			return "", err
		}
	}
}
