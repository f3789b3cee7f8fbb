package host

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// A power cut during mdadm or mkfs can leave a signature with our label, and nothing that can be mounted. So nodeboot
// chooses the UUID itself, and keeps it in a file until mkfs has ended. What has that UUID has never held any data.

func (v volume) unfinishedFile() string {
	return v.host.Root.Path(layout.StateDir, "formatting-"+v.label)
}

// beginFormat returns the UUID for the array and the filesystem, once that is on disk.
func (v volume) beginFormat() (string, error) {
	if uuid := attribute(v.unfinishedFile()); uuid != "" {
		return uuid, nil
	}
	var b [16]byte
	_, _ = rand.Read(b[:])  // it never fails
	b[6] = b[6]&0x0f | 0x40 // version 4
	b[8] = b[8]&0x3f | 0x80
	uuid := fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
	return uuid, atomicfile.Write(v.unfinishedFile(), []byte(uuid), 0o600)
}

// endFormat must succeed before the filesystem is used.
func (v volume) endFormat() error {
	if err := os.RemoveAll(v.unfinishedFile()); err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(v.unfinishedFile()))
}

// unfinished returns the disks that hold what a format with this UUID has left. It does no I/O.
func unfinished(disks []disk, label, uuid string) []disk {
	if uuid == "" {
		return nil
	}
	return slices.DeleteFunc(withLabel(disks, label), func(d disk) bool { return d.uuid != uuid })
}

// find inspects some disks, after it has wiped those on which a format was cut off.
func (v volume) find(ctx context.Context, devices []string, optional bool) ([]disk, error) {
	found, err := v.inspector.find(ctx, devices, optional)
	leftovers := unfinished(found, v.label, attribute(v.unfinishedFile()))
	if err != nil || len(leftovers) == 0 {
		return found, err
	}
	v.host.Note("wiping " + strings.Join(paths(leftovers), " ") + ", on which a format was cut off")
	for _, d := range leftovers {
		arrays, _ := namesIn(d.sys + "/holders") // udev assembles what it finds
		for _, array := range arrays {
			if err := v.host.Run(ctx, "mdadm", "--stop", "/dev/"+array); err != nil {
				return nil, err
			}
		}
	}
	// Without --force, wipefs refuses a disk that is in use.
	if err := v.host.Run(ctx, "wipefs", append([]string{"--all", "--quiet"}, paths(leftovers)...)...); err != nil {
		return nil, err
	}
	return v.inspector.find(ctx, devices, optional)
}
