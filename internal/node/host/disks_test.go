package host

import (
	"context"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

func writeFile(t *testing.T, path, content string, mode fs.FileMode) {
	t.Helper()
	if err := atomicfile.WriteUnsynced(path, []byte(content), mode); err != nil {
		t.Fatal(err)
	}
}

// fakeSysfs returns a root with a copy of how sysfs shows an instance's disks. No kernel in the tests has such disks.
func fakeSysfs(t *testing.T) layout.Root {
	root := layout.Root(t.TempDir())
	const (
		ebs   = "device/model=Amazon Elastic Block Store"
		store = "device/model=Amazon EC2 NVMe Instance Storage   "
	)
	for name, files := range map[string][]string{
		"nvme0n1": {ebs, "nvme0n1p1/partition=1"},
		"nvme1n1": {ebs, "holders/dm-0="},
		"nvme2n1": {store},
		"nvme3n1": {store},
		"sr0":     {"device/model=DVD", "removable=1"},
		"loop0":   nil,
	} {
		writeFile(t, root.Path("/dev", name), "", 0o644)
		for _, file := range append(files, "size=2048") {
			path, content, _ := strings.Cut(file, "=")
			writeFile(t, root.Path("/sys/block", name, path), content, 0o644)
		}
	}
	return root
}

func TestDisksAreChosenByKind(t *testing.T) {
	root := fakeSysfs(t)
	for kind, want := range map[string][]string{
		config.InstanceStore: {"/dev/nvme2n1", "/dev/nvme3n1"},
		config.Unused:        {"/dev/nvme0n1", "/dev/nvme1n1"},
	} {
		disks, err := inspector{runner: program.Runner{Root: root}}.disksOfKind(t.Context(), kind)
		if got := paths(disks); !slices.Equal(got, want) || err != nil {
			t.Errorf("%s: got %v (error %v), want %v", kind, got, err, want)
		}
	}
}

func TestWhyADiskIsNotBlank(t *testing.T) {
	root := fakeSysfs(t)
	for _, tc := range []struct{ sys, kind, want string }{
		{sys: "nvme0n1", want: "has partitions"},
		{sys: "nvme0n1/nvme0n1p1", want: "is a partition, and not a whole disk"},
		{sys: "nvme1n1", want: "is part of dm-0"},
		{sys: "nvme2n1", kind: "xfs", want: "holds a signature of xfs"},
		{sys: "nvme3n1", want: ""},
	} {
		d := disk{path: root.Path("/dev", tc.sys), sys: root.Path("/sys/block", tc.sys), kind: tc.kind}
		if got, err := whyNotBlank(d); got != tc.want || err != nil {
			t.Errorf("%s: got %q, %v, want %q", tc.sys, got, err, tc.want)
		}
	}
}

func TestADiskIsCheckedAgainBeforeItIsOverwritten(t *testing.T) {
	root := fakeSysfs(t)
	// The plans were made for a blank disk, on which wipefs now finds a filesystem.
	d := disk{path: root.Path("/dev/nvme2n1"), sys: root.Path("/sys/block/nvme2n1")}
	writeFile(t, root.Path("/usr/bin/wipefs"), "#!/bin/sh\necho xfs theirs", 0o755)
	for _, name := range []string{"mkfs.ext4", "mdadm", "mkswap"} {
		writeFile(t, root.Path("/usr/bin", name), "#!/bin/sh", 0o755)
	}
	h := Host{Runner: program.Runner{Root: root, Exec: func(_ context.Context, command actions.Command) error {
		t.Errorf("%s ran, want no command", filepath.Base(command.Path))
		return nil
	}}}
	want := d.path + " holds a signature of xfs" + leftAlone

	v := newVolume(h, config.Storage{Mount: config.Path(root.Path("/data"))})
	for _, action := range []storageAction{formatDisks, createArray} {
		_, err := v.apply(t.Context(), storagePlan{action: action, disks: []disk{d}})
		if got := errorText(err); got != want {
			t.Errorf("%s: got %q, want %q", action, got, want)
		}
	}
	_, err := newSwapSpace(h).apply(t.Context(), swapPlan{disk: d, format: true})
	if got := errorText(err); got != want {
		t.Errorf("swap: got %q, want %q", got, want)
	}
}
