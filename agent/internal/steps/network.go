package steps

import (
	"context"
	"fmt"
	"strings"

	"github.com/nodeboot/nodeboot/agent/internal/state"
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

// networkSteps also has a step for each setting that the machine had and the config has dropped.
func networkSteps(env *Env) []*Step {
	network := env.Config.Network
	var steps []*Step
	add := func(key string, wanted bool, set func(*Env) *Step, remove func(context.Context, *attempt) error) {
		_, had := env.Has["network."+key]
		switch {
		case wanted:
			steps = append(steps, networkStep(env, key, "set", set(env)))
		case had:
			run := func(ctx context.Context, a *attempt) (engine.Result, error) { return done(remove(ctx, a)) }
			removal := &Step{Value: "removed", Summary: "remove what an earlier config has set", run: run}
			steps = append(steps, networkStep(env, key, "", removal))
		}
	}
	add("hosts", len(network.Hosts) > 0, hostsStep, func(_ context.Context, a *attempt) error {
		return a.host().SetHosts(nil)
	})
	add("proxy", network.Proxy != nil, proxyStep, func(ctx context.Context, a *attempt) error {
		return a.host().RemoveProxy(ctx, a.Number > 1)
	})
	add("trust", len(network.Trust) > 0, trustStep, func(ctx context.Context, a *attempt) error {
		return a.host().Trust(ctx, nil, a.Number > 1)
	})
	return steps
}

// networkStep fills in what all of them share. Its setting says only whether the machine has any such thing.
func networkStep(env *Env, key, setting string, step *Step) *Step {
	step.Label = engine.Label{Phase: hostPhase, Name: key}
	step.Key = key
	step.EveryBoot = true
	step.Settings = state.Settings{"network." + key: {Digest: setting}}
	step.identity = key + env.Config.Digest()
	step.reason = bootstrap.HostSetupFailed
	apply := step.run
	step.run = func(ctx context.Context, a *attempt) (engine.Result, error) {
		// Recorded first, so that a later config removes even what a failed attempt has left.
		if err := a.keepSettings(true); err != nil {
			return engine.Failed, err
		}
		return apply(ctx, a)
	}
	return step
}

func hostsStep(env *Env) *Step {
	entries := env.Config.Network.Hosts
	var lines []string
	for _, entry := range entries {
		lines = append(lines, entry.IP+" "+strings.Join(entry.Names, " "))
	}
	return &Step{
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
		Value:   fields{"kind": "trust", "certificates": strings.Join(certificates, "")}.digest(),
		Summary: fmt.Sprintf("add %d CAs to the system's trust store", len(cas)),
		run: func(ctx context.Context, a *attempt) (engine.Result, error) {
			return done(a.host().Trust(ctx, certificates, a.Number > 1))
		},
	}
}
