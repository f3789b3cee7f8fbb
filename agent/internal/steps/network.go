package steps

import (
	"context"
	"fmt"
	"slices"
	"strings"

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
	leftovers: func(runner program.Runner) []string { return host.DescribeNetwork(runner.Root) },
}

func networkSteps(env *Env) []*Step {
	network := env.Config.Network
	return slices.Concat(
		part{name: "network.hosts", wanted: len(network.Hosts) > 0, set: hostsStep, remove: removeHosts}.steps(env),
		part{name: "network.proxy", wanted: network.Proxy != nil, set: proxyStep, remove: removeProxy}.steps(env),
		part{name: "network.trust", wanted: len(network.Trust) > 0, set: trustStep, remove: removeTrust}.steps(env),
	)
}

func removeHosts(ctx context.Context, a *attempt) (engine.Result, error) {
	return done(a.host().SetHosts(ctx, nil))
}

func removeProxy(ctx context.Context, a *attempt) (engine.Result, error) {
	return done(a.host().RemoveProxy(ctx, a.Number > 1))
}

func removeTrust(ctx context.Context, a *attempt) (engine.Result, error) {
	return done(a.host().Trust(ctx, nil, a.Number > 1))
}

func hostsStep(env *Env) *Step {
	entries := env.Config.Network.Hosts
	var lines []string
	for _, entry := range entries {
		lines = append(lines, entry.IP+" "+strings.Join(entry.Names, " "))
	}
	return &Step{
		EveryBoot: true,
		Value:     fields{"lines": strings.Join(lines, "\n")}.digest(),
		Summary:   fmt.Sprintf("write %d entries to /etc/hosts", len(entries)),
		run: func(ctx context.Context, a *attempt) (engine.Result, error) {
			return done(a.host().SetHosts(ctx, entries))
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
		Value:     value.digest(),
		EveryBoot: true,
		Forced:    true,
		Summary:   "give containerd, Docker and the kubelet the proxy",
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
		EveryBoot: true,
		Value:     fields{"kind": "trust", "certificates": strings.Join(certificates, "")}.digest(),
		Summary:   fmt.Sprintf("add %d CAs to the system's trust store", len(cas)),
		run: func(ctx context.Context, a *attempt) (engine.Result, error) {
			return done(a.host().Trust(ctx, certificates, a.Number > 1))
		},
	}
}
