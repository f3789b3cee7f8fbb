package host

import (
	"context"
	"io/fs"
	"os"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// The file that ParallelCluster's scripts source, and the link by which many find it.
const (
	CfnconfigFile = "/etc/parallelcluster/cfnconfig"
	CfnconfigLink = "/opt/parallelcluster/cfnconfig"
)

// WriteCfnconfig writes lines of bash, and the link to them.
func WriteCfnconfig(ctx context.Context, h Host, lines []string, mode fs.FileMode) error {
	if err := h.writeOwn(ctx, CfnconfigFile, strings.Join(lines, "\n")+"\n", mode); err != nil {
		return err
	}
	if info, _ := os.Lstat(h.Root.Path(CfnconfigLink)); info != nil && info.Mode().IsRegular() {
		if err := keepOriginal(h.Root, CfnconfigLink); err != nil {
			return err
		}
	}
	link := config.File{Path: CfnconfigLink, Link: CfnconfigFile}
	return Files{h.Runner}.MakeEntry(ctx, File{File: link})
}

// ForgetCfnconfig removes ours, and the link unless there is an earlier file for it to lead to.
func ForgetCfnconfig(root layout.Root) error {
	if !isOwn(root, CfnconfigFile) {
		return nil
	}
	if hasOriginal(root, CfnconfigLink) || !hasOriginal(root, CfnconfigFile) {
		if err := removeOwn(root, CfnconfigLink); err != nil { // it is ours if it leads to our file
			return err
		}
	}
	return removeOwn(root, CfnconfigFile)
}

// DescribeCfnconfig says what ForgetCfnconfig would remove.
func DescribeCfnconfig(root layout.Root) []string {
	return describeOwn(root, CfnconfigFile, "host.cfnconfig")
}
