package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

func (n *node) scripts() map[actions.Phase][]config.Step {
	a := n.config().Actions
	return map[actions.Phase][]config.Step{actions.Preinstall: a.Preinstall, actions.Postinstall: a.Postinstall, actions.Postupdate: a.Postupdate}
}

func (n *node) scriptSteps(phase actions.Phase) []*step {
	var steps []*step
	for _, script := range n.scripts()[phase] {
		s := &step{
			identity: script.Identity(), name: cmp.Or(script.Name, scriptName(script)), summary: summarize(script),
			everyBoot: script.EveryBoot(), retries: script.Retries, reboot: script.Reboot,
			script: true, reason: bootstrap.ScriptFailed,
		}
		if script.Script != "" && !script.Script.IsLocal() {
			s.needs = []*download{{source: config.Source{Source: script.Script, SHA256: script.SHA256}}}
		}
		mayReboot := !s.everyBoot && phase != actions.Postupdate
		s.run = func(ctx context.Context, a *attempt) error {
			err := n.runScript(ctx, a, script)
			if exit, ok := errors.AsType[*actions.ExitError](err); !ok || exit.Code != actions.ExitReboot {
				return err
			} else if !mayReboot {
				return bootstrap.Failf(bootstrap.RebootRefused, "it exited with code %d to ask for a reboot, which only a step that runs once may do", exit.Code)
			}
			return errReboot
		}
		steps = append(steps, s)
	}
	return steps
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
		first, rest, _ := strings.Cut(strings.TrimSpace(script.Run), "\n")
		if summary = "run: " + first; rest != "" {
			summary += " ..."
		}
	}
	if len(script.Args) > 0 {
		summary += " " + quoted(script.Args)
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

func (n *node) runScript(ctx context.Context, a *attempt, script config.Step) error {
	env, err := n.scriptEnv(ctx, a, script)
	if err != nil {
		return err
	}
	dir, err := n.workDir()
	if err != nil {
		return err
	}
	installed := filepath.Join(dir, strings.ReplaceAll(a.step.id, "/", "-"))
	_ = os.Remove(installed) // a crash may have left it
	defer os.Remove(installed)
	program, err := n.install(ctx, a.step, script, installed)
	if err != nil {
		return err
	}
	err = a.exec(ctx, actions.Command{Path: program, Args: script.Args, Env: env, Dir: dir, Timeout: script.Timeout})
	if failure, ok := errors.AsType[*bootstrap.Failure](err); ok && failure.Cause.ExitCode != 0 {
		failure.Hint = "See its output with: nodeboot logs " + a.step.id
	}
	return err
}

// workDir makes the private directory that scripts run from.
func (n *node) workDir() (string, error) {
	return n.workPath(), stateFailure(os.MkdirAll(n.workPath(), 0o700))
}

func (n *node) workPath() string {
	path, _ := filepath.Abs(cmp.Or(os.Getenv("NODEBOOT_WORK_DIR"), n.root.Path(layout.WorkDir))) // making it tells of a fault
	return path
}

// install makes a script ready to run, at the path given unless it can run where it is, and returns where it is.
func (n *node) install(ctx context.Context, s *step, script config.Step, at string) (string, error) {
	if script.Script == "" {
		return at, stateFailure(actions.Install(strings.NewReader(script.Run), at))
	}
	if len(s.needs) > 0 {
		return at, stateFailure(actions.InstallFile(s.needs[0].path, at))
	}
	// A local script is looked for only now, since an earlier step may have made it.
	req, err := n.request(ctx, config.Source{Source: script.Script, SHA256: script.SHA256})
	if err != nil || req.SHA256 == "" && !actions.NeedsInstall(req.Source) {
		return req.Source, err
	}
	verified := at + ".copy"
	req.Scratch = true
	defer os.Remove(verified)
	if err := n.fetcher.File(ctx, req, verified); err != nil {
		return "", err
	}
	return at, stateFailure(actions.InstallFile(verified, at))
}

// scriptEnv is the environment of a script: ours, the config's, the step's, and what nodeboot tells it.
func (n *node) scriptEnv(ctx context.Context, a *attempt, script config.Step) ([]string, error) {
	proxy, err := n.proxy(ctx)
	if err != nil {
		return nil, err
	}
	cfg, env := n.config(), slices.Concat(actions.BaseEnv(), proxy.Env(), n.kubeconfigEnv())
	own := map[string]config.Text{}
	maps.Copy(own, cfg.Env)
	maps.Copy(own, script.Env)
	for _, name := range slices.Sorted(maps.Keys(own)) {
		value, err := n.reveal(ctx, own[name])
		if err != nil {
			return nil, fmt.Errorf("env %s: %w", name, err)
		}
		env = append(env, name+"="+value)
	}
	for name, value := range map[string]string{
		"INSTANCE_ID": n.facts.ID, "INSTANCE_TYPE": n.facts.Type, "ZONE": n.facts.Zone,
		"REGION": cmp.Or(cfg.Cluster.Region, n.facts.Region), "ADDRESS": n.facts.Address, "HOSTNAME": n.facts.Hostname,
		"CLUSTER_NAME": cfg.Cluster.Name, "NODE_NAME": cfg.Node.Name, "NODE_ROLE": cfg.Node.Role, "NODE_POOL": cfg.Node.Pool,
		"PHASE": a.step.phase, "STEP": a.step.id, "ATTEMPT": strconv.Itoa(a.record.Attempts),
		"CLOUD": string(n.machine.Kind), "ROOT": string(n.root), "PID": strconv.Itoa(os.Getpid()),
	} {
		env = append(env, "NODEBOOT_"+name+"="+value)
	}
	calls := map[actions.Phase]actions.Call{}
	for phase, scripts := range n.scripts() {
		if len(scripts) > 0 {
			calls[phase] = actions.Call{URL: scripts[0].Script.String(), Args: scripts[0].Args}
		}
	}
	calls[actions.Phase(a.step.phase)] = actions.Call{URL: script.Script.String(), Args: script.Args}
	return append(env, actions.LegacyEnv(calls)...), nil
}
