package host

import (
	"fmt"
	"strings"
	"testing"

	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// No kernel in the tests has such disks, so this is a copy of how sysfs shows them.
func TestDisksAreChosenByKindAndTheRootDiskIsNeverBlank(t *testing.T) {
	root := layout.Root(t.TempDir())
	const ebs, store = "device/model=Amazon Elastic Block Store", "device/model=Amazon EC2 NVMe Instance Storage   "
	for name, files := range map[string][]string{
		"nvme0n1": {ebs, "nvme0n1p1/partition=1"}, "nvme1n1": {ebs, "holders/dm-0="}, "nvme2n1": {store}, "nvme3n1": {store},
		"sr0": {"device/model=DVD", "removable=1"}, "loop0": nil,
	} {
		for _, file := range append(files, "size=2048", "../../../dev/"+name+"=") {
			path, content, _ := strings.Cut(file, "=")
			if err := atomicfile.WriteUnsynced(root.Path("/sys/block", name, path), []byte(content), 0o644); err != nil {
				t.Fatal(err)
			}
		}
	}
	unused := disksOfKind(root, "unused")
	if got := fmt.Sprint(paths(disksOfKind(root, "instance-store")), paths(unused)); got != "[/dev/nvme2n1 /dev/nvme3n1] [/dev/nvme0n1 /dev/nvme1n1]" {
		t.Fatal(got)
	}
	var notes string
	blank, err := Host{Note: func(note string) { notes += note }}.blank(unused, false)
	if len(blank) > 0 || err != nil || !strings.Contains(notes, "has partitions") || !strings.Contains(notes, "is part of dm-0") {
		t.Error(blank, err, notes)
	}
}
