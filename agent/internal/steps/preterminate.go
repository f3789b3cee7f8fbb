package steps

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

// preterminateKind downloads the scripts of a teardown while there is time and a network, and runs them when it comes.
var preterminateKind = kind{steps: preterminateSteps}

func preterminateSteps(env *Env) []*Step {
	var steps []*Step
	for _, script := range env.Config.Actions.Preterminate {
		var keeper *Step
		if script.Script != "" && !script.Script.IsLocal() && !script.Skipped() {
			keeper = keepStep(env, script)
			steps = append(steps, keeper)
		}
		if env.Termination == "" {
			continue
		}
		step := scriptStep(env, preterminate, script)
		step.EveryBoot = true
		step.mayFail = true
		step.Downloads = nil
		if keeper != nil {
			step.kept = keeper.kept
		}
		steps = append(steps, applying(script.Conditional, step))
	}
	return steps
}

// refetched ends the name of a script that an update has fetched again, until that update is done.
const refetched = ".new"

// keepStep names the file after its source, so that an update which fails leaves that of the config in force.
func keepStep(env *Env, script config.Step) *Step {
	download := downloadOf(script.Script, script.SHA256, script.Headers)
	download.accept = fetch.AcceptScript
	name := fields{"source": download.located(env), "sha256": strings.ToLower(script.SHA256)}.digest()
	step := &Step{
		Label:     engine.Label{Phase: hostPhase, Name: "keep " + cmp.Or(script.Name, scriptName(script))},
		Summary:   "download " + redact.URL(script.Script.String()) + " for the teardown",
		Key:       "preterminate " + name,
		Value:     name,
		Forced:    true,
		Downloads: []*Download{download},
		identity:  "keep " + script.Identity(),
		configKey: "actions." + preterminate,
		reason:    bootstrap.StateUnusable,
		kept:      env.Root.Path(layout.Preterminate, name),
	}
	step.run = func(context.Context, *attempt) (engine.Result, error) {
		content, err := env.Disk.Read(download.Path)
		if err != nil {
			return engine.Failed, err
		}
		path := step.kept
		if kept, _ := env.Disk.List(filepath.Dir(path)); env.IsUpdate && slices.Contains(kept, name) {
			path += refetched
		}
		return done(env.Disk.WriteSync(path, content, 0o600))
	}
	return step
}

func installKept(a *attempt, script config.Step, at string) error {
	err := a.env.Effects.InstallScriptFile(a.step.kept, at)
	if err == nil {
		return a.env.CheckCopy(a.step.kept, script.SHA256)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return bootstrap.Failf(bootstrap.DownloadNotFound, "the bootstrap had not downloaded it yet").
			WithHint("Write it with run, or put it into the image.")
	}
	return state.Failure(err)
}

// SettleKeptScripts leaves those of the plan in force. Unless the last update was rolled back, its downloads count.
// It ignores errors: the next call tries again.
func SettleKeptScripts(env *Env, plan Plan, rolledBack bool) {
	names, _ := env.Disk.List(env.Root.Path(layout.Preterminate))
	for _, name := range names {
		path := env.Root.Path(layout.Preterminate, name)
		final, isRefetched := strings.CutSuffix(path, refetched)
		isPlanned := slices.ContainsFunc(plan, func(step *Step) bool { return step.kept == final })
		switch {
		case !isPlanned || isRefetched && rolledBack:
			_ = env.Disk.Remove(path)
		case isRefetched:
			_ = env.Disk.Rename(path, final)
		}
	}
}
