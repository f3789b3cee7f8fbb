package host

import (
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nodeboot/nodeboot/agent/config"
)

const (
	gib = config.Size(1 << 30)
	// dataLabel is the label of the filesystem on /data.
	dataLabel  = "nb-bd47413b"
	leftAlone  = ", so nodeboot leaves it alone"
	rootIsKept = "/dev/root has partitions" + leftAlone
)

var (
	rootDisk   = disk{path: "/dev/root", size: 20 * gib, notBlank: "has partitions"}
	busyDisk   = disk{path: "/dev/busy", size: 8 * gib, notBlank: "is in use"}
	unreadable = disk{path: "/dev/bad", size: 8 * gib, checkErr: errors.New("open /dev/bad: input/output error")}
)

func blankDisk(path string) disk { return sizedDisk(path, 8*gib) }

func sizedDisk(path string, size config.Size) disk { return disk{path: path, size: size} }

func signedDisk(path, kind, label string) disk {
	return disk{path: path, size: 8 * gib, kind: kind, label: label, notBlank: "holds a signature of " + kind}
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// storageResult is a storagePlan in a form that is short to write and to compare.
type storageResult struct {
	Action  storageAction
	Disks   []string
	Skipped []string
	Err     string
}

func does(action storageAction, disks ...string) storageResult {
	return storageResult{Action: action, Disks: disks}
}

func fails(message string) storageResult { return storageResult{Err: message} }

func (r storageResult) skipping(reasons ...string) storageResult {
	r.Skipped = reasons
	return r
}

func checkStoragePlan(t *testing.T, plan storagePlan, want storageResult) {
	t.Helper()
	got := storageResult{Action: plan.action, Skipped: plan.skipped, Err: errorText(plan.err)}
	if len(plan.disks) > 0 {
		got.Disks = paths(plan.disks)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("plan (-want +got):\n%s", diff)
	}
}

// After a change to the label, an upgraded node would not find its filesystems.
func TestTheLabelIsFrozen(t *testing.T) {
	if got := labelFor("/data"); got != dataLabel {
		t.Errorf("the label of /data is %q, want %q", got, dataLabel)
	}
}

func TestPlanStorage(t *testing.T) {
	var (
		unused = []string{config.Unused}
		store  = []string{config.InstanceStore}
		named  = []string{"/dev/a", "/dev/b"}
		a      = blankDisk("/dev/a")
		b      = blankDisk("/dev/b")
	)
	for name, tc := range map[string]struct {
		found          []disk
		storage        config.Storage
		mayBeWorkloads bool
		want           storageResult
	}{
		"ours is found by its label, and a blank disk beside it stays blank": {
			found:   []disk{rootDisk, a, signedDisk("/dev/b", "ext4", dataLabel)},
			storage: config.Storage{Devices: unused},
			want:    does(mountExisting, "/dev/b"),
		},
		"ours is kept when the config asks for another filesystem": {
			found:   []disk{signedDisk("/dev/a", "ext4", dataLabel)},
			storage: config.Storage{Devices: named[:1], Filesystem: "xfs"},
			want:    does(mountExisting, "/dev/a"),
		},
		"our btrfs is mounted with all of its disks": {
			found:   []disk{signedDisk("/dev/a", "btrfs", dataLabel), signedDisk("/dev/b", "btrfs", dataLabel)},
			storage: config.Storage{Devices: named, Filesystem: "btrfs"},
			want:    does(mountExisting, "/dev/a", "/dev/b"),
		},
		"our RAID members are assembled, with or without a host name": {
			found:   []disk{signedDisk("/dev/a", raidMember, "node:"+dataLabel), signedDisk("/dev/b", raidMember, dataLabel)},
			storage: config.Storage{Devices: store},
			want:    does(assembleArray, "/dev/a", "/dev/b"),
		},
		"an array that lost a member is not made again": {
			found:   []disk{a, signedDisk("/dev/b", raidMember, "node:"+dataLabel)},
			storage: config.Storage{Devices: named},
			want:    does(assembleArray, "/dev/b"),
		},
		"members of another array are skipped": {
			found:   []disk{a, signedDisk("/dev/b", raidMember, "node:0")},
			storage: config.Storage{Devices: unused},
			want:    does(formatDisks, "/dev/a").skipping("/dev/b holds a signature of linux_raid_member" + leftAlone),
		},
		"the filesystem of another mount point is skipped": {
			found:   []disk{signedDisk("/dev/a", "ext4", labelFor("/other")), b},
			storage: config.Storage{Devices: unused},
			want:    does(formatDisks, "/dev/b").skipping("/dev/a holds a signature of ext4" + leftAlone),
		},
		"a filesystem whose label only ends in ours is an error": {
			found:   []disk{signedDisk("/dev/a", "ext4", "old-"+dataLabel), b},
			storage: config.Storage{Devices: unused},
			want:    fails("/dev/a holds a signature of ext4" + leftAlone),
		},
		"only the blank disk is formatted": {
			found:   []disk{rootDisk, a, busyDisk, unreadable},
			storage: config.Storage{Devices: unused},
			want: does(formatDisks, "/dev/a").
				skipping(rootIsKept, "/dev/busy is in use"+leftAlone, "open /dev/bad: input/output error"),
		},
		"a named disk that is not blank stops all of them": {
			found:   []disk{a, signedDisk("/dev/b", "xfs", "")},
			storage: config.Storage{Devices: named},
			want:    fails("/dev/b holds a signature of xfs" + leftAlone),
		},
		"a named disk that is not blank is an error even if optional": {
			found:   []disk{busyDisk},
			storage: config.Storage{Devices: []string{"/dev/busy"}, Optional: true},
			want:    fails("/dev/busy is in use" + leftAlone),
		},
		"a named disk that cannot be checked is an error": {
			found:   []disk{unreadable},
			storage: config.Storage{Devices: []string{"/dev/bad"}},
			want:    fails("open /dev/bad: input/output error"),
		},
		"several disks become an array": {
			found:   []disk{a, b},
			storage: config.Storage{Devices: store},
			want:    does(createArray, "/dev/a", "/dev/b"),
		},
		"several disks for xfs become an array": {
			found:   []disk{a, b},
			storage: config.Storage{Devices: named, Filesystem: "xfs"},
			want:    does(createArray, "/dev/a", "/dev/b"),
		},
		"several disks for btrfs need no array": {
			found:   []disk{a, b},
			storage: config.Storage{Devices: store, Filesystem: "btrfs"},
			want:    does(formatDisks, "/dev/a", "/dev/b"),
		},
		"no disk is an error": {
			storage: config.Storage{Devices: store},
			want:    fails("this machine has no blank disk that is instance-store"),
		},
		"no blank disk is an error, with the reasons": {
			found:   []disk{rootDisk},
			storage: config.Storage{Devices: unused},
			want:    fails("this machine has no blank disk that is unused").skipping(rootIsKept),
		},
		"optional without a blank disk is a directory": {
			found:   []disk{rootDisk},
			storage: config.Storage{Devices: unused, Optional: true},
			want:    does(useDirectory).skipping(rootIsKept),
		},
		"optional without its named disks is a directory": {
			storage: config.Storage{Devices: named, Optional: true},
			want:    does(useDirectory),
		},
		"optional takes an unused disk on the first boot": {
			found:   []disk{a},
			storage: config.Storage{Devices: unused, Optional: true},
			want:    does(formatDisks, "/dev/a"),
		},
		"optional takes no unused disk once the node has been ready": {
			found:          []disk{rootDisk, a},
			storage:        config.Storage{Devices: unused, Optional: true},
			mayBeWorkloads: true,
			want:           does(useDirectory),
		},
		"a lost filesystem is not made again on a disk that may be a workload's": {
			found:          []disk{rootDisk, a},
			storage:        config.Storage{Devices: unused},
			mayBeWorkloads: true,
			want:           fails("its filesystem is not there, and a blank disk may be a workload's"),
		},
		"optional still mounts ours once the node has been ready": {
			found:          []disk{a, signedDisk("/dev/b", "ext4", dataLabel)},
			storage:        config.Storage{Devices: unused, Optional: true},
			mayBeWorkloads: true,
			want:           does(mountExisting, "/dev/b"),
		},
		"optional takes a named disk once the node has been ready": {
			found:          []disk{a},
			storage:        config.Storage{Devices: named, Optional: true},
			mayBeWorkloads: true,
			want:           does(formatDisks, "/dev/a"),
		},
		"instance store that came back blank is made again": {
			found:          []disk{a, b},
			storage:        config.Storage{Devices: store, Optional: true},
			mayBeWorkloads: true,
			want:           does(createArray, "/dev/a", "/dev/b"),
		},
	} {
		t.Run(name, func(t *testing.T) {
			tc.storage.Mount = "/data"
			checkStoragePlan(t, planStorage(tc.found, tc.storage, History{MayBeWorkloads: tc.mayBeWorkloads}), tc.want)
		})
	}
}

func TestPlanArray(t *testing.T) {
	for name, tc := range map[string]struct {
		array disk
		want  storageResult
	}{
		"ours is mounted":    {signedDisk("/dev/md0", "xfs", dataLabel), does(mountExisting, "/dev/md0")},
		"blank is formatted": {blankDisk("/dev/md0"), does(formatDisks, "/dev/md0")},
		"another filesystem": {signedDisk("/dev/md0", "xfs", ""), fails("/dev/md0 holds a signature of xfs" + leftAlone)},
	} {
		t.Run(name, func(t *testing.T) { checkStoragePlan(t, planArray(tc.array, dataLabel), tc.want) })
	}
}

func TestPlanSwap(t *testing.T) {
	type result struct {
		Disk    string
		Format  bool
		Skipped []string
		Err     string
	}
	for name, tc := range map[string]struct {
		found          []disk
		device         string
		size           config.Size
		mayBeWorkloads bool
		want           result
	}{
		"no unused disk is taken that may be a workload's": {
			found:          []disk{blankDisk("/dev/a")},
			device:         config.Unused,
			size:           8 * gib,
			mayBeWorkloads: true,
			want:           result{Err: "its swap disk is not there, and a blank disk may be a workload's"},
		},
		"ours is found by its label, whatever its size": {
			found:  []disk{sizedDisk("/dev/a", 4*gib), signedDisk("/dev/b", "swap", swapLabel)},
			device: config.Unused,
			size:   4 * gib,
			want:   result{Disk: "/dev/b"},
		},
		"the blank disk of the right size is formatted": {
			found:  []disk{rootDisk, blankDisk("/dev/a"), sizedDisk("/dev/b", 100*gib)},
			device: config.Unused,
			size:   8 * gib,
			want:   result{Disk: "/dev/a", Format: true},
		},
		"sizes are rounded up to whole GiB": {
			found:  []disk{sizedDisk("/dev/a", 8*gib-512), sizedDisk("/dev/b", 7*gib), sizedDisk("/dev/c", 8*gib+512)},
			device: config.Unused,
			size:   7*gib + 1,
			want:   result{Disk: "/dev/a", Format: true},
		},
		"of several, the last blank one is taken": {
			found:  []disk{blankDisk("/dev/a"), blankDisk("/dev/b"), busyDisk},
			device: config.Unused,
			size:   8 * gib,
			want:   result{Disk: "/dev/b", Format: true, Skipped: []string{"/dev/busy is in use" + leftAlone}},
		},
		"no disk of the right size is an error": {
			found:  []disk{rootDisk, blankDisk("/dev/a")},
			device: config.Unused,
			size:   4 * gib,
			want:   result{Err: "this machine has no blank disk of 4 GiB"},
		},
		"somebody else's swap is skipped": {
			found:  []disk{signedDisk("/dev/a", "swap", "theirs")},
			device: config.Unused,
			size:   8 * gib,
			want: result{
				Skipped: []string{"/dev/a holds a signature of swap" + leftAlone},
				Err:     "this machine has no blank disk of 8 GiB",
			},
		},
		"a named swap disk is used, whatever its label": {
			found:  []disk{signedDisk("/dev/a", "swap", "theirs")},
			device: "/dev/a",
			want:   result{Disk: "/dev/a"},
		},
		"a named blank disk is formatted, whatever its size": {
			found:  []disk{blankDisk("/dev/a")},
			device: "/dev/a",
			want:   result{Disk: "/dev/a", Format: true},
		},
		"a named disk with a filesystem is an error, even with our label": {
			found:  []disk{signedDisk("/dev/a", "ext4", swapLabel)},
			device: "/dev/a",
			want:   result{Err: "/dev/a holds a signature of ext4" + leftAlone},
		},
	} {
		t.Run(name, func(t *testing.T) {
			plan := planSwap(tc.found, config.Swap{Device: tc.device}, tc.size, tc.mayBeWorkloads)
			got := result{Disk: plan.disk.path, Format: plan.format, Skipped: plan.skipped, Err: errorText(plan.err)}
			if diff := cmp.Diff(tc.want, got); diff != "" {
				t.Errorf("plan (-want +got):\n%s", diff)
			}
		})
	}
}
