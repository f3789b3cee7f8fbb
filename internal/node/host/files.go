package host

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/account"
	"github.com/nodeboot/nodeboot/internal/node/archive"
	"github.com/nodeboot/nodeboot/internal/node/ledger"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
)

const (
	defaultMaxSize  = 32 << 30
	defaultMaxFiles = 500_000
	// A download of at least this size is linked into place and not copied.
	minLinkSize = 16 << 20
)

// Files applies the entries of host.files.
type Files struct{ program.Runner }

// File is an entry of host.files that is to be applied.
type File struct {
	config.File
	// Writer is the instance's id. It keeps apart the temporary files of nodes that share a filesystem.
	Writer string
	// BeforeChange, if set, is called before anything changes, and not if all is as it should be. Its error prevents it.
	BeforeChange func() error
	// Record, if set, is told once what the entry comes to, before any of that is in place. Its error prevents it.
	Record func([]ledger.Change) error
}

// placement is a File with its path and owner on this machine.
type placement struct {
	File
	path  string
	owner atomicfile.Owner
	// newParents are the directories above the path that did not exist.
	newParents []string
}

// place looks up the owner, and labels what put has made.
func (h Files) place(ctx context.Context, file File, put func(placement) error) error {
	uid, gid, err := account.Owner(ctx, h.Runner, file.Owner)
	if err != nil {
		return bootstrap.Failf(bootstrap.HostSetupFailed, "owner: %w", err).
			WithHint("Make the account in the image. If a preinstall script makes it, give the file phase: services.")
	}
	p := placement{File: file, path: h.Root.Path(string(file.Path)), owner: atomicfile.Owner{UID: uid, GID: gid}}
	p.newParents = missingParents(p.path)
	return h.Labelling(ctx, p.path, func() error { return put(p) })
}

// WriteFile puts content in place atomically, with its mode and owner.
func (h Files) WriteFile(ctx context.Context, file File, content io.Reader) error {
	return h.place(ctx, file, func(p placement) error { return p.write(content) })
}

// InstallFile puts a verified download in place.
func (h Files) InstallFile(ctx context.Context, file File, download string) error {
	return h.place(ctx, file, func(p placement) error { return p.linkOrCopy(download) })
}

// MakeEntry makes the link or the directory that an entry asks for.
func (h Files) MakeEntry(ctx context.Context, file File) error {
	if file.Directory {
		return h.place(ctx, file, placement.makeDirectory)
	}
	if filepath.IsAbs(file.Link) && h.Root.Confined() { // or a later entry would write through it, outside the root
		file.Link = h.Root.Path(file.Link)
	}
	return h.place(ctx, file, placement.makeLink)
}

// Unpack lays an archive over a directory, once it has been read to its end without an error.
func (h Files) Unpack(ctx context.Context, file File, content io.Reader) error {
	return h.place(ctx, file, func(p placement) error {
		err := archive.Unpack(ctx, content, p.path, archive.Options{
			MaxSize:      int64(cmp.Or(file.MaxSize, defaultMaxSize)),
			MaxFiles:     cmp.Or(file.MaxFiles, defaultMaxFiles),
			Strip:        file.Strip,
			Owner:        p.owner,
			Root:         h.Root,
			Writer:       file.Writer,
			BeforeChange: file.BeforeChange,
			Record:       p.recordArchive,
			Installed:    func(paths []string) { h.LabelTrees(ctx, paths) },
		})
		if _, isOfDisk := errors.AsType[syscall.Errno](err); err == nil || isOfDisk || ctx.Err() != nil {
			return err
		}
		return bootstrap.AsFailure(err, bootstrap.HostSetupFailed).
			WithHint("Check the archive, as with tar -tvf, against this entry and what is at its path.")
	})
}

func inTheWay(what string) error {
	return bootstrap.Failf(bootstrap.HostSetupFailed, "%s is in the way", what).
		WithHint("nodeboot deletes nothing to make room. Remove what is there, or choose another path.")
}

func (p placement) makeParents() error { return atomicfile.MakeDirs(filepath.Dir(p.path), p.owner) }

// beforeReplacing is for when what is to take the path's place is ready under another name.
func (p placement) beforeReplacing(pending string) error {
	if info, err := os.Lstat(p.path); err == nil && info.IsDir() {
		return inTheWay("a directory")
	}
	if err := p.recordFile(pending); err != nil {
		return err
	}
	if p.BeforeChange == nil || atomicfile.Same(pending, p.path) {
		return nil
	}
	return p.BeforeChange()
}

