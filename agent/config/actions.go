package config

import (
	"slices"
	"time"
)

// Actions holds the scripts of each phase.
type Actions struct {
	Preinstall   []Step `key:"preinstall" doc:"Scripts that run before services start and the node joins."`
	Postinstall  []Step `key:"postinstall" doc:"Scripts that run after the node has joined."`
	Postupdate   []Step `key:"postupdate,updatable" doc:"Scripts that all run each time a ready node applies a changed config."`
	Preterminate []Step `key:"preterminate,updatable" doc:"Scripts that run when the machine is about to end. Each goes on after the failure of another."`
}

// Step is one script.
type Step struct {
	Definition
	Conditional
	Name       string          `key:"name" doc:"Shown in status. A step of the same name in a later layer replaces this one."`
	Script     Text            `key:"script,source" doc:"The URL or path of the script."`
	Run        string          `key:"run,verbatim" doc:"An inline script, instead of script. $(...) is left to the shell."`
	Args       []string        `key:"args,outputs" doc:"The script's arguments. They are passed unchanged, not through a shell."`
	SHA256     string          `key:"sha256,digest" doc:"The expected SHA-256 of the script. Required for plain http://."`
	Env        map[string]Text `key:"env,outputs" doc:"Environment variables for this script. They override the top-level env."`
	Headers    *Headers        `key:"headers" doc:"HTTP headers for the request, such as Authorization."`
	User       string          `key:"user" doc:"Who runs it: USER or USER:GROUP, by name or number. Default: the user that runs nodeboot."`
	Cwd        Path            `key:"cwd" doc:"Its working directory, which must exist by then. Default: the work directory."`
	Timeout    time.Duration   `key:"timeout" doc:"The time limit of each attempt, after which its process group is killed. Default: none."`
	Retries    int             `key:"retries" doc:"How many times to retry after a failure or a timeout. Default: 0."`
	RetryDelay *time.Duration  `key:"retryDelay" doc:"The pause between attempts. Default: 2s, doubling up to 30s."`
	OnFailure  string          `key:"onFailure" oneof:"fail warn" doc:"With warn, a failure gives the step the state warned, and the run goes on. Default: fail."`
	After      []string        `key:"after,single" doc:"The names of the scripts that it waits for, or cloud-init. Default: all before it in its list, bar those with a before."`
	Before     string          `key:"before" oneof:"services join postinstall ready" doc:"The phase that waits for it. With ready, only the outcome does. Default: the next phase."`
	Every      string          `key:"every" oneof:"instance boot" doc:"Run once per instance, or on every boot. Default: instance."`
	Reboot     bool            `key:"reboot" doc:"Reboot after the script succeeds, then continue with the next step."`
	Disabled   bool            `key:"disabled" doc:"Skip this step, and the step of the same name in an earlier layer."`

	node  *node
	unset []string
	waits []ScriptID
}

// Unset names the variables that the step's env sets to null, so that it does not get those of the top level.
func (s Step) Unset() []string { return s.unset }

// EveryBoot reports whether the step runs on later boots too.
func (s Step) EveryBoot() bool { return s.Every == "boot" }

func (a *Actions) check(at place) {
	for i, s := range a.Postupdate {
		if s.Reboot || s.Every != "" {
			at.failItem("postupdate", i,
				"these steps run on every update and never reboot, so reboot and every are not allowed")
		}
	}
	for _, s := range a.Postupdate {
		if s.Before != "" {
			at.decoder.fail(s.node.get("before"), "before: an update has no later phase")
		}
	}
	for _, s := range a.Preterminate {
		checkPreterminate(place{decoder: at.decoder, node: s.node}, s)
	}
	for _, s := range a.Postinstall {
		if s.Before != "" && s.Before != "ready" {
			at.decoder.fail(s.node.get("before"), "before: only ready comes after postinstall")
		}
	}
}

func checkPreterminate(at place, s Step) {
	for _, key := range []string{"reboot", "every", "before", "onFailure"} {
		if at.has(key) {
			at.fail(key, "is not for preterminate, whose scripts run once as the machine ends, and go on after a failure")
		}
	}
	if s.WaitsForCloudInit() {
		at.fail("after", "a machine that is about to end cannot wait for %s", CloudInit)
	}
}

