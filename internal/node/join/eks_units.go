package join

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/cloudinit"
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
		const format = "%s does not read %s, so the node would join without its labels, taints, settings or name"
		return bootstrap.Failf(bootstrap.JoinFailed, format+"; AMIs do from release %s",
			nodeadmRun, dropInDir, firstWithDropIns).
			WithHint("Build on a later AMI, or set these in the NodeConfig.")
	}
	return replaceDropIn(ctx, u.runner, ours)
}

// release lets the AMI's unit run. After a failure it is held again, or the kubelet could start on a failed node.
func (u amiUnits) release(ctx context.Context) error {
	err := u.start(ctx)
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

// start runs the AMI's two units, one after the other. The first writes the kubelet's settings without ours,
// and systemd runs it again for each start of the second, even beside a job of that which has already begun.
func (u amiUnits) start(ctx context.Context) error {
	isDeadlocked, err := u.awaitEarlierJobs(ctx)
	if err != nil {
		return err
	}
	start := u.manager.Start
	if isDeadlocked {
		start = u.manager.StartAlone
		if err := u.manager.Start(ctx, nodeadmConfigUnit); err != nil {
			return err
		}
	}
	if err := os.RemoveAll(holdFile); err != nil {
		return err
	}
	// StartAlone may meet the boot's own job, which had already seen the hold.
	for range 2 {
		if err := start(ctx, nodeadmRun); err != nil {
			return err
		}
		if unit, err := u.manager.Inspect(ctx, kubelet); err != nil || unit.Active != "inactive" {
			return err
		}
	}
	return errors.New(nodeadmRun + " did not start the kubelet")
}

// awaitEarlierJobs returns when nodeadm has no job left from the boot or from before a crash,
// or when its job cannot begin because a runcmd in cloud-init's last stage is waiting for us.
func (u amiUnits) awaitEarlierJobs(ctx context.Context) (isDeadlocked bool, err error) {
	const notEnded = "an earlier job for %s has not ended"
	err = retry.Poll(ctx, func() error {
		isDeadlocked = cloudinit.WaitsForUs()
		final, err := u.manager.Inspect(ctx, cloudinit.FinalUnit)
		if err != nil {
			return err
		}
		if final.Queued && !isDeadlocked {
			return fmt.Errorf(notEnded, cloudinit.FinalUnit)
		}
		run, err := u.manager.Inspect(ctx, nodeadmRun)
		if err != nil {
			return err
		}
		hasBegun := run.Active == "activating" // then it no longer waits for cloud-init
		if hasBegun || run.Queued && !isDeadlocked {
			return fmt.Errorf(notEnded, nodeadmRun)
		}
		return nil
	})
	return isDeadlocked, err
}
