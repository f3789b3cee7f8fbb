package steps

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strconv"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/agent/config"
)

// environment returns the variables of a script: ours, the config's, the step's, and what nodeboot tells it.
// login holds those of its user, if that is another.
func (a *attempt) environment(ctx context.Context, script config.Step, login ...string) ([]string, error) {
	proxy, err := a.env.Proxy(ctx)
	if err != nil {
		return nil, err
	}
	variables := slices.Concat(actions.BaseEnv(), login, proxy.Env())
	if kubeconfig := a.env.Kubeconfig(); kubeconfig != "" {
		if _, err := os.Stat(kubeconfig); err == nil {
			variables = append(variables, "KUBECONFIG="+kubeconfig)
		}
	}
	configured := a.env.variables(a.step)
	maps.Copy(configured, script.Env)
	for _, name := range script.Unset() {
		delete(configured, name)
	}
	for _, name := range slices.Sorted(maps.Keys(configured)) {
		value, err := a.env.Reveal(ctx, configured[name])
		if err != nil {
			return nil, fmt.Errorf("env %s: %w", name, err)
		}
		variables = append(variables, name+"="+value)
	}
	if a.env.Termination != "" {
		variables = append(variables, "NODEBOOT_TERMINATION_REASON="+string(a.env.Termination))
	}
	return slices.Concat(variables, a.ownVariables(), a.legacyVariables(script)), nil
}

// variables returns the config's env for a step. An update may drop a variable together with a step,
// and cannot drop the step. So the steps of a list that it has not applied keep the variables that they had.
func (e *Env) variables(step *Step) map[string]config.Text {
	variables := map[string]config.Text{}
	listKey := "actions." + step.Phase
	if step.Phase == readyPhase {
		listKey = "ready.checks"
	}
	if slices.Contains(e.NotUpdatable, listKey) {
		maps.Copy(variables, e.Base.Env)
	}
	maps.Copy(variables, e.Config.Env)
	return variables
}

// CheckLaterBoots reads the secrets that the steps of every boot will be given.
// An update does not run those steps, but must not succeed with a config that would fail the next boot.
// It checks last, since one of its own steps may write a file that holds a secret.
func (p Plan) CheckLaterBoots(ctx context.Context, env *Env) error {
	checked := map[config.Text]bool{}
	for _, step := range p {
		if !step.EveryBoot {
			continue
		}
		texts := env.textsOf(step)
		for _, name := range slices.Sorted(maps.Keys(texts)) {
			if checked[texts[name]] {
				continue
			}
			checked[texts[name]] = true
			if _, err := env.Reveal(ctx, texts[name]); err != nil {
				return fmt.Errorf("%s would fail on the next boot: %s: %w", step.Title, name, err)
			}
		}
	}
	return nil
}

// textsOf returns the texts whose secrets a step reads whenever it runs, by their names for a message.
func (e *Env) textsOf(step *Step) map[string]config.Text {
	texts := map[string]config.Text{}
	maps.Copy(texts, step.reads)
	if !step.getsEnv {
		return texts
	}
	variables := e.variables(step)
	maps.Copy(variables, step.variables)
	for name, text := range variables {
		texts["env "+name] = text
	}
	return texts
}

func (a *attempt) ownVariables() []string {
	cfg := a.env.Config
	facts := a.env.Facts
	return []string{
		"NODEBOOT_INSTANCE_ID=" + facts.ID,
		"NODEBOOT_INSTANCE_TYPE=" + facts.Type,
		"NODEBOOT_ZONE=" + facts.Zone,
		"NODEBOOT_REGION=" + cmp.Or(cfg.Cluster.Region, facts.Region),
		"NODEBOOT_ADDRESS=" + facts.Address,
		"NODEBOOT_HOSTNAME=" + facts.Hostname,
		"NODEBOOT_ARCH=" + runtime.GOARCH,
		"NODEBOOT_IMAGE=" + facts.Image,
		"NODEBOOT_ACCOUNT=" + facts.Account,
		"NODEBOOT_MARKET=" + facts.Market,
		"NODEBOOT_COHORT=" + strconv.Itoa(config.CohortOf(facts.ID)),
		"NODEBOOT_CLOUD=" + string(a.env.Cloud),
		"NODEBOOT_CLUSTER_NAME=" + cfg.Cluster.Name,
		"NODEBOOT_NODE_NAME=" + a.env.nodeName(),
		"NODEBOOT_NODE_ROLE=" + cfg.Node.Role,
		"NODEBOOT_NODE_POOL=" + cfg.Node.Pool,
		"NODEBOOT_PHASE=" + a.step.Phase,
		"NODEBOOT_STEP=" + a.step.ID,
		"NODEBOOT_ATTEMPT=" + strconv.Itoa(a.Number),
		"NODEBOOT_ROOT=" + string(a.env.Root),
		"NODEBOOT_PID=" + strconv.Itoa(os.Getpid()),
	}
}

// legacyVariables are ParallelCluster's: the running script for its own phase, and the first script for the others.
func (a *attempt) legacyVariables(running config.Step) []string {
	calls := map[actions.Phase]actions.Call{}
	for phase, scripts := range scriptsByPhase(a.env.Config) {
		if first := slices.IndexFunc(scripts, func(s config.Step) bool { return !s.Skipped() }); first >= 0 {
			calls[actions.Phase(phase)] = actions.Call{URL: scripts[first].Script.String(), Args: scripts[first].Args}
		}
	}
	calls[actions.Phase(a.step.Phase)] = actions.Call{URL: running.Script.String(), Args: running.Args}
	return actions.LegacyEnv(calls)
}
