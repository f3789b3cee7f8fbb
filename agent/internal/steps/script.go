package steps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"strings"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/cloudinit"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

// scriptKind runs the user's scripts.
var scriptKind = kind{steps: scriptSteps}

func scriptsByPhase(cfg *config.Config) map[string][]config.Step {
	return map[string][]config.Step{
		preinstall:  cfg.Actions.Preinstall,
		postinstall: cfg.Actions.Postinstall,
		postupdate:  cfg.Actions.Postupdate,
	}
}

func scriptStep(env *Env, phase string, script config.Step) *Step {
	step := &Step{
		Label:     engine.Label{Phase: phase, Name: cmp.Or(script.Name, scriptName(script)), Script: true},
		Summary:   summarize(script),
		EveryBoot: script.EveryBoot(),
		identity:  script.Identity(),
		reason:    bootstrap.ScriptFailed,
		retry:     retrying(script.Retries, script.RetryDelay),
		mayFail:   script.OnFailure == "warn",
		getsEnv:   true,
		variables: script.Env,
	}
	step.order = scriptOrder{
		waits:      script.Waits(),
		before:     script.Before,
		isExplicit: script.After != nil || script.Before != "",
	}
	if script.WaitsForCloudInit() {
		step.outside = cloudInit(env, step)
	}
	if script.Script != "" && !script.Script.IsLocal() {
		step.Downloads = []*Download{downloadOf(script.Script, script.SHA256)}
	}
	step.run = func(ctx context.Context, a *attempt) (engine.Result, error) {
		return resultOf(step, script, runScript(ctx, a, script))
	}
	return step
}

func cloudInit(env *Env, step *Step) *engine.Outside {
	wait := func(ctx context.Context) error {
		note := func(message string) { env.Log.Info(step.ID+" "+step.Name+": "+message, "step", step.ID) }
		err := cloudinit.Await(ctx, program.Runner{Root: env.Root, Note: note})
		if errors.Is(err, cloudinit.ErrWaitsForUs) {
			return bootstrap.AsFailure(err, bootstrap.ConfigInvalid).
				WithHint("Take nodeboot out of runcmd, since its own unit runs it, or cloud-init out of this step's after.")
		}
		if err != nil {
			return bootstrap.AsFailure(err, bootstrap.DeadlineExceeded).
				WithHint("See what cloud-init is doing with: cloud-init status --long")
		}
		return nil
	}
	return &engine.Outside{Name: config.CloudInit, Wait: wait}
}

func scriptSteps(env *Env) []*Step {
	var steps []*Step
	for phase, scripts := range scriptsByPhase(env.Config) {
		for _, script := range scripts {
			steps = append(steps, applying(script.Conditional, scriptStep(env, phase, script)))
		}
	}
	return steps
}

// resultOf reads a wish for a reboot out of how a script ended.
func resultOf(step *Step, script config.Step, err error) (engine.Result, error) {
	exit, exited := errors.AsType[*actions.ExitError](err)
	switch {
	case err == nil && script.Reboot:
		return engine.DoneThenReboot, nil
	case !exited || exit.Code != actions.ExitReboot:
		return done(err)
	case step.EveryBoot || step.IsPostupdate():
		const message = "it exited with code %d to ask for a reboot, which only a step that runs once may do"
		return engine.Failed, bootstrap.Failf(bootstrap.RebootRefused, message, exit.Code)
	}
	return engine.Reboot, nil
}

// scriptName names a step that has no name: after its file, and never after inline text, which may hold anything.
func scriptName(script config.Step) string {
	if script.Script == "" {
		return "inline"
	}
	location, _, _ := strings.Cut(script.Script.String(), "?")
	return path.Base(redact.URL(location))
}

func summarize(script config.Step) string {
	summary := "run " + redact.URL(script.Script.String())
	if script.Script == "" {
		firstLine, rest, _ := strings.Cut(strings.TrimSpace(script.Run), "\n")
		summary = "run: " + firstLine
		if rest != "" {
			summary += " ..."
		}
	}
	if len(script.Args) > 0 {
		summary += " " + quoted(script.Args)
	}
	if script.After != nil {
		summary += ", after " + cmp.Or(strings.Join(script.After, " and "), "no other script")
	}
	if script.Before != "" {
		summary += ", before " + script.Before
	}
	if script.EveryBoot() {
		summary += ", on every boot"
	}
	if script.Reboot {
		summary += ", then reboot"
	}
	return summary
}

func quoted(words []string) string { return strings.Trim(fmt.Sprintf("%q", words), "[]") }

func runScript(ctx context.Context, a *attempt, script config.Step) error {
	variables, err := a.environment(ctx, script)
	if err != nil {
		return err
	}
	dir, err := a.env.Effects.MakeWorkDir()
	if err != nil {
		return state.Failure(err)
	}
	installed := filepath.Join(dir, strings.ReplaceAll(a.step.ID, "/", "-"))
	remove := func() { _ = a.env.Disk.Remove(installed) } // installing reports one that is in the way
	remove()
	defer remove()
	program, err := install(ctx, a, script, installed)
	if err != nil {
		return err
	}
	command := actions.Command{Path: program, Args: script.Args, Env: variables, Dir: dir, Timeout: script.Timeout}
	err = a.exec(ctx, command)
	if failure, ok := errors.AsType[*bootstrap.Failure](err); ok && failure.Cause.ExitCode != 0 {
		failure.Hint = "See its output with: nodeboot logs " + a.step.ID
	}
	return err
}

// install makes a script ready to run, at the path given unless it can run where it is, and returns where it is.
func install(ctx context.Context, a *attempt, script config.Step, at string) (string, error) {
	effects := a.env.Effects
	if script.Script == "" {
		return at, state.Failure(effects.InstallScript(script.Run, at))
	}
	if len(a.step.Downloads) > 0 {
		return at, state.Failure(effects.InstallScriptFile(a.step.Downloads[0].Path, at))
	}
	// A local script is looked for only now, since an earlier step may have made it.
	request, err := a.env.Request(ctx, config.Source{Source: script.Script, SHA256: script.SHA256})
	if err != nil {
		return "", err
	}
	if request.SHA256 == "" && !actions.NeedsInstall(request.Source) {
		return request.Source, nil
	}
	verified := at + ".copy"
	defer func() { _ = a.env.Disk.Remove(verified) }()
	request.Scratch = true
	if err := a.env.Fetcher.File(ctx, request, verified); err != nil {
		return "", err
	}
	return at, state.Failure(effects.InstallScriptFile(verified, at))
}
