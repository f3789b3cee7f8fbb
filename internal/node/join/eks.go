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

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/nodeadm"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/systemd"
)

const (
	// The AMI's first unit reads the user data early in the boot. Its second needs that one, and starts the kubelet.
	nodeadmConfigUnit = "nodeadm-config.service"
	nodeadmRun        = "nodeadm-run.service"
	cloudFinal        = "cloud-final.service"

	nodeadmDropIn = "/etc/eks/nodeadm.d/nodeboot.yaml"
	// firstWithDropIns is the first release of the AMI that reads that directory.
	firstWithDropIns = "v20251023"
	nodeadmConfig    = layout.RunDir + "/nodeconfig.json"
	// While holdFile is there, our drop-in has systemd skip nodeadm-run.service.
	holdFile = layout.RunDir + "/hold-nodeadm"
)

// HoldNodeadm keeps the AMI's own unit from starting the kubelet on this boot, until WithEKS.
func HoldNodeadm(root layout.Root) error { return os.WriteFile(root.Path(holdFile), nil, 0o644) }

// NodeadmHeld reports whether HoldNodeadm is in force.
func NodeadmHeld(root layout.Root) bool {
	_, err := os.Stat(root.Path(holdFile))
	return err == nil
}

func (j Joiner) usesAMIsUnits() bool { return *j.EKS == config.EKS{} }

// AwaitCloudInit returns when cloud-init, which the AMI's unit is ordered after, has finished or is waiting for us.
func (j Joiner) AwaitCloudInit(ctx context.Context) error {
	if !j.usesAMIsUnits() {
		return nil
	}
	return j.Systemd(ctx, func(m *systemd.Manager) error {
		noted := false
		return retry.Poll(ctx, func() error {
			unit, err := m.Inspect(ctx, cloudFinal)
			if err != nil || !unit.Queued || cloudInitWaitsForUs() {
				return err
			}
			if !noted {
				noted = true
				j.Note("waiting for cloud-init to finish")
			}
			return errors.New("nodeadm starts after " + cloudFinal + ", which has not finished")
		})
	})
}

// WithEKS has nodeadm configure and start the kubelet, which it must do on every boot.
func (j Joiner) WithEKS(ctx context.Context) error {
	if j.Name != j.InstanceID && !strings.HasSuffix(j.Name, ".internal") {
		return bootstrap.Failf(bootstrap.ConfigInvalid,
			"EKS knows a node by its private DNS name or its instance id, and not as %s", j.Name).
			WithHint("Leave node.name out, or set it to $(instance.id).")
	}
	userData, err := j.UserData(ctx)
	if err != nil {
		return err
	}
	theirs, unreadable := nodeadm.Read(userData)
	if !j.usesAMIsUnits() {
		return j.runNodeadm(ctx, theirs)
	}
	ours := j.nodeConfig(append(theirs, j.otherDropIns()...))
	return j.Systemd(ctx, func(m *systemd.Manager) error {
		if err := j.writeDropIn(ctx, m, ours); err != nil {
			return err
		}
		if err := j.release(ctx, m); err != nil {
			return j.explainNodeadm(ctx, m, err, unreadable)
		}
		return nil
	})
}

// runNodeadm lays our NodeConfig over those of the user data.
func (j Joiner) runNodeadm(ctx context.Context, theirs nodeadm.Merged) error {
	path := j.Root.Path(nodeadmConfig)
	if err := atomicfile.WriteUnsynced(path, j.nodeConfig(theirs).encode(), 0o600); err != nil {
		return err
	}
	args := []string{"init"}
	if len(theirs) > 0 {
		args = append(args, "--config-source", "imds://user-data") // an older nodeadm takes only the last
	}
	return j.Run(ctx, "nodeadm", append(args, "--config-source", "file://"+path)...)
}

