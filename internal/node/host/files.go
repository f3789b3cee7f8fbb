package host

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/node/account"
	"github.com/nodeboot/nodeboot/internal/node/archive"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
)

const (
	defaultMaxSize  = 32 << 30
	defaultMaxFiles = 500_000
	// A download of at least this size is linked into place and not copied.
	minLinkSize = 16 << 20
)

// WriteFile puts content in place atomically, with its mode and owner.
func (h Host) WriteFile(ctx context.Context, file config.File, content io.Reader) error {
	path := h.Root.Path(string(file.Path))
	uid, gid, err := account.Owner(ctx, h.Runner, file.Owner)
	if err != nil {
		return err
	}
	return h.Labelling(ctx, path, func() error { return writeAtomically(path, file, content, uid, gid) })
}

func writeAtomically(path string, file config.File, content io.Reader, uid, gid int) error {
	pending, err := atomicfile.CreateAlone(path, 0o600) // what a kill leaves may hold a secret
	if err != nil {
		return err
	}
	defer pending.Discard()
	_, copyErr := io.Copy(pending.File, content)
	modeErr := setOwnerAndMode(pending.File, file, uid, gid)
	if err := errors.Join(copyErr, modeErr); err != nil {
		return err
	}
	return pending.Commit()
}

// setOwnerAndMode sets the owner first, since that clears setuid.
func setOwnerAndMode(open *os.File, file config.File, uid, gid int) error {
	mode := fs.FileMode(0o644)
	if file.Content.HasSecret() {
		mode = 0o600
	}
	return errors.Join(open.Chown(uid, gid), open.Chmod(file.Mode.Or(mode)))
}

// InstallFile puts a verified download in place, or unpacks it.
func (h Host) InstallFile(ctx context.Context, file config.File, download string) error {
	uid, gid, err := account.Owner(ctx, h.Runner, file.Owner)
	if err != nil {
		return err
	}
	path := h.Root.Path(string(file.Path))
	if !file.Unpack {
		return h.Labelling(ctx, path, func() error { return linkOrCopy(download, path, file, uid, gid) })
	}
	options := archive.Options{
		MaxSize:   int64(cmp.Or(file.MaxSize, defaultMaxSize)),
		MaxFiles:  cmp.Or(file.MaxFiles, defaultMaxFiles),
		UID:       uid,
		GID:       gid,
		Installed: func(paths []string) { h.LabelTrees(ctx, paths) },
	}
	return h.Labelling(ctx, path, func() error { return archive.Unpack(ctx, download, path, options) })
}

func linkOrCopy(download, path string, file config.File, uid, gid int) error {
	source, err := os.Open(download)
	if err != nil {
		return err
	}
	defer source.Close()
	link := filepath.Join(filepath.Dir(path), ".nodeboot-"+filepath.Base(download))
	if !linkIfLarge(source, link) {
		return writeAtomically(path, file, source, uid, gid)
	}
	defer os.Remove(link)
	if err := errors.Join(setOwnerAndMode(source, file, uid, gid), source.Sync()); err != nil {
		return err
	}
	return errors.Join(os.Rename(link, path), atomicfile.SyncDir(filepath.Dir(path)))
}

// linkIfLarge makes a hard link to a large file, and reports whether it did.
func linkIfLarge(source *os.File, link string) bool {
	// If either of these fails, so does the link, and the caller copies the file.
	_ = os.MkdirAll(filepath.Dir(link), 0o755)
	_ = os.Remove(link)
	info, err := source.Stat()
	if err != nil || info.Size() < minLinkSize {
		return false
	}
	return os.Link(source.Name(), link) == nil
}