func (p placement) write(content io.Reader) error {
	if err := p.makeParents(); err != nil {
		return err
	}
	pending, err := atomicfile.CreateAlone(p.path, p.Writer, 0o600) // what a kill leaves may hold a secret
	if err != nil {
		return err
	}
	defer pending.Discard()
	_, copyErr := io.Copy(pending.File, content)
	if err := errors.Join(copyErr, p.setOwnerAndMode(pending.File)); err != nil {
		return err
	}
	if err := p.beforeReplacing(pending.Name()); err != nil {
		return err
	}
	return pending.Commit()
}

// setOwnerAndMode sets the owner first, since that clears setuid.
func (p placement) setOwnerAndMode(open *os.File) error {
	mode := fs.FileMode(0o644)
	if p.Content.HasSecret() {
		mode = 0o600
	}
	return errors.Join(open.Chown(p.owner.UID, p.owner.GID), open.Chmod(p.Mode.Or(mode)))
}

func (p placement) linkOrCopy(download string) error {
	source, err := os.Open(download)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := p.makeParents(); err != nil {
		return err
	}
	link := atomicfile.PendingName(p.path, p.Writer)
	if !linkIfLarge(source, link) {
		return p.write(source)
	}
	defer os.Remove(link)
	if err := errors.Join(p.setOwnerAndMode(source), source.Sync()); err != nil {
		return err
	}
	return p.replaceWith(link)
}

// linkIfLarge makes a hard link to a large file, and reports whether it did.
func linkIfLarge(source *os.File, link string) bool {
	_ = os.RemoveAll(link) // if this fails, so does the link, and the caller copies the file
	info, err := source.Stat()
	if err != nil || info.Size() < minLinkSize {
		return false
	}
	return os.Link(source.Name(), link) == nil
}

func (p placement) replaceWith(pending string) error {
	if err := p.beforeReplacing(pending); err != nil {
		return err
	}
	return errors.Join(os.Rename(pending, p.path), atomicfile.SyncDir(filepath.Dir(p.path)))
}

func (p placement) makeLink() error {
	pending := atomicfile.PendingName(p.path, p.Writer)
	if err := errors.Join(p.makeParents(), os.RemoveAll(pending)); err != nil {
		return err
	}
	if err := os.Symlink(p.Link, pending); err != nil {
		return err
	}
	defer os.Remove(pending)
	if err := os.Lchown(pending, p.owner.UID, p.owner.GID); err != nil {
		return err
	}
	return p.replaceWith(pending)
}

// makeDirectory gives one that exists only the mode and owner that the entry names.
func (p placement) makeDirectory() error {
	entry, err := os.Lstat(p.path)
	if errors.Is(err, fs.ErrNotExist) {
		if err := p.makeParents(); err != nil {
			return err
		}
		if err := p.beforeDirectoryChanges(ledger.DirStamp(p.Mode.Or(0o755), p.owner)); err != nil {
			return err
		}
		return atomicfile.MakeDir(p.path, p.Mode.Or(0o755), p.owner)
	}
	if err != nil {
		return err
	}
	flags := os.O_RDONLY | syscall.O_DIRECTORY
	if atomicfile.OwnerOf(entry).UID != os.Geteuid() || entry.IsDir() {
		flags |= syscall.O_NOFOLLOW // with a link, its maker could have any directory given away
	}
	dir, err := os.OpenFile(p.path, flags, 0)
	if errors.Is(err, syscall.ENOTDIR) || errors.Is(err, syscall.ELOOP) || errors.Is(err, fs.ErrNotExist) {
		return inTheWay("a file, a broken link or another user's link")
	}
	if err != nil {
		return err
	}
	defer dir.Close()
	return p.changeDirectory(dir)
}

func (p placement) changeDirectory(dir *os.File) error {
	info, err := dir.Stat()
	if err != nil {
		return err
	}
	mode := p.Mode.Or(info.Mode()) | fs.ModeDir
	has := atomicfile.OwnerOf(info)
	owner := p.owner.Over(has)
	if owner == has && mode == info.Mode() {
		return p.recordDirectory(ledger.DirStamp(mode, owner))
	}
	if err := p.beforeDirectoryChanges(ledger.DirStamp(mode, owner)); err != nil {
		return err
	}
	return errors.Join(dir.Chown(p.owner.UID, p.owner.GID), dir.Chmod(mode))
}

func (p placement) beforeDirectoryChanges(to ledger.Stamp) error {
	if err := p.recordDirectory(to); err != nil || p.BeforeChange == nil {
		return err
	}
	return p.BeforeChange()
}
