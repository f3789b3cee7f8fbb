package host

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
)

// This file decides which disks are overwritten. Nothing in it does I/O.

const (
	swapLabel = "nb-swap"
	// raidMember is the signature of a disk in an mdadm array.
	raidMember = "linux_raid_member"
)

// labelFor names a filesystem, and its array, after its mount point. Later boots
// find it by this label, so it is part of the stored format. xfs allows 12 characters.
func labelFor(mount config.Path) string {
	sum := sha256.Sum256([]byte(mount))
	return fmt.Sprintf("nb-%x", sum[:4])
}

// FilesystemOf returns the kind of filesystem that an entry asks for.
func FilesystemOf(s config.Storage) string { return cmp.Or(s.Filesystem, "ext4") }

// storageAction is how a mount point gets its filesystem.
type storageAction string

const (
	useDirectory  storageAction = "use a plain directory"
	mountExisting storageAction = "mount the existing filesystem"
	assembleArray storageAction = "assemble the existing array"
	formatDisks   storageAction = "format the disks"
	createArray   storageAction = "create an array and format it"
)

// storagePlan is what to do for one entry of host.storage.
type storagePlan struct {
	action storageAction
	disks  []disk
	// skipped says, for the log, why each other disk was not taken.
	skipped []string
	// err is set, in place of an action, when the config cannot be met.
	err error
}

// History is what is known of a node that bears on which blank disks are its own.
type History struct {
	// MayBeWorkloads says that a blank disk may have been attached for a workload.
	MayBeWorkloads bool
	// HadDisk says that the entry had a disk when it was last applied.
	HadDisk bool
}

// planStorage decides what to do with the disks that were found for a mount point.
func planStorage(found []disk, want config.Storage, history History) storagePlan {
	label := labelFor(want.Mount)
	if ours := withLabel(found, label); len(ours) > 0 {
		return planReuse(ours, label)
	}
	// A disk that was attached since the node took workloads is not ours to take.
	if history.MayBeWorkloads && want.Devices[0] == config.Unused {
		if want.Optional {
			return storagePlan{action: useDirectory}
		}
		return storagePlan{err: errMayBeWorkloads("filesystem")}
	}
	// Under Xen, a volume may have been attached under the name of instance store that this type does not have.
	if history.MayBeWorkloads && !history.HadDisk && want.Devices[0] == config.InstanceStore {
		found = slices.DeleteFunc(slices.Clone(found), func(d disk) bool { return isXen(filepath.Base(d.path)) })
	}
	blank, skipped, err := selectBlank(found, isNamed(want.Devices[0]))
	if err != nil {
		return storagePlan{err: err}
	}
	plan := storagePlan{disks: blank, skipped: skipped}
	switch {
	case len(blank) == 0 && want.Optional:
		plan.action = useDirectory
	case len(blank) == 0:
		plan.err = fmt.Errorf("this machine has no blank disk that is %s", want.Devices[0])
	case len(blank) == 1, FilesystemOf(want) == "btrfs": // btrfs stripes over several disks by itself
		plan.action = formatDisks
	default:
		plan.action = createArray
	}
	return plan
}

func errMayBeWorkloads(what string) error {
	return bootstrap.Failf(bootstrap.HostSetupFailed, "its %s is not there, and a blank disk may be a workload's", what).
		WithHint("Attach its disk again, and reboot. To format the disks that are blank now instead: nodeboot run --retry")
}

// withLabel matches the end of a label, since mdadm puts a host name before that of an array member.
func withLabel(disks []disk, label string) []disk {
	var matching []disk
	for _, d := range disks {
		if strings.HasSuffix(d.label, label) {
			matching = append(matching, d)
		}
	}
	return matching
}

// planReuse decides about disks whose labels end in ours.
func planReuse(ours []disk, label string) storagePlan {
	first := ours[0]
	switch {
	case first.kind == raidMember:
		return storagePlan{action: assembleArray, disks: ours}
	case first.label == label:
		return storagePlan{action: mountExisting, disks: ours}
	default: // somebody else's filesystem
		return storagePlan{err: first.blankError()}
	}
}

// planArray decides about an array that has just been created or assembled.
// An assembled one is blank if an earlier run was interrupted before mkfs.
func planArray(array disk, label string) storagePlan {
	if array.label == label {
		return storagePlan{action: mountExisting, disks: []disk{array}}
	}
	if err := array.blankError(); err != nil {
		return storagePlan{err: err}
	}
	return storagePlan{action: formatDisks, disks: []disk{array}}
}

// selectBlank returns the disks that may be formatted.
// A named disk that is not blank is an error. Any other is skipped, with the reason.
func selectBlank(disks []disk, named bool) (blank []disk, skipped []string, err error) {
	for _, d := range disks {
		err := d.blankError()
		switch {
		case d.onlyIfOurs:
			continue
		case err == nil:
			blank = append(blank, d)
		case named:
			return nil, nil, err
		default:
			skipped = append(skipped, err.Error())
		}
	}
	return blank, skipped, nil
}

// swapPlan is what to do for a swap disk.
type swapPlan struct {
	disk disk
	// format is set for a blank disk, and not for one that is swap already.
	format bool
	// skipped says, for the log, why each other disk of the right size was not taken.
	skipped []string
	// err is set, in place of a disk, when the config cannot be met.
	err error
}

// planSwap chooses the swap disk. size counts only where the config names no disk.
func planSwap(found []disk, want config.Swap, size config.Size, mayBeWorkloads bool) swapPlan {
	named := isNamed(want.Device)
	var candidates []disk
	for _, d := range found {
		if d.kind == "swap" && (named || d.label == swapLabel) {
			return swapPlan{disk: d}
		}
		if named || wholeGiB(d.size) == wholeGiB(size) {
			candidates = append(candidates, d)
		}
	}
	if mayBeWorkloads && !named {
		return swapPlan{err: errMayBeWorkloads("swap disk")}
	}
	blank, skipped, err := selectBlank(candidates, named)
	if err != nil {
		return swapPlan{err: err}
	}
	if len(blank) == 0 {
		return swapPlan{skipped: skipped, err: fmt.Errorf("this machine has no blank disk of %d GiB", wholeGiB(size))}
	}
	last := blank[len(blank)-1] // launchers attach the swap volume after the data volume
	return swapPlan{disk: last, format: true, skipped: skipped}
}

// wholeGiB rounds a size up, since volumes come in whole GiB.
func wholeGiB(size config.Size) int64 {
	const gib = 1 << 30
	return (int64(size) + gib - 1) / gib
}
