// Package cloudinit finds out how far cloud-init has come on this boot.
package cloudinit

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/systemd"
)

// FinalUnit is cloud-init's last stage.
const FinalUnit = "cloud-final.service"

// ErrWaitsForUs says that neither can go on.
var ErrWaitsForUs = errors.New(
	"cloud-init cannot end, since a command of its own, as in runcmd, is waiting for nodeboot")

// deadlockAfter is how long a nodeboot of cloud-init's must last to count as waiting.
// One that only looks is gone by then.
const deadlockAfter = 2 * time.Second

// Await returns when all stages have ended, however they did, or at once on a machine without cloud-init.
func Await(ctx context.Context, runner program.Runner) error {
	if !runner.HasSystemd() {
		return await(ctx, runner, func() (bool, error) { return isRunningByItsFiles(runner.Root), nil })
	}
	return runner.Systemd(ctx, func(m *systemd.Manager) error {
		return await(ctx, runner, func() (bool, error) {
			unit, err := m.Inspect(ctx, FinalUnit)
			return unit.Queued, err
		})
	})
}

func await(ctx context.Context, runner program.Runner, isRunning func() (bool, error)) error {
	const pause = 50 * time.Millisecond
	lastFree := time.Now()
	for first := true; ; first = false {
		running, err := isRunning()
		if err != nil || !running {
			return err
		}
		if first {
			runner.Note("waiting for cloud-init to finish")
		}
		if runner.Root.Confined() || !WaitsForUs() {
			lastFree = time.Now()
		}
		if time.Since(lastFree) > deadlockAfter {
			return ErrWaitsForUs
		}
		if err := retry.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// isRunningByItsFiles goes by what cloud-init writes when its first stage starts, and when its last has ended.
func isRunningByItsFiles(root layout.Root) bool {
	_, notStarted := os.Stat(root.Path("/run/cloud-init/status.json"))
	_, notEnded := os.Stat(root.Path("/run/cloud-init/result.json"))
	return notStarted == nil && notEnded != nil
}

// WaitsForUs reports whether cloud-init has started a nodeboot that is still running.
// Since its release 24.3, all its stages run in one unit, and cloud-final.service only waits for that.
func WaitsForUs() bool {
	processes, _ := filepath.Glob("/proc/[0-9]*")
	return slices.ContainsFunc(processes, func(process string) bool {
		if name, _ := os.ReadFile(process + "/comm"); string(name) != "nodeboot\n" {
			return false
		}
		group, _ := os.ReadFile(process + "/cgroup")
		return strings.Contains(string(group), "/"+FinalUnit) || strings.Contains(string(group), "/cloud-init-main.service")
	})
}
