package config

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// File is a file to write, an archive to unpack, a link or a directory.
type File struct {
	Definition
	Conditional
	Path      Path     `key:"path,required" doc:"The destination. With unpack or a repository, a directory."`
	Content   Text     `key:"content,outputs" doc:"The text of the file."`
	Encoding  string   `key:"encoding" oneof:"base64" doc:"How content is encoded. Default: it is not."`
	Source    Text     `key:"source,source" doc:"Where to fetch the file from, instead of content."`
	SHA256    string   `key:"sha256,digest" doc:"The expected SHA-256 of source."`
	Headers   *Headers `key:"headers" doc:"HTTP headers for the request, such as Authorization."`
	Link      string   `key:"link,outputs" doc:"Make a symbolic link to this target, instead of a file."`
	Directory bool     `key:"directory" doc:"Make a directory, instead of a file."`
	Mode      Mode     `key:"mode,outputs" doc:"Its permissions. Default: 0644, 0600 for content with a secret, and 0755 for a directory."`
	Owner     string   `key:"owner,outputs" doc:"USER or USER:GROUP, by name or number, also for new directories above it. Default: the user that runs nodeboot."`
	Unpack    bool     `key:"unpack" doc:"Unpack source, which is a zip or a tar (plain, gz, xz, bz2 or zst)."`
	Strip     int      `key:"strip" doc:"How many leading components the names in an archive lose. Default: 0."`
	MaxSize   Size     `key:"maxSize" doc:"The maximum unpacked size of an archive. Default: 32Gi."`
	MaxFiles  int      `key:"maxFiles" doc:"The maximum number of entries in an archive. Default: 500000."`
	Phase     string   `key:"phase" oneof:"host services" doc:"With services, it is written after preinstall, which may make its owner or leave outputs. Default: host."`
	Restart   *[]Unit  `key:"restart,single" doc:"Units to restart, if they are running, when it has changed."`
}

// Restarts returns the units of restart.
func (f File) Restarts() []Unit {
	if f.Restart == nil {
		return nil
	}
	return *f.Restart
}

// IsTree reports whether the entry may write anything beneath its path.
func (f File) IsTree() bool { return f.Unpack || f.Source.IsGit() }

// Decode undoes the encoding of the content, which must have its secrets in it.
func (f File) Decode(content string) (string, error) {
	if f.Encoding == "" {
		return content, nil
	}
	packed := strings.TrimRight(strings.Join(strings.Fields(content), ""), "=")
	decoded, err := base64.RawStdEncoding.DecodeString(packed)
	if err != nil {
		return "", errors.New("is not base64")
	}
	return string(decoded), nil
}

func (f *File) check(at place) {
	f.checkKind(at)
	at.only("content", "encoding")
	at.only("source", "sha256", "unpack", "headers")
	if !f.Source.IsGit() {
		at.only("unpack", "strip", "maxSize", "maxFiles")
	}
	checkSource(at, "source", Source{f.Source, f.SHA256, f.Headers})
	if _, err := f.Decode(string(f.Content)); err != nil && !f.Content.HasSecret() {
		at.fail("content", "%v", err)
	}
	switch {
	case f.Source.IsGit() && f.SHA256 != "":
		at.fail("sha256", "a repository is pinned by a full commit id as its ref")
	case f.Unpack && f.Mode != "":
		at.fail("mode", "an archive keeps its own modes")
	case f.Link != "" && f.Mode != "":
		at.fail("mode", "a link has no mode")
	}
	if isEarlyFile(at.node) {
		checkEarlyFile(at)
	}
	f.checkPath(at)
	for i, unit := range f.Restarts() {
		if strings.HasPrefix(string(unit), "nodeboot.") || strings.HasPrefix(string(unit), "nodeboot-update.") {
			at.failItem("restart", i, "nodeboot cannot restart itself")
		}
	}
}

func checkEarlyFile(at place) {
	if uses := at.decoder.scope.outputsIn(at.node); len(uses) > 0 {
		at.decoder.found.add(uses[0].value.finding("a file can use an output only with phase: services"))
	}
	if content := at.node.get("content"); content != nil {
		warnOfMistypedOutputs(at.decoder, content)
	}
}

func (f *File) checkPath(at place) {
	written := at.node.get("path")
	if written != nil && strings.HasSuffix(written.text, "/") && !f.IsTree() && !f.Directory {
		at.decoder.warn(written, "path: this is the name of the file itself, though it ends in /")
	}
}

func (f *File) checkKind(at place) {
	kinds := []string{"content", "source", "link"}
	if f.Directory || slices.Contains(at.meant, "directory") {
		kinds = append(kinds, "directory")
	}
	switch present := at.atMostOne(kinds...); {
	case len(present) == 0:
		at.missing("content", "source", "link", "directory: true")
	case present[0] != "content": // which may be empty
		at.require(present[0])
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
