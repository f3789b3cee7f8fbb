package config

import (
	"slices"
	"time"
)

// Actions holds the scripts of each phase.
type Actions struct {
	Preinstall  []Step `key:"preinstall" doc:"Scripts that run before services start and the node joins."`
	Postinstall []Step `key:"postinstall" doc:"Scripts that run after the node has joined."`
	Postupdate  []Step `key:"postupdate,updatable" doc:"Scripts that all run each time that a ready node takes a changed config."`
}

// Step is one script.
type Step struct {
	Definition
	Name     string          `key:"name" doc:"Shown in status. A later layer's step of the same name takes this one's place."`
	Script   Text            `key:"script,source" doc:"A URL or a path to run."`
	Run      string          `key:"run,verbatim" doc:"An inline script, in place of script. $(...) is left to the shell."`
	Args     []string        `key:"args" doc:"Its arguments, passed as they are and never through a shell."`
	SHA256   string          `key:"sha256" doc:"The digest that script must have. Plain http:// needs one."`
	Env      map[string]Text `key:"env" doc:"Variables for this script, over those of env."`
	Timeout  time.Duration   `key:"timeout" doc:"Ends an attempt and its whole process group. Default: none."`
	Retries  int             `key:"retries" doc:"How many more times to run it after a failure or a timeout. Default: 0."`
	Every    string          `key:"every" oneof:"instance boot" doc:"Whether it runs once for each instance, the default, or on every boot."`
	Reboot   bool            `key:"reboot" doc:"Reboot after it has succeeded, then go on."`
	Disabled bool            `key:"disabled" doc:"Drop this step, and the earlier one of the same name."`
}

// EveryBoot reports whether the step runs on later boots too.
func (s Step) EveryBoot() bool { return s.Every == "boot" }

func (a *Actions) check(at place) {
	for i, s := range a.Postupdate {
		if s.Reboot || s.Every != "" {
			at.failItem("postupdate", i, "these steps run on every update and never reboot, so they take neither reboot nor every")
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
			at.failEntry("env", name, "%.40q is not the name of a variable", name)
		}
	}
}
