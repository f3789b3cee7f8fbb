package join

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/nodeadm"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/systemd"
)

// amiUnits joins through the units that an image of EKS has for nodeadm.
type amiUnits struct {
	runner  program.Runner
	manager *systemd.Manager
}

func (u amiUnits) writeDropIn(ctx context.Context, ours nodeConfig) error {
	command, err := u.manager.Command(ctx, nodeadmRun)
	switch {
	case err != nil:
		return err
	case command == "":
		return bootstrap.Failf(bootstrap.JoinFailed, "this image has no %s", nodeadmRun).
			WithHint("Build on an EKS-optimized AMI of Amazon Linux 2023, or name the cluster in join.eks.")
	case !ours.isEmpty() && !strings.Contains(command, dropInDir):
		const format = "%s does not read %s, so the node would join without its labels, taints, reservations or name"
		return bootstrap.Failf(bootstrap.JoinFailed, format+"; AMIs do from release %s",
			nodeadmRun, dropInDir, firstWithDropIns).
			WithHint("Build on a later AMI, or set these in the NodeConfig.")
	}
	return replaceDropIn(ctx, u.runner, ours)
}

// release lets the AMI's unit run. After a failure it is held again, or the kubelet could start on a failed node.
func (u amiUnits) release(ctx context.Context) error {
	if err := os.RemoveAll(holdFile); err != nil {
		return err
	}
	err := Watching(ctx, u.start, u.breakDeadlock)
	if err == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	_ = HoldNodeadm(u.runner.Root) // the failure that is reported is the first
	_ = u.runner.Systemd(ctx, func(m *systemd.Manager) error { return m.Stop(ctx, nodeadmRun) })
	return err
}

func (u amiUnits) configHasFailed(ctx context.Context) bool {
	unit, _ := u.manager.Inspect(ctx, nodeadmConfigUnit) // what cannot be seen has not
	return unit.Active == "failed"
}

// explain blames the first of the AMI's units if that has failed. unreadable is why it may have.
func (u amiUnits) explain(ctx context.Context, err, unreadable error) error {
	journalOf := func(unit string) string { return nodeadm.WithoutUserData(u.runner.Journal(ctx, unit)) }
	if !u.configHasFailed(ctx) {
		return bootstrap.AsFailure(err, bootstrap.JoinFailed).WithStderr(journalOf(nodeadmRun))
	}
	journal := journalOf(nodeadmConfigUnit)
	if unreadable == nil {
		return bootstrap.Failf(bootstrap.JoinFailed, "%s has failed", nodeadmConfigUnit).WithStderr(journal)
	}
	return errRefused(unreadable).WithStderr(journal)
}

// start tries twice, since the first job may be the boot's own, which had already seen the hold.
func (u amiUnits) start(ctx context.Context) error {
	for range 2 {
		if err := u.manager.Start(ctx, nodeadmRun); err != nil {
			return err
		}
		if unit, err := u.manager.Inspect(ctx, kubelet); err != nil || unit.Active != "inactive" {
			return err
		}
	}
	return errors.New(nodeadmRun + " did not start the kubelet")
}

// breakDeadlock starts nodeadm ahead of cloud-init's last stage, if a runcmd there is waiting for us.
func (u amiUnits) breakDeadlock(ctx context.Context) error {
	for !cloudInitWaitsForUs() {
		if retry.Sleep(ctx, time.Second) != nil {
			return nil //nolint:nilerr // the start has ended
		}
	}
	// Hurry would also leave out what the unit requires.
	if u.configHasFailed(ctx) {
		return fmt.Errorf("%s has failed", nodeadmConfigUnit)
	}
	return u.manager.Hurry(ctx, nodeadmRun)
}

// cloudInitWaitsForUs reports whether cloud-init has started a nodeboot.
// Since its release 24.3, all its stages run in one unit, and cloud-final.service only waits for that.
func cloudInitWaitsForUs() bool {
	processes, _ := filepath.Glob("/proc/[0-9]*")
	return slices.ContainsFunc(processes, func(process string) bool {
		if name, _ := os.ReadFile(process + "/comm"); string(name) != "nodeboot\n" {
			return false
		}
		group, _ := os.ReadFile(process + "/cgroup")
		return strings.Contains(string(group), "/"+cloudFinal) || strings.Contains(string(group), "/cloud-init-main.service")
	})
}