func (s *Step) check(at place) {
	s.node = at.node
	if at.has("after") && s.After == nil {
		s.After = []string{}
	}
	if s.Reboot && s.Before != "" && s.Before != "services" && s.Before != "join" {
		at.decoder.warn(at.node.get("reboot"), "reboot: with before: %s, the node may reboot after it has joined", s.Before)
	}
	if s.Disabled {
		checkDisabled(at)
		return
	}
	at.exactlyOne("script", "run")
	at.only("script", "sha256", "headers")
	checkSource(at, "script", Source{s.Script, s.SHA256, s.Headers})
	checkEnv(at, s.Env)
	checkAccount(at, "user", s.User)
	checkInlineScript(at, s.Run)
	for _, variable := range at.node.get("env").keys() {
		if _, isSet := s.Env[variable]; !isSet {
			s.unset = append(s.unset, variable)
		}
	}
	if s.Reboot && s.EveryBoot() {
		at.fail("reboot", "a step that runs on every boot cannot reboot")
	}
}

// checkDisabled warns of a step or a check that is meant to drop another, and has a name that no other has.
func checkDisabled(at place) {
	name := at.node.get("name")
	hasWork := slices.ContainsFunc([]string{"script", "run", "tcp", "http", "unit", "pod"}, at.has)
	if name != nil && !hasWork && !at.node.replaces && at.decoder.isFinal() {
		at.decoder.warn(name, "disabled: no earlier layer has a step named %.60q in this list", name.text)
	}
}

// variablesOfFacts are what an inline script has in place of references.
var variablesOfFacts = map[string]string{
	"instance.id":       "NODEBOOT_INSTANCE_ID",
	"instance.type":     "NODEBOOT_INSTANCE_TYPE",
	"instance.zone":     "NODEBOOT_ZONE",
	"instance.region":   "NODEBOOT_REGION",
	"instance.address":  "NODEBOOT_ADDRESS",
	"instance.hostname": "NODEBOOT_HOSTNAME",
	"instance.arch":     "NODEBOOT_ARCH",
	"instance.image":    "NODEBOOT_IMAGE",
	"instance.account":  "NODEBOOT_ACCOUNT",
	"instance.market":   "NODEBOOT_MARKET",
	"instance.cohort":   "NODEBOOT_COHORT",
	"cluster.name":      "NODEBOOT_CLUSTER_NAME",
	"node.name":         "NODEBOOT_NODE_NAME",
	"node.role":         "NODEBOOT_NODE_ROLE",
	"node.pool":         "NODEBOOT_NODE_POOL",
}

// checkInlineScript warns of references, which the shell would take for commands.
func checkInlineScript(at place, script string) {
	for _, p := range findPlaceholders(script) {
		if p.prefix == "" {
			continue
		}
		advice := "pass it in env"
		if variable, exists := variablesOfFacts[p.prefix+"."+p.name]; exists {
			advice = "use $" + variable
		}
		const format = "run: $(%s.%.60s) is not expanded here, so the shell runs it as a command: %s"
		at.decoder.warn(at.node.get("run"), format, p.prefix, p.name, advice)
	}
}

var accountName = lazyRegexp(`^([^\s:/-][^:/\n]*(:[^\s:/-][^:/\n]*)?)?$`)

func checkAccount(at place, key, account string) {
	if !accountName().MatchString(account) {
		at.fail(key, "%.60q is not USER or USER:GROUP", account)
	}
}

var variableName = lazyRegexp(`^[A-Za-z_][A-Za-z0-9_]*$`)

func checkEnv(at place, env map[string]Text) { checkVariables(at, "env", env) }

func checkVariables(at place, key string, variables map[string]Text) {
	for name, value := range variables {
		switch {
		case variableName().MatchString(name):
		case value == "": // as in NAME=VALUE, or in {NAME: a,b}, where the name holds the value
			at.failEntry(key, name, "write NAME: VALUE, with quotes around a value that has a comma")
		default:
			at.failEntry(key, name, "%.40q is not a valid variable name", name)
		}
	}
}
