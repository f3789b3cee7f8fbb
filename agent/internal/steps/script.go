package steps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/fetch"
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
		Label:      engine.Label{Phase: phase, Name: cmp.Or(script.Name, scriptName(script)), Script: true},
		Summary:    summarize(script),
		EveryBoot:  script.EveryBoot(),
		identity:   script.Identity(),
		reason:     bootstrap.ScriptFailed,
		retry:      retrying(script.Retries, script.RetryDelay),
		mayFail:    script.OnFailure == "warn",
		getsEnv:    true,
		variables:  script.Env,
		scriptName: script.Name,
		producers:  config.Producers(env.Config, script.Definition),
		configKey:  "actions." + phase,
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
		step.Downloads = []*Download{downloadOf(script.Script, script.SHA256, script.Headers)}
		step.Downloads[0].accept = fetch.AcceptScript
	}
	watch := new(rebootWatch)
	step.run = func(ctx context.Context, a *attempt) (engine.Result, error) {
		return attemptScript(ctx, a, script, watch)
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
		hasConditions := slices.ContainsFunc(scripts, func(s config.Step) bool { return s.When != nil })
		for _, script := range scripts {
			step := scriptStep(env, phase, script)
			step.conditional = hasConditions
			steps = append(steps, applying(script.Conditional, step))
		}
	}
	return steps
}

// attemptScript runs a script, and reads a wish for a reboot out of how it has ended.
func attemptScript(ctx context.Context, a *attempt, script config.Step, watch *rebootWatch) (engine.Result, error) {
	script, err := withOutputs(a.env, script)
	if err != nil {
		return engine.Failed, err
	}
	mayReboot := !a.step.EveryBoot && !a.step.IsPostupdate()
	watch.start(a.env)
	outputs, err := runScript(ctx, a, script)
	if exit, exited := errors.AsType[*actions.ExitError](err); exited && exit.Code == actions.ExitReboot {
		if mayReboot {
			return engine.Reboot, nil
		}
		const message = "it exited with code %d to ask for a reboot, which only a step that runs once may do"
		err = bootstrap.Failf(bootstrap.RebootRefused, message, exit.Code)
	}
	if err != nil && a.step.mayFail && mayReboot && watch.takeOver(ctx, a) {
		return engine.DoneThenReboot, err
	}
	if err != nil {
		return engine.Failed, err
	}
	a.SetOutputs(outputs)
	if mayReboot && watch.takeOver(ctx, a) {
		return engine.DoneThenReboot, nil
	}
	if script.Reboot {
		return engine.DoneThenReboot, nil
	}
	if !watch.scheduled(a.env).IsZero() {
		a.Emit(engine.Warning{Step: a.step.Label, Message: "a reboot has been scheduled, which this step cannot wait for"})
	}
	return engine.Done, nil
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
	if script.User != "" {
		summary += ", as " + script.User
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