func (j Joiner) writeDropIn(ctx context.Context, m *systemd.Manager, ours nodeConfig) error {
	command, err := m.Command(ctx, nodeadmRun)
	switch {
	case err != nil:
		return err
	case command == "":
		return bootstrap.Failf(bootstrap.JoinFailed, "this image has no %s", nodeadmRun).
			WithHint("Build on an EKS-optimized AMI of Amazon Linux 2023, or name the cluster in join.eks.")
	case !ours.isEmpty() && !strings.Contains(command, filepath.Dir(nodeadmDropIn)):
		const format = "%s does not read %s, so the node would join without its labels, taints, reservations or name"
		return bootstrap.Failf(bootstrap.JoinFailed, format+"; AMIs do from release %s",
			nodeadmRun, filepath.Dir(nodeadmDropIn), firstWithDropIns).
			WithHint("Build on a later AMI, or set these in the NodeConfig.")
	}
	return j.Labelling(ctx, nodeadmDropIn, func() error { return atomicfile.Write(nodeadmDropIn, ours.encode(), 0o644) })
}

// release lets the AMI's unit run. After a failure it is held again, or the kubelet could start on a failed node.
func (j Joiner) release(ctx context.Context, m *systemd.Manager) error {
	if err := os.RemoveAll(holdFile); err != nil {
		return err
	}
	start := func(ctx context.Context) error { return startNodeadm(ctx, m) }
	watch := func(ctx context.Context) error { return breakDeadlock(ctx, m) }
	err := Watching(ctx, start, watch)
	if err == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	_ = HoldNodeadm(j.Root) // the failure that is reported is the first
	_ = j.Systemd(ctx, func(m *systemd.Manager) error { return m.Stop(ctx, nodeadmRun) })
	return err
}

// explainNodeadm blames the first of the AMI's units if that has failed. unreadable is why it may have.
func (j Joiner) explainNodeadm(ctx context.Context, m *systemd.Manager, err, unreadable error) error {
	if first, _ := m.Inspect(ctx, nodeadmConfigUnit); first.Active != "failed" {
		return bootstrap.AsFailure(err, bootstrap.JoinFailed).WithStderr(withoutUserData(j.Journal(ctx, nodeadmRun)))
	}
	journal := withoutUserData(j.Journal(ctx, nodeadmConfigUnit))
	if unreadable == nil {
		return bootstrap.Failf(bootstrap.JoinFailed, "%s has failed", nodeadmConfigUnit).WithStderr(journal)
	}
	return bootstrap.Failf(bootstrap.ConfigInvalid, "nodeadm has refused the user data: %w", unreadable).
		WithHint("Give nodeboot's config and a NodeConfig a part of MIME each, as nodebootctl userdata does.").
		WithStderr(journal)
}

// withoutUserData cuts nodeadm's lines where they go on to quote the user data, with whatever secrets that has.
func withoutUserData(journal string) string {
	var kept strings.Builder
	for line := range strings.Lines(journal) {
		for _, before := range []string{" is missing in ", `{"config":`} {
			if start, _, quotes := strings.Cut(line, before); quotes {
				line = start + before + "...\n"
			}
		}
		kept.WriteString(line)
	}
	return kept.String()
}

// startNodeadm tries twice, since the first job may be the boot's own, which had already seen the hold.
func startNodeadm(ctx context.Context, m *systemd.Manager) error {
	for range 2 {
		if err := m.Start(ctx, nodeadmRun); err != nil {
			return err
		}
		if unit, err := m.Inspect(ctx, kubelet); err != nil || unit.Active != "inactive" {
			return err
		}
	}
	return errors.New(nodeadmRun + " did not start the kubelet")
}

// breakDeadlock starts nodeadm ahead of cloud-init's last stage, if a runcmd there is waiting for us.
func breakDeadlock(ctx context.Context, m *systemd.Manager) error {
	for !cloudInitWaitsForUs() {
		if retry.Sleep(ctx, time.Second) != nil {
			return nil //nolint:nilerr // the start has ended
		}
	}
	// Hurry would also leave out what the unit requires.
	if first, _ := m.Inspect(ctx, nodeadmConfigUnit); first.Active == "failed" {
		return fmt.Errorf("%s has failed", nodeadmConfigUnit)
	}
	return m.Hurry(ctx, nodeadmRun)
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
