package join

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/systemd"
)

const (
	nodeadmRun    = "nodeadm-run.service"
	nodeadmDropIn = "/etc/eks/nodeadm.d/nodeboot.yaml"
	nodeadmConfig = layout.RunDir + "/nodeconfig.json"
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

// WithEKS has nodeadm configure and start the kubelet, which it must do on every boot.
func (j Joiner) WithEKS(ctx context.Context) error {
	if j.Name != j.InstanceID && !strings.HasSuffix(j.Name, ".internal") {
		return bootstrap.Failf(bootstrap.ConfigInvalid,
			"EKS knows a node by its private DNS name or its instance id, and not as %s", j.Name).
			WithHint("Leave node.name out, or set it to $(instance.id).")
	}
	if *j.EKS != (config.EKS{}) {
		if err := atomicfile.WriteUnsynced(j.Root.Path(nodeadmConfig), j.nodeConfig(), 0o600); err != nil {
			return err
		}
		return j.Run(ctx, "nodeadm", "init", "--config-source", "file://"+j.Root.Path(nodeadmConfig))
	}
	return j.Systemd(ctx, func(m *systemd.Manager) error {
		if err := atomicfile.Write(nodeadmDropIn, j.nodeConfig(), 0o644); err != nil {
			return err
		}
		if err := os.RemoveAll(holdFile); err != nil {
			return err
		}
		err := Watching(ctx, func(ctx context.Context) error { return startNodeadm(ctx, m) },
			func(ctx context.Context) error { return breakDeadlock(ctx, m) })
		if err != nil {
			return bootstrap.AsFailure(err, bootstrap.JoinFailed).WithStderr(j.Journal(ctx, nodeadmRun))
		}
		return nil
	})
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

// breakDeadlock starts nodeadm ahead of cloud-final, which it is ordered after, if a runcmd there is waiting for us.
func breakDeadlock(ctx context.Context, m *systemd.Manager) error {
	for retry.Sleep(ctx, time.Second) == nil {
		processes, _ := filepath.Glob("/proc/[0-9]*")
		if slices.ContainsFunc(processes, func(process string) bool {
			name, _ := os.ReadFile(process + "/comm")
			group, _ := os.ReadFile(process + "/cgroup")
			return string(name) == "nodeboot\n" && strings.Contains(string(group), "/cloud-final.service")
		}) {
			return m.Hurry(ctx, nodeadmRun)
		}
	}
	return nil
}

func (j Joiner) nodeConfig() []byte {
	var spec struct {
		Cluster map[string]string `json:"cluster,omitempty"`
		Gates   map[string]bool   `json:"featureGates,omitempty"`
		Kubelet struct {
			Flags []string `json:"flags,omitempty"`
		} `json:"kubelet"`
	}
	if e := j.EKS; e.Name != "" {
		spec.Cluster = map[string]string{
			"name":                 e.Name,
			"apiServerEndpoint":    e.Endpoint,
			"certificateAuthority": e.CertificateAuthority,
			"cidr":                 e.CIDR,
		}
	}
	if j.Name == j.InstanceID {
		spec.Gates = map[string]bool{"InstanceIdNodeName": true}
	}
	flags := j.kubeletFlags()
	if len(j.Taints) > 0 {
		flags["register-with-taints"] = Taints(j.Taints)
	}
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		spec.Kubelet.Flags = append(spec.Kubelet.Flags, "--"+name+"="+flags[name])
	}
	text, _ := json.Marshal(spec) // strings always encode
	return slices.Concat([]byte(`{"apiVersion":"node.eks.aws/v1alpha1","kind":"NodeConfig","spec":`), text, []byte("}\n"))
}
