package join

import (
	"context"
	"errors"
	"os"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/cloudinit"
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

	// firstWithDropIns is the first release of the AMI that reads nodeadm.d.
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
			unit, err := m.Inspect(ctx, cloudinit.FinalUnit)
			if err != nil || !unit.Queued || cloudinit.WaitsForUs() {
				return err
			}
			if !noted {
				noted = true
				j.Note("waiting for cloud-init to finish")
			}
			return errors.New("nodeadm starts after " + cloudinit.FinalUnit + ", which has not finished")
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
		if unreadable != nil && nodeadm.HasNodeConfig(userData) {
			if !j.EverReady {
				return errRefused(unreadable) // the Node would register without its labels and taints
			}
			j.Note("going on without the NodeConfig in the user data: " + unreadable.Error())
		}
		return j.runNodeadm(ctx, theirs)
	}
	inFiles, unknown := readOtherDropIns(j.Root)
	if !errors.Is(unreadable, nodeadm.ErrNoNodeConfig) {
		unknown = errors.Join(unreadable, unknown)
	}
	ours := newNodeConfig(j, append(theirs, inFiles...))
	return j.Systemd(ctx, func(m *systemd.Manager) error {
		units := amiUnits{runner: j.Runner, manager: m}
		if unknown != nil && len(j.Taints) > 0 && !units.configHasFailed(ctx) {
			return bootstrap.Failf(bootstrap.ConfigInvalid,
				"join.taints would replace those of a NodeConfig that cannot be read: %w", unknown)
		}
		if err := units.writeDropIn(ctx, ours); err != nil {
			return err
		}
		if err := units.release(ctx); err != nil {
			return units.explain(ctx, err, unreadable)
		}
		return nil
	})
}

func errRefused(why error) *bootstrap.Failure {
	return bootstrap.Failf(bootstrap.ConfigInvalid, "nodeadm refuses the user data: %w", why).
		WithHint("Give nodeboot's config and a NodeConfig a part of MIME each, as nodebootctl userdata does.")
}

// runNodeadm lays our NodeConfig over those of the user data.
func (j Joiner) runNodeadm(ctx context.Context, theirs nodeadm.Merged) error {
	path := j.Root.Path(nodeadmConfig)
	if err := atomicfile.WriteUnsynced(path, newNodeConfig(j, theirs).encode(), 0o600); err != nil {
		return err
	}
	args := []string{"init"}
	if len(theirs) > 0 {
		args = append(args, "--config-source", "imds://user-data") // an older nodeadm takes only the last
	}
	return j.Run(ctx, "nodeadm", append(args, "--config-source", "file://"+path)...)
}
