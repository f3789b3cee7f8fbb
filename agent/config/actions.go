package config

import (
	"slices"
	"time"
)

// Actions holds the scripts of each phase.
type Actions struct {
	Preinstall  []Step `key:"preinstall" doc:"Scripts that run before services start and the node joins."`
	Postinstall []Step `key:"postinstall" doc:"Scripts that run after the node has joined."`
	Postupdate  []Step `key:"postupdate,updatable" doc:"Scripts that all run each time a ready node applies a changed config."`
}

// Step is one script.
type Step struct {
	Definition
	Name     string          `key:"name" doc:"Shown in status. A step of the same name in a later layer replaces this one."`
	Script   Text            `key:"script,source" doc:"The URL or path of the script."`
	Run      string          `key:"run,verbatim" doc:"An inline script, instead of script. $(...) is left to the shell."`
	Args     []string        `key:"args" doc:"The script's arguments. They are passed unchanged, not through a shell."`
	SHA256   string          `key:"sha256" doc:"The expected SHA-256 of the script. Required for plain http://."`
	Env      map[string]Text `key:"env" doc:"Environment variables for this script. They override the top-level env."`
	Timeout  time.Duration   `key:"timeout" doc:"The time limit of each attempt, after which its process group is killed. Default: none."`
	Retries  int             `key:"retries" doc:"How many times to retry after a failure or a timeout. Default: 0."`
	Every    string          `key:"every" oneof:"instance boot" doc:"Run once per instance, or on every boot. Default: instance."`
	Reboot   bool            `key:"reboot" doc:"Reboot after the script succeeds, then continue with the next step."`
	Disabled bool            `key:"disabled" doc:"Skip this step, and the step of the same name in an earlier layer."`
}

// EveryBoot reports whether the step runs on later boots too.
func (s Step) EveryBoot() bool { return s.Every == "boot" }

func (a *Actions) check(at place) {
	for i, s := range a.Postupdate {
		if s.Reboot || s.Every != "" {
			at.failItem("postupdate", i,
				"these steps run on every update and never reboot, so reboot and every are not allowed")
		}
	}
	for _, steps := range []*[]Step{&a.Preinstall, &a.Postinstall, &a.Postupdate} {
		*steps = slices.DeleteFunc(*steps, func(s Step) bool { return s.Disabled })
	}
}

func (s *Step) check(at place) {
	if s.Disabled {
		return
	}
	at.exactlyOne("script", "run")
	at.only("script", "sha256")
	checkSource(at, "script", s.Script, s.SHA256)
	checkEnv(at, s.Env)
	if s.Reboot && s.EveryBoot() {
		at.fail("reboot", "a step that runs on every boot cannot reboot")
	}
}

var variableName = lazyRegexp(`^[A-Za-z_][A-Za-z0-9_]*$`)

func checkEnv(at place, env map[string]Text) {
	for name := range env {
		if !variableName().MatchString(name) {
			at.failEntry("env", name, "%.40q is not a valid variable name", name)
		}
	}
}
