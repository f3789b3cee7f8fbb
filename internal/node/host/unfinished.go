package host

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// A power cut during mdadm or mkfs can leave a signature with our label, and nothing that can be mounted.
// So nodeboot chooses the UUID itself, and keeps it in a file for as long as that command runs.

func (v volume) unfinishedFile() string {
	return v.host.Root.Path(layout.StateDir, "formatting-"+v.label)
}

// create runs a command that makes an array or a filesystem with a new UUID.
func (v volume) create(ctx context.Context, program string, args func(uuid string) []string) error {
	var b [16]byte
	_, _ = rand.Read(b[:])  // it never fails
	b[6] = b[6]&0x0f | 0x40 // version 4
	b[8] = b[8]&0x3f | 0x80
	uuid := fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
	if err := atomicfile.Write(v.unfinishedFile(), []byte(uuid), 0o600); err != nil {
		return err
	}
	if err := v.host.Run(ctx, program, args(uuid)...); err != nil {
		return err
	}
	return v.forgetUnfinished()
}

// forgetUnfinished must succeed before the array or the filesystem is used.
func (v volume) forgetUnfinished() error {
	err := os.Remove(v.unfinishedFile())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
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
	usable, err := v.isUsable(ctx, leftovers)
	if err != nil {
		return nil, err
	}
	if usable { // the command had done its work after all
		return found, v.forgetUnfinished()
	}
	v.host.Note("wiping " + strings.Join(paths(leftovers), " ") + ", on which a format was cut off")
	for _, array := range arraysOn(leftovers) {
		if err := v.host.Run(ctx, "mdadm", "--stop", "/dev/"+array); err != nil {
			return nil, err
		}
	}
	// Without --force, wipefs refuses a disk that is in use.
	if err := v.host.Run(ctx, "wipefs", append([]string{"--all", "--quiet"}, paths(leftovers)...)...); err != nil {
		return nil, err
	}
	return v.inspector.find(ctx, devices, optional)
}

// arraysOn returns the arrays, running or not, that udev has put some disks into.
func arraysOn(disks []disk) []string {
	var arrays []string
	for _, d := range disks {
		holders, _ := namesIn(d.sys + "/holders")
		arrays = append(arrays, holders...)
	}
	slices.Sort(arrays)
	return slices.Compact(arrays)
}

// isUsable reports whether some disks make an array that runs, or a filesystem that somebody has put files on.
// Only the refusal of mdadm or mount shows that they do not. Any other failure is an error.
func (v volume) isUsable(ctx context.Context, disks []disk) (bool, error) {
	check := v.hasFiles
	if disks[0].kind == raidMember {
		check = v.arrayRuns
	}
	usable, err := check(ctx, disks)
	if isRefusal(err) && ctx.Err() == nil {
		return false, nil
	}
	return usable, err
}

// isRefusal reports whether a program has run and said no. One that was killed has said nothing.
func isRefusal(err error) bool {
	exit, ran := errors.AsType[*actions.ExitError](err)
	return ran && exit.Code > 0
}

func (v volume) arrayRuns(ctx context.Context, members []disk) (bool, error) {
	path, err := v.assembleArray(ctx, members)
	if err != nil {
		return false, err
	}
	array, err := v.inspector.waitForDisk(ctx, path)
	return err == nil && diskSize(array.sys) > 0, err
}

func (v volume) hasFiles(ctx context.Context, disks []disk) (bool, error) {
	readOnly := v
	readOnly.options = "ro"
	var names []string
	err := readOnly.mountAside(ctx, disks, disks[0].kind, func(top string) (err error) {
		names, err = namesIn(top)
		return err
	})
	return planCopy(names) != copyAll, err
}
