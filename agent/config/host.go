package config

import (
	"slices"
	"strings"
)

// Host prepares the machine before any script runs.
type Host struct {
	Storage    []Storage       `key:"storage" doc:"Blank disks to format and mount."`
	Swap       *Swap           `key:"swap" doc:"Swap space."`
	Files      []File          `key:"files,updatable" doc:"Files to write and archives to unpack."`
	Mounts     []Mount         `key:"mounts,updatable" doc:"Filesystems that exist already, such as NFS, to mount on every boot."`
	Modules    []Module        `key:"modules,updatable" doc:"Kernel modules to load on every boot."`
	Sysctl     map[string]Text `key:"sysctl,updatable" doc:"Kernel parameters to set on every boot, such as net.ipv4.ip_forward."`
	Registries []Registry      `key:"registries,updatable" doc:"CAs and mirrors of container registries."`
	Cfnconfig  map[string]Text `key:"cfnconfig,updatable" doc:"Write ParallelCluster's cfnconfig, with these variables added or replaced. {} is enough."`
}

// The words that choose disks by kind.
const (
	InstanceStore = "instance-store"
	Unused        = "unused"
)

// Storage is one filesystem.
type Storage struct {
	Definition
	Conditional
	Devices    []string `key:"devices,required,single" doc:"instance-store, unused, or paths of whole disks. Several disks are striped as RAID 0."`
	Filesystem string   `key:"filesystem" oneof:"ext4 xfs btrfs" doc:"Default: ext4."`
	Mount      Path     `key:"mount,required" doc:"The mount point."`
	Options    string   `key:"options" doc:"Mount options, such as noatime. nofail is always added."`
	Optional   bool     `key:"optional" doc:"If there is no such disk, create the mount point as a plain directory and continue."`
}

var mountOptions = lazyRegexp(`^[\w,=:.+-]*$`)

// systemDirectories must not be mount points: the running system needs what is in them.
var systemDirectories = []Path{
	"/", "/boot", "/dev", "/etc", "/proc", "/run", "/sys", "/usr", "/var", "/var/lib", "/var/log",
}

func (s *Storage) check(at place) {
	for i, device := range s.Devices {
		isKind := device == InstanceStore || device == Unused
		valid := strings.HasPrefix(device, "/dev/") || isKind && len(s.Devices) == 1
		if !valid {
			at.failItem("devices", i, "must be instance-store, unused, or a list of paths in /dev")
		}
	}
	if !mountOptions().MatchString(s.Options) {
		at.fail("options", "must be comma-separated options without spaces")
	}
	if slices.Contains(systemDirectories, s.Mount) {
		at.fail("mount", "an empty filesystem on %s would hide the running system", s.Mount)
	}
}

func (h *Host) check(at place) {
	for i, s := range h.Storage {
		sameMount := func(earlier Storage) bool { return earlier.Mount == s.Mount && earlier.verdict == match }
		if s.Mount != "" && s.verdict == match && slices.ContainsFunc(h.Storage[:i], sameMount) {
			at.failItem("storage", i, "%s is mounted twice", s.Mount)
		}
	}
	checkMounts(at, h)
	checkSysctl(at, h.Sysctl)
	checkVariables(at, "cfnconfig", h.Cfnconfig)
	if h.Swap == nil || h.Swap.verdict != match {
		return
	}
	if s := h.storageOf(h.Swap.File); s.Filesystem == "btrfs" && len(s.Devices) > 1 && !s.Optional {
		at.fail("swap.file", "btrfs over several disks cannot hold a swap file: use ext4 or xfs, or a swap disk")
	}
}

// storageOf returns the innermost entry that a path lies on, or an empty one.
func (h *Host) storageOf(path Path) Storage {
	var innermost Storage
	for _, s := range h.Storage {
		if s.verdict == match && strings.HasPrefix(string(path), string(s.Mount)+"/") && len(s.Mount) > len(innermost.Mount) {
			innermost = s
		}
	}
	return innermost
}

// Swap is a swap file or a swap disk.
type Swap struct {
	Definition
	Conditional
	File   Path    `key:"file" doc:"The swap file to create."`
	Device string  `key:"device" doc:"A whole disk, instead of file: its path, or unused for a blank disk of the given size."`
	Size   Size    `key:"size" doc:"Its size, such as 8Gi."`
	Ratio  float64 `key:"ratio" doc:"Its size as a fraction of the machine's RAM."`
	Min    Size    `key:"min" doc:"The minimum size, with ratio."`
	Max    Size    `key:"max" doc:"The maximum size, with ratio."`
}

// Amount returns the size that the config asks for.
func (s Swap) Amount() Amount { return Amount{Size: s.Size, Ratio: s.Ratio, Min: s.Min, Max: s.Max} }

func (s *Swap) check(at place) {
	at.exactlyOne("file", "device")
	amount := s.Amount()
	amount.checkBounds(at)
	switch {
	case s.Device == "" || s.Device == Unused:
		at.exactlyOne("size", "ratio")
	case !strings.HasPrefix(s.Device, "/dev/"):
		at.fail("device", "must be unused, or a path in /dev")
	case at.has("size") || at.has("ratio"):
		at.fail("device", "a disk given by path is used whole, so size and ratio are not allowed")
	}
}
