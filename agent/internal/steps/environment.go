package steps

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/agent/config"
)

// environment returns the variables of a script: ours, the config's, the step's, and what nodeboot tells it.
func (a *attempt) environment(ctx context.Context, script config.Step) ([]string, error) {
	proxy, err := a.env.Proxy(ctx)
	if err != nil {
		return nil, err
	}
	variables := slices.Concat(actions.BaseEnv(), proxy.Env())
	if kubeconfig := a.env.Kubeconfig(); kubeconfig != "" {
		if _, err := os.Stat(kubeconfig); err == nil {
			variables = append(variables, "KUBECONFIG="+kubeconfig)
		}
	}
	configured := map[string]config.Text{}
	maps.Copy(configured, a.env.Config.Env)
	maps.Copy(configured, script.Env)
	for _, name := range slices.Sorted(maps.Keys(configured)) {
		value, err := a.env.Reveal(ctx, configured[name])
		if err != nil {
			return nil, fmt.Errorf("env %s: %w", name, err)
		}
		variables = append(variables, name+"="+value)
	}
	return slices.Concat(variables, a.ownVariables(), a.legacyVariables(script)), nil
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
		"NODEBOOT_CLOUD=" + string(a.env.Cloud),
		"NODEBOOT_CLUSTER_NAME=" + cfg.Cluster.Name,
		"NODEBOOT_NODE_NAME=" + cfg.Node.Name,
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
		if len(scripts) > 0 {
			calls[actions.Phase(phase)] = actions.Call{URL: scripts[0].Script.String(), Args: scripts[0].Args}
		}
	}
	calls[actions.Phase(a.step.Phase)] = actions.Call{URL: running.Script.String(), Args: running.Args}
	return actions.LegacyEnv(calls)
}
