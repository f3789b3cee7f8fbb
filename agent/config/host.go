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
	Devices    []string `key:"devices,required,single" doc:"instance-store, unused, or paths of whole disks. Several become RAID 0."`
	Filesystem string   `key:"filesystem" oneof:"ext4 xfs btrfs" doc:"Default: ext4."`
	Mount      Path     `key:"mount,required" doc:"Where to mount it."`
	Options    string   `key:"options" doc:"Mount options, such as noatime. nofail is always added."`
	Optional   bool     `key:"optional" doc:"Where there is no such disk, make mount a plain directory and go on."`
}

var mountOptions = lazyRegexp(`^[\w,=:.+-]*$`)

func (s *Storage) check(at place) {
	for i, device := range s.Devices {
		if byKind := device == InstanceStore || device == Unused; byKind && len(s.Devices) > 1 || !byKind && !strings.HasPrefix(device, "/dev/") {
			at.failItem("devices", i, "must be instance-store, unused, or a list of paths in /dev")
		}
	}
	if !mountOptions().MatchString(s.Options) {
		at.fail("options", "must be options with commas between them, and no spaces")
	}
	if slices.Contains([]Path{"/", "/boot", "/dev", "/etc", "/proc", "/run", "/sys", "/usr", "/var", "/var/lib", "/var/log"}, s.Mount) {
		at.fail("mount", "an empty filesystem on %s would hide the running system", s.Mount)
	}
}

func (h *Host) check(at place) {
	for i, s := range h.Storage {
		if s.Mount != "" && slices.ContainsFunc(h.Storage[:i], func(earlier Storage) bool { return earlier.Mount == s.Mount }) {
			at.failItem("storage", i, "%s is mounted twice", s.Mount)
		}
	}
}

// Swap is a swap file or a swap disk.
type Swap struct {
	Definition
	File   Path    `key:"file" doc:"A swap file to make."`
	Device string  `key:"device" doc:"A whole disk in place of file: its path, or unused for the blank disk of just the size given."`
	Size   Size    `key:"size" doc:"Its size, such as 8Gi."`
	Ratio  float64 `key:"ratio" doc:"Its size as a share of the machine's RAM."`
	Min    Size    `key:"min" doc:"The floor for ratio."`
	Max    Size    `key:"max" doc:"The ceiling for ratio."`
}

// Amount returns how large it is to be.
func (s Swap) Amount() Amount { return Amount{s.Size, s.Ratio, s.Min, s.Max} }

func (s *Swap) check(at place) {
	at.exactlyOne("file", "device")
	amount := s.Amount()
	switch amount.checkBounds(at); {
	case s.Device == "" || s.Device == Unused:
		at.exactlyOne("size", "ratio")
	case !strings.HasPrefix(s.Device, "/dev/"):
		at.fail("device", "must be unused, or a path in /dev")
	case at.has("size") || at.has("ratio"):
		at.fail("device", "a disk that is named is used whole, and takes neither size nor ratio")
	}
}

// File is a file to write, or an archive to unpack.
type File struct {
	Definition
	Path     Path   `key:"path,required" doc:"Where it goes. With unpack, a directory."`
	Content  Text   `key:"content" doc:"Its text."`
	Source   Text   `key:"source,source" doc:"A URL or a path to take it from, in place of content."`
	SHA256   string `key:"sha256" doc:"The digest that source must have."`
	Mode     Mode   `key:"mode" doc:"In octal. Default: 0644, or 0600 for content with a secret."`
	Owner    string `key:"owner" doc:"USER or USER:GROUP, by name or number. Default: whoever runs nodeboot."`
	Unpack   bool   `key:"unpack" doc:"source is a zip or a tar: plain, gz, xz, bz2 or zst."`
	MaxSize  Size   `key:"maxSize" doc:"The most that an archive may unpack to. Default: 32Gi."`
	MaxFiles int    `key:"maxFiles" doc:"The most entries that an archive may have. Default: 500000."`
}

func (f *File) check(at place) {
	if len(at.atMostOne("content", "source")) == 0 {
		at.missing("content", "source")
	} else if at.has("source") {
		at.require("source")
	}
	at.only("source", "sha256", "unpack")
	at.only("unpack", "maxSize", "maxFiles")
	if checkSource(at, "source", f.Source, f.SHA256); f.Unpack && f.Mode != "" {
		at.fail("mode", "an archive keeps its own modes")
	}
}

// Path is a clean absolute path.
type Path string

func (p *Path) parse(text string) error {
	if !path.IsAbs(text) || strings.ContainsAny(text, "\n\r") || slices.Contains(strings.Split(text, "/"), "..") {
		return fmt.Errorf("%.80q is not an absolute path, or climbs out of a directory", text)
	}
	*p = Path(path.Clean(text))
	return nil
}

// Mode is permissions in octal. It is empty where none are given.
type Mode string

func (m *Mode) parse(text string) error {
	if _, err := strconv.ParseUint(strings.TrimPrefix(text, "0o"), 8, 12); err != nil {
		return fmt.Errorf("%.20q is not a mode in octal, such as 0644", text)
	}
	*m = Mode(strings.TrimPrefix(text, "0o"))
	return nil
}

// Or returns the mode, or a default.
func (m Mode) Or(fallback fs.FileMode) fs.FileMode {
	bits, err := strconv.ParseUint(string(m), 8, 12)
	if err != nil {
		return fallback
	}
	mode := fs.FileMode(bits).Perm()
	for bit, flag := range map[uint64]fs.FileMode{0o4000: fs.ModeSetuid, 0o2000: fs.ModeSetgid, 0o1000: fs.ModeSticky} {
		if bits&bit != 0 {
			mode |= flag
		}
	}
	return mode
}

// Registry is a container registry with a CA of its own.
type Registry struct {
	Definition
	Host string      `key:"host,required" doc:"HOST or HOST:PORT, as images name it."`
	CA   Certificate `key:"ca,required" doc:"Its CA."`
}

var registryHost = lazyRegexp(`^(\w[\w.-]{0,252}(:\d{1,5})?)?$`)

func (r *Registry) check(at place) {
	if !registryHost().MatchString(r.Host) {
		at.fail("host", "must be HOST or HOST:PORT, without a scheme")
	}
}
