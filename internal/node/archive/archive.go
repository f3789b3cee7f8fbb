// Package archive unpacks tar and zip archives, with their modes and links,
// within limits, and with nothing landing outside their directory.
package archive

import (
	"archive/tar"
	"archive/zip"
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	getter "github.com/hashicorp/go-getter/v2"
)

// Options bound an archive, and say who gets its files. An id of -1 is left as it is.
type Options struct {
	MaxSize  int64
	MaxFiles int
	UID, GID int
	// Installed, if set, is told the path of each file and each new directory once all are in place.
	Installed func(paths []string)
}

// Unpack adds the entries of an archive to a directory, over those of the same
// name. It detects the format by its first bytes. An archive that is refused changes nothing.
func Unpack(ctx context.Context, archive, dir string, options Options) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	scratch := filepath.Join(dir, scratchName)
	if err := os.RemoveAll(scratch); err != nil { // a crash may have left it
		return err
	}
	defer os.RemoveAll(scratch)
	if err := errors.Join(os.Mkdir(scratch, 0o700), os.Mkdir(filepath.Join(dir, stageName), 0o700)); err != nil {
		return err
	}
	stage, err := root.OpenRoot(stageName)
	if err != nil {
		return err
	}
	defer stage.Close()
	u := &unpacker{Options: options, root: root, stage: stage, dirs: map[string]fs.FileMode{}}
	if err := u.read(ctx, archive, filepath.Join(scratch, "tar")); err != nil {
		return err
	}
	return u.install()
}

// compressions maps first bytes to go-getter's names.
var compressions = map[string]string{"\x1f\x8b": "gz", "\xfd7zXZ": "xz", "BZh": "bz2", "\x28\xb5\x2f\xfd": "zst"}

// read stages the entries. go-getter only decompresses: its own readers of tar and zip turn links into files.
func (u *unpacker) read(ctx context.Context, archive, plain string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	buffered := bufio.NewReader(file)
	start, _ := buffered.Peek(512)
	switch {
	case len(start) == 0:
		return errors.New("the archive is empty")
	case strings.HasPrefix(string(start[min(257, len(start)):]), "ustar") || plain == "":
		return u.readTar(ctx, buffered)
	case strings.HasPrefix(string(start), "PK"):
		return u.readZip(ctx, archive)
	}
	for magic, name := range compressions {
		if strings.HasPrefix(string(start), magic) {
			if err := u.decompress(ctx, name, archive, plain); err != nil {
				return err
			}
			return u.read(ctx, plain, "")
		}
	}
	return u.readTar(ctx, buffered)
}

func (u *unpacker) decompress(ctx context.Context, name, from, to string) error {
	limit := u.MaxSize + int64(u.MaxFiles+10)*2048 // with room for the headers
	done := make(chan error, 1)
	go func() { done <- getter.LimitedDecompressors(1, limit)[name].Decompress(to, from, false, 0o077) }()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case err := <-done:
		if err != nil {
			return fmt.Errorf("undo %s: %w", name, err)
		}
		info, err := os.Stat(to)
		if err != nil {
			return err
		}
		if info.Size() >= limit { // go-getter silently truncates there
			return u.tooLarge()
		}
		return nil
	}
}

func (u *unpacker) readTar(ctx context.Context, from io.Reader) error {
	for reader := tar.NewReader(from); ctx.Err() == nil; {
		header, err := reader.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return fmt.Errorf("it is not a whole tar or zip archive: %w", err)
		case header.Typeflag == tar.TypeXGlobalHeader:
			continue
		}
		e := entry{
			name:     header.Name,
			mode:     header.FileInfo().Mode(),
			modified: header.ModTime,
			size:     header.Size,
			target:   header.Linkname,
			hardLink: header.Typeflag == tar.TypeLink,
		}
		if err := u.add(e, reader); err != nil {
			return fmt.Errorf("entry %q: %w", e.name, err)
		}
	}
	return context.Cause(ctx)
}

func (u *unpacker) readZip(ctx context.Context, archive string) error {
	reader, err := zip.OpenReader(archive)
	if err != nil {
		return err
	}
	defer func() { _ = reader.Close() }()
	for _, file := range reader.File {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err := u.addZipped(file); err != nil {
			return fmt.Errorf("entry %q: %w", file.Name, err)
		}
	}
	return nil
}

func (u *unpacker) addZipped(file *zip.File) error {
	content, err := file.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	size := int64(min(file.UncompressedSize64, 1<<62))
	e := entry{name: file.Name, mode: file.Mode(), modified: file.Modified, size: size}
	if !madeOnUnix(file) { // it has no real modes, and may have backslashes
		e.name = strings.ReplaceAll(e.name, `\`, "/")
		e.mode = 0o644
		if strings.HasSuffix(e.name, "/") {
			e.mode = fs.ModeDir | 0o755
		}
	}
	if e.mode&fs.ModeSymlink != 0 {
		target, err := io.ReadAll(io.LimitReader(content, 4096))
		if err != nil {
			return err
		}
		e.target = string(target)
	}
	return u.add(e, content)
}

func madeOnUnix(file *zip.File) bool {
	const creatorUnix, creatorMacOS = 3, 19
	creator := file.CreatorVersion >> 8
	return creator == creatorUnix || creator == creatorMacOS
}
