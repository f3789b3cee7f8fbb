package steps

import (
	"context"
	"os/exec"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/program"
)

// Check looks at one thing that a config needs, and changes nothing.
type Check struct {
	Subject string
	// Reason gives the remedy for an error that has none of its own.
	Reason bootstrap.Reason
	// Run returns what it found, or what is wrong.
	Run func(context.Context) (string, error)
}

// Checks returns what the steps of a config need of the machine, each subject once.
func Checks(env *Env) []Check {
	var checks []Check
	for _, k := range kinds {
		if k.checks == nil {
			continue
		}
		for _, check := range k.checks(env) {
			if !slices.ContainsFunc(checks, func(c Check) bool { return c.Subject == check.Subject }) {
				checks = append(checks, check)
			}
		}
	}
	return checks
}

// needPrograms checks that programs are installed.
func needPrograms(env *Env, names ...string) []Check {
	var checks []Check
	for _, name := range names {
		find := program.Runner{Root: env.Root}.Find
		if strings.Contains(name, "/") {
			find = exec.LookPath
		}
		checks = append(checks, needProgram(name, find))
	}
	return checks
}

func needProgram(name string, find func(string) (string, error)) Check {
	return Check{name, bootstrap.HostSetupFailed, func(context.Context) (string, error) {
		path, err := find(name)
		if err != nil {
			return "", bootstrap.Failf(bootstrap.HostSetupFailed, "%w", err).
				WithHint("Install it in the image, or in an earlier step.")
		}
		return path, nil
	}}
}
