package agent

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/program"
)

// imageExams look for the disks and programs that the config needs the machine to have.
func (n *node) imageExams() (exams []exam) {
	var programs []string
	cfg := n.config()
	for _, s := range cfg.Host.Storage {
		programs = append(programs, "wipefs", "mkfs."+cmp.Or(s.Filesystem, "ext4"))
		if len(s.Devices) > 1 && s.Filesystem != "btrfs" {
			programs = append(programs, "mdadm")
		}
		for _, device := range s.Devices {
			if !s.Optional && strings.HasPrefix(device, "/") {
				exams = append(exams, exam{"disk " + device, bootstrap.HostSetupFailed, func(context.Context) (string, error) {
					_, err := os.Stat(n.root.Path(device))
					return "is attached", err
				}})
			}
		}
	}
	if cfg.Host.Swap != nil {
		programs = append(programs, "mkswap", "swapon")
	}
	switch j := cmp.Or(cfg.Join, new(config.Join)); {
	case j.Kubeadm != nil:
		programs = append(programs, "kubeadm")
	case j.EKS != nil:
		programs = append(programs, "nodeadm")
	case len(j.Command) > 0:
		programs = append(programs, j.Command[0])
	}
	slices.Sort(programs)
	for _, name := range slices.Compact(programs) {
		exams = append(exams, exam{name, bootstrap.HostSetupFailed, func(context.Context) (string, error) { return n.findProgram(name) }})
	}
	return exams
}

func (n *node) findProgram(name string) (string, error) {
	find := program.Runner{Root: n.root}.Find
	if strings.Contains(name, "/") {
		find = exec.LookPath
	}
	path, err := find(name)
	if err != nil {
		return "", bootstrap.Failf(bootstrap.HostSetupFailed, "%w", err).WithHint("Install it in the image, or in an earlier step.")
	}
	return path, nil
}
