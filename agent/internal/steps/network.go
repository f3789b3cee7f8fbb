package steps

import (
	"context"
	"fmt"
	"strings"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/host"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
)

// networkKind hands the network on to the rest of the machine, on every boot: cloud-init may rewrite /etc/hosts.
var networkKind = kind{
	steps: networkSteps,
	undo: func(ctx context.Context, runner program.Runner) error {
		return host.Host{Runner: runner}.ForgetNetwork(ctx)
	},
}

func networkSteps(env *Env) []*Step {
	network := env.Config.Network
	var steps []*Step
	if len(network.Hosts) > 0 {
		steps = append(steps, hostsStep(env))
	}
	if network.Proxy != nil {
		steps = append(steps, proxyStep(env))
	}
	if len(network.Trust) > 0 {
		steps = append(steps, trustStep(env))
	}
	for _, step := range steps {
		step.Phase = hostPhase
		step.Name = step.Key
		step.EveryBoot = true
		step.identity = step.Key + env.Config.Digest()
		step.reason = bootstrap.HostSetupFailed
	}
	return steps
}

func hostsStep(env *Env) *Step {
	entries := env.Config.Network.Hosts
	var lines []string
	for _, entry := range entries {
		lines = append(lines, entry.IP+" "+strings.Join(entry.Names, " "))
	}
	return &Step{
		Key:     "hosts",
		Value:   fields{"lines": strings.Join(lines, "\n")}.digest(),
		Summary: fmt.Sprintf("write %d entries to /etc/hosts", len(entries)),
		run: func(_ context.Context, a *attempt) (engine.Result, error) {
			return done(a.host().SetHosts(entries))
		},
	}
}

func proxyStep(env *Env) *Step {
	settings := env.Config.Network.Proxy
	value := fields{
		"http":    env.located(settings.HTTP),
		"https":   env.located(settings.HTTPS),
		"noProxy": strings.Join(settings.NoProxy, ","),
	}
	return &Step{
		Key:     "proxy",
		Value:   value.digest(),
		Forced:  true,
		Summary: "give containerd, Docker and the kubelet the proxy",
		run: func(ctx context.Context, a *attempt) (engine.Result, error) {
			proxy, err := env.Proxy(ctx)
			if err != nil {
				return engine.Failed, err
			}
			return done(a.host().SetProxy(ctx, proxy.Env(), a.Number > 1))
		},
	}
}

func trustStep(env *Env) *Step {
	cas := env.Config.Network.Trust
	var certificates []string
	for _, ca := range cas {
		certificates = append(certificates, env.Saved.Trust[ca.Identity()]...)
	}
	return &Step{
		Key:     "trust",
		Value:   fields{"kind": "trust", "certificates": strings.Join(certificates, "")}.digest(),
		Summary: fmt.Sprintf("add %d CAs to the system's trust store", len(cas)),
		run: func(ctx context.Context, a *attempt) (engine.Result, error) {
			return done(a.host().Trust(ctx, certificates, a.Number > 1))
		},
	}
}
