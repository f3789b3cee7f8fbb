package steps

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os/user"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/internal/node/host"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
)

// cfnconfigKind writes the file that scripts for ParallelCluster source.
var cfnconfigKind = kind{
	steps:     cfnconfigSteps,
	undo:      func(_ context.Context, runner program.Runner) error { return host.ForgetCfnconfig(runner.Root) },
	leftovers: func(runner program.Runner) []string { return host.DescribeCfnconfig(runner.Root) },
}

func cfnconfigSteps(env *Env) []*Step {
	remove := func(context.Context, *attempt) (engine.Result, error) { return done(host.ForgetCfnconfig(env.Root)) }
	wanted := env.Config.Host.Cfnconfig != nil
	return part{name: "host.cfnconfig", wanted: wanted, set: cfnconfigStep, remove: remove}.steps(env)
}

func cfnconfigStep(env *Env) *Step {
	variables := cfnVariables(env)
	return &Step{
		Summary:   "write " + host.CfnconfigFile,
		Value:     env.valueOfTexts(variables),
		Areas:     []state.Area{{Path: host.CfnconfigFile}, {Path: host.CfnconfigLink}},
		Forced:    true,
		configKey: "host.cfnconfig",
		run: func(ctx context.Context, a *attempt) (engine.Result, error) {
			values, mode, err := env.revealAll(ctx, variables)
			if err != nil {
				return engine.Failed, err
			}
			addMachineVariables(values)
			return done(host.WriteCfnconfig(ctx, a.host(), cfnLines(values), mode))
		},
	}
}

var cfnPhases = []string{preinstall, postinstall, postupdate}

// cfnVariables returns those that follow from the config, with ParallelCluster's defaults.
func cfnVariables(env *Env) map[string]config.Text {
	cfg := env.Config
	given := cfg.Host.Cfnconfig
	variables := map[string]config.Text{
		"stack_name":          config.Text(cfg.Cluster.Name),
		"cfn_region":          config.Text(cmp.Or(cfg.Cluster.Region, env.Facts.Region)),
		"cfn_scheduler":       config.Text(cmp.Or(cfg.Cluster.Scheduler, "slurm")),
		"cfn_scheduler_slots": "vcpus",
		"cfn_ephemeral_dir":   ephemeralDir(cfg),
		"cfn_ebs_shared_dirs": "",
		"cfn_proxy":           proxyWithoutPassword(cfg.Network.Proxy),
		"cfn_node_type":       cmp.Or(given["cfn_node_type"], nodeType(cfg.Node.Role)),
	}
	for _, phase := range cfnPhases {
		const wrapper = "/opt/parallelcluster/scripts/fetch_and_run --execute-via-cfnconfig -"
		variables["cfn_"+phase] = config.Text(wrapper + phase)
	}
	switch variables["cfn_node_type"] {
	case "HeadNode":
		variables["cfn_volume"] = ""
	case "ComputeFleet":
		variables["cfn_scheduler_queue_name"] = config.Text(cfg.Node.Pool)
		variables["cfn_head_node_private_ip"] = ""
		variables["cfn_head_node"] = ""
		if ip := given["cfn_head_node_private_ip"]; ip != "" && !ip.HasSecret() {
			variables["cfn_head_node"] = config.Text("ip-" + strings.ReplaceAll(string(ip), ".", "-"))
		}
	}
	maps.Copy(variables, given)
	return variables
}

func nodeType(role string) config.Text {
	switch strings.ToLower(role) {
	case "headnode", "head":
		return "HeadNode"
	case "loginnode", "login":
		return "LoginNode"
	}
	return "ComputeFleet"
}

func ephemeralDir(cfg *config.Config) config.Text {
	for _, storage := range config.Applying(cfg.Host.Storage) {
		if slices.Contains(storage.Devices, config.InstanceStore) {
			return config.Text(storage.Mount)
		}
	}
	return "/scratch"
}

// proxyWithoutPassword is for a file that all users can read.
func proxyWithoutPassword(proxy *config.Proxy) config.Text {
	if proxy == nil {
		return "NONE"
	}
	scheme, rest, _ := strings.Cut(cmp.Or(proxy.HTTPS, proxy.HTTP).String(), "://")
	return config.Text(scheme + "://" + rest[strings.LastIndex(rest, "@")+1:])
}

// addMachineVariables adds those that take a look at the machine, unless the config has given them.
func addMachineVariables(values map[string]string) {
	if _, given := values["cfn_instance_slots"]; !given {
		values["cfn_instance_slots"] = strconv.Itoa(runtime.NumCPU())
	}
	if _, given := values["cfn_cluster_user"]; given {
		return
	}
	values["cfn_cluster_user"] = "ec2-user"
	for _, name := range []string{"ec2-user", "ubuntu", "rocky", "centos", "admin"} {
		if _, err := user.Lookup(name); err == nil {
			values["cfn_cluster_user"] = name
			return
		}
	}
}

func cfnLines(values map[string]string) []string {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		lines = append(lines, name+"="+bashWord(values[name]))
	}
	for _, phase := range cfnPhases {
		if _, given := values["cfn_"+phase+"_args"]; !given {
			lines = append(lines, "cfn_"+phase+"_args=()")
		}
	}
	return lines
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]*$`)

// bashWord quotes no more than it must, since many scripts cut their values out with grep. It is always one line.
func bashWord(value string) string {
	switch {
	case plainWord.MatchString(value):
		return value
	case !strings.ContainsFunc(value, unicode.IsControl):
		return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, `$`, `\$`, "`", "\\`").Replace(value) + `"`
	}
	var word strings.Builder
	for _, b := range []byte(value) {
		if plainWord.Match([]byte{b}) {
			word.WriteByte(b)
		} else {
			fmt.Fprintf(&word, `\x%02x`, b)
		}
	}
	return "$'" + word.String() + "'"
}
