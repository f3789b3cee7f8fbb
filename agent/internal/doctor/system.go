package doctor

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/nodeboot/nodeboot/agent/internal/steps"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/program"
)

// requirement is the oldest version of a part of the system that works. docs/image.md lists them.
type requirement struct {
	name string
	// program prints the version.
	program string
	oldest  string
	// needed says what an older one lacks.
	needed string
}

var (
	systemdVersion = requirement{
		name: "systemd", program: "systemctl", oldest: "243", needed: "nodeboot's units need Type=exec and ExecCondition",
	}
	utilLinuxVersion = requirement{
		name: "util-linux", program: "wipefs", oldest: "2.31", needed: "storage and swap need wipefs --output",
	}
)

// systemChecks look at those parts of the system that are there and that the config uses.
func systemChecks(env *steps.Env) []steps.Check {
	runner := program.Runner{Root: env.Root}
	requirements := []requirement{systemdVersion}
	if host := env.Config.Host; len(host.Storage) > 0 || host.Swap != nil {
		requirements = append(requirements, utilLinuxVersion)
	}
	var checks []steps.Check
	for _, r := range requirements {
		if _, err := runner.Find(r.program); err != nil {
			continue
		}
		run := func(ctx context.Context) (string, error) { return r.check(ctx, runner) }
		checks = append(checks, steps.Check{Subject: r.name, Reason: bootstrap.HostSetupFailed, Run: run})
	}
	if runner.HasSELinux() {
		run := func(context.Context) (string, error) { return checkRestorecon(runner) }
		checks = append(checks, steps.Check{Subject: "SELinux", Reason: bootstrap.HostSetupFailed, Run: run})
	}
	return checks
}

var versionNumber = regexp.MustCompile(`\d+(\.\d+)*`)

func (r requirement) check(ctx context.Context, runner program.Runner) (string, error) {
	out, err := runner.Output(ctx, r.program, "--version")
	if err != nil {
		return "", err
	}
	version := versionNumber.FindString(out)
	if version == "" {
		return "", fmt.Errorf("%s does not say its version", r.program)
	}
	if slices.Compare(numbersOf(version), numbersOf(r.oldest)) < 0 {
		return "", bootstrap.Failf(bootstrap.HostSetupFailed, "version %s is older than %s: %s", version, r.oldest, r.needed).
			WithHint("Build the image on a later system, such as Amazon Linux 2023, Debian 11, Ubuntu 20.04 or RHEL 9.")
	}
	return "version " + version, nil
}

func numbersOf(version string) []int {
	var numbers []int
	for part := range strings.SplitSeq(version, ".") {
		number, _ := strconv.Atoi(part) // they are all digits
		numbers = append(numbers, number)
	}
	return numbers
}

func checkRestorecon(runner program.Runner) (string, error) {
	if _, err := runner.Find("restorecon"); err != nil {
		return "", bootstrap.Failf(bootstrap.HostSetupFailed, "%w, so files would get wrong labels", err).
			WithHint("Install policycoreutils in the image.")
	}
	return "files get their labels from restorecon", nil
}

// recoveryChecks want the timer to run. Before a boot's first run, as while an image is built, enabled will do.
func recoveryChecks(env *steps.Env, hasRunOnThisBoot bool) []steps.Check {
	const timer = "nodeboot-update.timer"
	runner := program.Runner{Root: env.Root}
	if env.Config.Recovery == nil || !runner.HasSystemd() {
		return nil
	}
	wanted := "enabled"
	if hasRunOnThisBoot {
		wanted = "active"
	}
	run := func(ctx context.Context) (string, error) {
		if _, err := runner.Output(ctx, "systemctl", "is-"+wanted, timer); err != nil {
			return "", bootstrap.Failf(bootstrap.HostSetupFailed, "%s is not %s, so nothing would try again", timer, wanted).
				WithHint("Turn it on with: systemctl enable --now " + timer)
		}
		return timer + " is " + wanted, nil
	}
	return []steps.Check{{Subject: "recovery", Reason: bootstrap.HostSetupFailed, Run: run}}
}
