package config

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Host prepares the machine before any script runs.
type Host struct {
	Storage    []Storage  `key:"storage" doc:"Blank disks to format and mount."`
	Swap       *Swap      `key:"swap" doc:"Swap space."`
	Files      []File     `key:"files,updatable" doc:"Files to write and archives to unpack."`
	Registries []Registry `key:"registries" doc:"CAs of container registries, for containerd and Docker."`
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

// File is a file to write, or an archive to unpack.
type File struct {
	Definition
	Conditional
	Path     Path   `key:"path,required" doc:"The destination. With unpack, a directory."`
	Content  Text   `key:"content" doc:"The text of the file."`
	Source   Text   `key:"source,source" doc:"Where to fetch the file from, instead of content."`
	SHA256   string `key:"sha256" doc:"The expected SHA-256 of source."`
	Mode     Mode   `key:"mode" doc:"The file's permissions. Default: 0644, or 0600 for content with a secret."`
	Owner    string `key:"owner" doc:"USER or USER:GROUP, by name or number. Default: the user that runs nodeboot."`
	Unpack   bool   `key:"unpack" doc:"Unpack source, which is a zip or a tar (plain, gz, xz, bz2 or zst)."`
	MaxSize  Size   `key:"maxSize" doc:"The maximum unpacked size of an archive. Default: 32Gi."`
	MaxFiles int    `key:"maxFiles" doc:"The maximum number of entries in an archive. Default: 500000."`
}

func (f *File) check(at place) {
	present := at.atMostOne("content", "source")
	if len(present) == 0 {
		at.missing("content", "source")
	} else if at.has("source") {
		at.require("source")
	}
	at.only("source", "sha256", "unpack")
	at.only("unpack", "maxSize", "maxFiles")
	checkSource(at, "source", f.Source, f.SHA256)
	if f.Unpack && f.Mode != "" {
		at.fail("mode", "an archive keeps its own modes")
	}
}

// Path is a clean absolute path.
type Path string

func (p *Path) parse(text string) error {
	if !path.IsAbs(text) || strings.ContainsAny(text, "\n\r") || slices.Contains(strings.Split(text, "/"), "..") {
		return fmt.Errorf("%.80q must be an absolute path without .. or line breaks", text)
	}
	*p = Path(path.Clean(text))
	return nil
}

// Mode is permissions in octal. It is empty where none are given.
type Mode string

func (m *Mode) parse(text string) error {
	digits := strings.TrimPrefix(text, "0o")
	if _, err := strconv.ParseUint(digits, 8, 12); err != nil {
		return fmt.Errorf("%.20q is not a mode in octal, such as 0644", text)
	}
	*m = Mode(digits)
	return nil
}

// Or returns the mode, or a default.
func (m Mode) Or(fallback fs.FileMode) fs.FileMode {
	bits, err := strconv.ParseUint(string(m), 8, 12)
	if err != nil {
		return fallback
	}
	mode := fs.FileMode(bits).Perm()
	special := map[uint64]fs.FileMode{0o4000: fs.ModeSetuid, 0o2000: fs.ModeSetgid, 0o1000: fs.ModeSticky}
	for bit, flag := range special {
		if bits&bit != 0 {
			mode |= flag
		}
	}
	return mode
}

// Registry is a container registry with a CA of its own.
type Registry struct {
	Definition
	Conditional
	Host string      `key:"host,required" doc:"HOST or HOST:PORT, as in image names."`
	CA   Certificate `key:"ca,required" doc:"The registry's CA."`
}

var registryHost = lazyRegexp(`^(\w[\w.-]{0,252}(:\d{1,5})?)?$`)

func (r *Registry) check(at place) {
	if !registryHost().MatchString(r.Host) {
		at.fail("host", "must be HOST or HOST:PORT, without a scheme")
	}
}
