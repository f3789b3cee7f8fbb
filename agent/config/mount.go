package config

import (
	"slices"
	"strings"
	"unicode"
)

// Mount is a filesystem that nodeboot mounts, and does not make.
type Mount struct {
	Definition
	Conditional
	Source  string `key:"source,required" doc:"What to mount, as in fstab: SERVER:/PATH, a device, LABEL=NAME, or a directory with the option bind."`
	Path    Path   `key:"path,required" doc:"The mount point. It is made if it is missing."`
	Type    string `key:"type" doc:"The type of filesystem, such as nfs4, efs, lustre or tmpfs. Default: auto."`
	Options string `key:"options" doc:"Mount options, such as nfsvers=4.1. nofail is always added, and _netdev for a server."`
}

var (
	filesystemType = lazyRegexp(`^(\w[\w.-]*)?$`)
	passwordOption = lazyRegexp(`(^|,)(pass|password2?|secret)=[^,]`)
)

func (m *Mount) check(at place) {
	if strings.ContainsFunc(m.Source, unicode.IsControl) || strings.IndexAny(m.Source, "-#") == 0 {
		at.fail("source", "must be one line, and start with neither - nor #")
	}
	if !filesystemType().MatchString(m.Type) {
		at.fail("type", "%.60q is not a type of filesystem", m.Type)
	}
	isSeparator := func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) || r == '\\' }
	if strings.ContainsFunc(m.Options, isSeparator) {
		at.fail("options", "must be comma-separated options without spaces")
	}
	if written := at.node.get("options"); written != nil && addsOptions(written.text, m.Options) {
		at.fail("options", "a $(...) within an option has a comma, which would start another")
	}
	if passwordOption().MatchString(m.Options) {
		at.fail("options", "every user can read fstab: write the password to a file, and name that in credentials=")
	}
	if slices.Contains(systemDirectories, m.Path) {
		at.fail("path", "a filesystem on %s would hide the running system", m.Path)
	}
}

// addsOptions reports whether expansion has made more options of a list. A reference that is the whole list may.
func addsOptions(written, expanded string) bool {
	placeholders := findPlaceholders(written)
	isWhole := len(placeholders) == 1 && placeholders[0].start == 0 && placeholders[0].end == len(written)
	return !isWhole && strings.Count(expanded, ",") > strings.Count(written, ",")
}

func checkMounts(at place, h *Host) {
	for i, m := range h.Mounts {
		isThere := func(s Storage) bool { return s.verdict == match && s.Mount == m.Path }
		if m.Path != "" && m.verdict == match && slices.ContainsFunc(h.Storage, isThere) {
			at.failItem("mounts", i, "%s is a mount point of host.storage too", m.Path)
		}
	}
}
