package steps

import (
	"context"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/loader"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/host"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
)

// registryKind gives containerd and Docker the CAs of registries.
var registryKind = kind{steps: registrySteps}

func registrySteps(env *Env) []*Step {
	var steps []*Step
	for _, registry := range env.Config.Host.Registries {
		steps = append(steps, applying(registry.Conditional, registryStep(env, registry)))
	}
	return steps
}

func registryStep(env *Env, registry config.Registry) *Step {
	ca := registry.CA
	download := downloadOf(ca.Source, ca.SHA256, ca.Headers)
	value := fields{"content": ca.Content, "source": download.located(env), "sha256": strings.ToLower(ca.SHA256)}
	step := &Step{
		Label:    engine.Label{Phase: hostPhase, Name: "registry " + registry.Host},
		Summary:  "give containerd and Docker its CA",
		Key:      "registry " + registry.Host,
		Value:    value.digest(),
		Forced:   true,
		identity: registry.Identity(),
		reason:   bootstrap.HostSetupFailed,
		run: func(ctx context.Context, a *attempt) (engine.Result, error) {
			return done(trustRegistry(ctx, a, registry))
		},
	}
	for _, path := range host.RegistryFiles(registry.Host) {
		step.Areas = append(step.Areas, state.Area{Path: path})
	}
	if ca.Source != "" {
		step.Downloads = []*Download{download}
	}
	return step
}

func trustRegistry(ctx context.Context, a *attempt, registry config.Registry) (err error) {
	text := []byte(registry.CA.Content)
	if len(a.step.Downloads) > 0 {
		if text, err = a.env.Disk.Read(a.step.Downloads[0].Path); err != nil {
			return err
		}
	}
	certificates, err := loader.ParseCertificates(registry.CA, text)
	if err != nil {
		return err
	}
	return a.host().TrustRegistry(ctx, registry.Host, certificates)
}
