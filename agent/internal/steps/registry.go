package steps

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/loader"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/host"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
)

// registryKind gives containerd and Docker the CAs of registries, and containerd their mirrors.
var registryKind = kind{
	steps:     registrySteps,
	checks:    registryChecks,
	undo:      func(_ context.Context, runner program.Runner) error { return host.ForgetMirrors(runner.Root) },
	leftovers: func(runner program.Runner) []string { return host.DescribeMirrors(runner.Root) },
}

// registriesKey starts the name of the setting which says that a registry has mirrors.
const registriesKey = "host.registries"

func registrySteps(env *Env) []*Step {
	var steps []*Step
	var wanted []string
	earlier := map[string]config.Registry{}
	for _, registry := range env.Config.Host.Registries {
		if !registry.Skipped() {
			registry = overRegistry(earlier[registry.Host], registry)
			earlier[registry.Host] = registry
			wanted = append(wanted, registry.Host)
		}
		steps = append(steps, applying(registry.Conditional, registryStep(env, registry)))
	}
	for _, name := range droppedEntries(env, registriesKey, wanted) {
		remove := func(ctx context.Context, a *attempt) (engine.Result, error) {
			return done(host.SetMirrors(ctx, a.host(), name, ""))
		}
		steps = append(steps, removalStep("registry "+name, registriesKey+" "+name, remove))
	}
	return steps
}

// overRegistry lets one layer give the CA of a host, and another its mirrors.
func overRegistry(earlier, later config.Registry) config.Registry {
	if !later.HasCA() {
		later.CA = earlier.CA
	}
	later.Mirrors = cmp.Or(later.Mirrors, earlier.Mirrors)
	return later
}

func registryStep(env *Env, registry config.Registry) *Step {
	ca := registry.CA
	download := downloadOf(ca.Source, ca.SHA256, ca.Headers)
	mirrors := host.HostsTOML(registry, config.Applying(env.Config.Host.Registries))
	value := fields{
		"content": ca.Content,
		"source":  download.located(env),
		"sha256":  strings.ToLower(ca.SHA256),
		"mirrors": mirrors,
	}
	step := &Step{
		Label:     engine.Label{Phase: hostPhase, Name: "registry " + registry.Host},
		Key:       "registry " + registry.Host,
		Value:     cmp.Or(value.digest(), "empty"),
		Forced:    true,
		identity:  registry.Identity(),
		configKey: registriesKey,
		reason:    bootstrap.HostSetupFailed,
		run: withSettingsFirst(func(ctx context.Context, a *attempt) (engine.Result, error) {
			if registry.HasCA() {
				if err := trustRegistry(ctx, a, registry); err != nil {
					return engine.Failed, err
				}
			}
			return done(host.SetMirrors(ctx, a.host(), registry.Host, mirrors))
		}),
	}
	var does []string
	if registry.HasCA() {
		does = append(does, "give containerd and Docker its CA")
		for _, path := range host.RegistryFiles(registry.Host) {
			step.Areas = append(step.Areas, state.Area{Path: path})
		}
	}
	setting := registriesKey + " " + registry.Host
	if mirrors != "" {
		does = append(does, "pull its images from "+strings.Join(registry.MirrorURLs(), ", "))
		step.Areas = append(step.Areas, state.Area{Path: host.MirrorsFile(registry.Host)})
		step.Settings = state.Settings{setting: {Digest: "set"}}
	} else if _, had := env.Has[setting]; had {
		step.Settings = state.Settings{setting: {}}
	}
	step.Summary = strings.Join(does, ", and ")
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
	return host.TrustRegistry(ctx, a.host(), registry.Host, certificates)
}

// registryChecks asks containerd, since without its config_path the mirrors would silently go unused.
func registryChecks(env *Env) []Check {
	hasMirrors := func(r config.Registry) bool { return len(r.MirrorURLs()) > 0 }
	if !slices.ContainsFunc(config.Applying(env.Config.Host.Registries), hasMirrors) {
		return nil
	}
	check := func(ctx context.Context) (string, error) {
		settings, err := program.Runner{Root: env.Root}.Output(ctx, "containerd", "config", "dump")
		writesConfig := func(f config.File) bool { return strings.HasPrefix(string(f.Path), "/etc/containerd") }
		isEKS := env.Config.Join != nil && env.Config.Join.EKS != nil
		switch {
		case err != nil:
			return "", bootstrap.AsFailure(err, bootstrap.HostSetupFailed).WithHint("Mirrors need containerd in the image.")
		case strings.Contains(settings, host.CertsDir):
			return "reads " + host.CertsDir, nil
		case isEKS || slices.ContainsFunc(config.Applying(env.Config.Host.Files), writesConfig):
			return "does not read " + host.CertsDir + " yet; a later step writes its config", nil
		}
		return "", bootstrap.Failf(bootstrap.HostSetupFailed, "it does not read %s", host.CertsDir).
			WithHint("Set the registry's config_path to that in /etc/containerd/config.toml.")
	}
	return []Check{{"containerd", bootstrap.HostSetupFailed, check}}
}
