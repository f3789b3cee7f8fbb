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
	leftovers: func(runner program.Runner) []string { return host.DescribeNetwork(runner.Root) },
}

// networkPart is one key of network.
type networkPart struct {
	key    string
	wanted bool
	// set returns the step that sets it, and remove takes it off the machine.
	set    func(*Env) *Step
	remove runFunc
}

// networkSteps also has a step for each part that the machine has had and the config has dropped.
func networkSteps(env *Env) []*Step {
	network := env.Config.Network
	var steps []*Step
	for _, part := range []networkPart{
		{key: "hosts", wanted: len(network.Hosts) > 0, set: hostsStep, remove: removeHosts},
		{key: "proxy", wanted: network.Proxy != nil, set: proxyStep, remove: removeProxy},
		{key: "trust", wanted: len(network.Trust) > 0, set: trustStep, remove: removeTrust},
	} {
		if part.wanted {
			steps = append(steps, part.setStep(env))
		} else if _, had := env.Has[part.setting()]; had {
			steps = append(steps, part.removeStep())
		}
	}
	return steps
}

// setting names the setting that says whether the machine has this part at all, whatever its value.
func (p networkPart) setting() string { return "network." + p.key }

func (p networkPart) setStep(env *Env) *Step {
	step := p.set(env)
	step.Label = engine.Label{Phase: hostPhase, Name: p.key}
	step.Key = p.key
	step.EveryBoot = true
	step.Settings = state.Settings{p.setting(): {Digest: "set"}}
	step.identity = p.key + env.Config.Digest()
	step.reason = bootstrap.HostSetupFailed
	step.run = withSettingsFirst(step.run)
	return step
}

// removeStep runs once. It stays in later plans as a finished step, so that the ids of the others do not change.
func (p networkPart) removeStep() *Step {
	return &Step{
		Label:    engine.Label{Phase: hostPhase, Name: "remove " + p.key},
		Summary:  "remove what an earlier config has set",
		Key:      p.key,
		Value:    "removed",
		Settings: state.Settings{p.setting(): {}},
		identity: "remove " + p.key,
		reason:   bootstrap.HostSetupFailed,
		run:      withSettingsFirst(p.remove),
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
		Value:   fields{"lines": strings.Join(lines, "\n")}.digest(),
		Summary: fmt.Sprintf("write %d entries to /etc/hosts", len(entries)),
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
