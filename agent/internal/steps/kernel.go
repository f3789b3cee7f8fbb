package steps

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/host"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
)

// moduleKind loads kernel modules, on every boot.
var moduleKind = kind{
	steps:     moduleSteps,
	checks:    moduleChecks,
	undo:      func(_ context.Context, runner program.Runner) error { return host.ForgetModules(runner.Root) },
	leftovers: func(runner program.Runner) []string { return host.DescribeModules(runner.Root) },
}

func moduleNames(cfg *config.Config) []string {
	var names []string
	for _, module := range config.Applying(cfg.Host.Modules) {
		if !slices.Contains(names, module.Name) {
			names = append(names, module.Name)
		}
	}
	return names
}

func moduleSteps(env *Env) []*Step {
	names := moduleNames(env.Config)
	set := func(*Env) *Step {
		return &Step{
			Summary:   "load " + strings.Join(names, ", "),
			Value:     fields{"names": strings.Join(names, " ")}.digest(),
			EveryBoot: true,
			run: func(ctx context.Context, a *attempt) (engine.Result, error) {
				return done(host.LoadModules(ctx, a.host(), names))
			},
		}
	}
	remove := func(context.Context, *attempt) (engine.Result, error) { return done(host.ForgetModules(env.Root)) }
	steps := part{name: "host.modules", wanted: len(names) > 0, set: set, remove: remove}.steps(env)
	if len(steps) == 0 && len(env.Config.Host.Modules) > 0 {
		return []*Step{{Label: engine.Label{Phase: hostPhase, Name: "modules"}, Skipped: true}}
	}
	return steps
}

func moduleChecks(env *Env) []Check {
	var checks []Check
	for _, name := range moduleNames(env.Config) {
		find := func(ctx context.Context) (string, error) {
			_, err := program.Runner{Root: env.Root}.Output(ctx, "modprobe", "--dry-run", name)
			if err != nil {
				return "", bootstrap.AsFailure(err, bootstrap.HostSetupFailed).
					WithHint("Install the module, and kmod, in the image.")
			}
			return "can be loaded", nil
		}
		checks = append(checks, Check{"module " + name, bootstrap.HostSetupFailed, find})
	}
	return checks
}

// sysctlKind sets kernel parameters, on every boot: a later file in sysctl.d may have set them otherwise.
var sysctlKind = kind{
	steps:     sysctlSteps,
	checks:    sysctlChecks,
	undo:      func(_ context.Context, runner program.Runner) error { return host.ForgetSysctl(runner) },
	leftovers: func(runner program.Runner) []string { return host.DescribeSysctl(runner.Root) },
}

func sysctlSteps(env *Env) []*Step {
	remove := func(_ context.Context, a *attempt) (engine.Result, error) {
		return done(host.ForgetSysctl(a.runner(nil)))
	}
	return part{name: "host.sysctl", wanted: len(env.Config.Host.Sysctl) > 0, set: sysctlStep, remove: remove}.steps(env)
}

func sysctlStep(env *Env) *Step {
	parameters := env.Config.Host.Sysctl
	return &Step{
		Summary:   "set " + strings.Join(slices.Sorted(maps.Keys(parameters)), ", "),
		Value:     env.valueOfTexts(parameters),
		EveryBoot: true,
		Forced:    true,
		reads:     parameters,
		run: func(ctx context.Context, a *attempt) (engine.Result, error) {
			values, mode, err := env.revealAll(ctx, parameters)
			if err != nil {
				return engine.Failed, err
			}
			for name, value := range values {
				if !config.IsSysctlValue(value) {
					return engine.Failed, fmt.Errorf("the secret for %s is not one line", name)
				}
			}
			return done(host.SetSysctl(ctx, a.host(), values, mode))
		},
	}
}

func sysctlChecks(env *Env) []Check {
	var checks []Check
	for _, name := range slices.Sorted(maps.Keys(env.Config.Host.Sysctl)) {
		find := func(context.Context) (string, error) {
			_, err := os.Stat(env.Root.Find(host.SysctlPath(name)))
			isNotLoaded := func(module string) bool { return !host.IsLoaded(env.Root, module) }
			switch {
			case err == nil:
				return "exists", nil
			case slices.ContainsFunc(moduleNames(env.Config), isNotLoaded):
				return "does not exist yet, and may come with one of host.modules", nil
			}
			return "", host.NoSuchSysctl(name)
		}
		checks = append(checks, Check{"sysctl " + name, bootstrap.HostSetupFailed, find})
	}
	return checks
}
