package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/node/archive"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
)

const (
	defaultMaxSize  = 32 << 30
	defaultMaxFiles = 500_000
	// A download from this size on is linked into place and not copied. A smaller one is
	// copied so that, as a new file in its directory, it gets that directory's SELinux label.
	linkFrom = 16 << 20
)

// WriteFile puts content in place atomically, with its mode and owner.
func (h Host) WriteFile(file config.File, content io.Reader) error {
	uid, gid, err := lookUpOwner(file.Owner)
	if err != nil {
		return err
	}
	pending, err := atomicfile.Create(h.Root.Path(string(file.Path)), 0o600)
	if err != nil {
		return err
	}
	defer pending.Discard()
	_, err = io.Copy(pending.File, content)
	if err := errors.Join(err, own(pending.File, file, uid, gid)); err != nil {
		return err
	}
	return pending.Commit()
}

// own sets the owner first, since that clears setuid.
func own(open *os.File, file config.File, uid, gid int) error {
	mode := fs.FileMode(0o644)
	if file.Content.HasSecret() {
		mode = 0o600
	}
	return errors.Join(open.Chown(uid, gid), open.Chmod(file.Mode.Or(mode)))
}

// InstallFile puts a verified download in place, or unpacks it.
func (h Host) InstallFile(ctx context.Context, file config.File, download string) error {
	uid, gid, err := lookUpOwner(file.Owner)
	if err != nil {
		return err
	}
	path := h.Root.Path(string(file.Path))
	if file.Unpack {
		return archive.Unpack(ctx, download, path, archive.Options{
			MaxSize: int64(cmp.Or(file.MaxSize, defaultMaxSize)), MaxFiles: cmp.Or(file.MaxFiles, defaultMaxFiles), UID: uid, GID: gid,
		})
	}
	source, err := os.Open(download)
	if err != nil {
		return err
	}
	defer source.Close()
	link := filepath.Join(filepath.Dir(path), ".nodeboot-"+filepath.Base(download))
	_, _ = os.MkdirAll(filepath.Dir(path), 0o755), os.Remove(link)
	if info, err := source.Stat(); err != nil || info.Size() < linkFrom || os.Link(download, link) != nil {
		return h.WriteFile(file, source)
	}
	defer os.Remove(link)
	if err := errors.Join(own(source, file, uid, gid), source.Sync()); err != nil {
		return err
	}
	return errors.Join(os.Rename(link, path), atomicfile.SyncDir(filepath.Dir(path)))
}

// lookUpOwner reads USER or USER:GROUP. What is not given is -1, but a user by name brings its own group.
func lookUpOwner(owner string) (uid, gid int, err error) {
	name, group, _ := strings.Cut(owner, ":")
	if _, err := strconv.Atoi(cmp.Or(name, "0")); err != nil {
		found, err := user.Lookup(name)
		if err != nil {
			return 0, 0, fmt.Errorf("owner: %w", err)
		}
		name, group = found.Uid, cmp.Or(group, found.Gid)
	}
	if _, err := strconv.Atoi(cmp.Or(group, "0")); err != nil {
		found, err := user.LookupGroup(group)
		if err != nil {
			return 0, 0, fmt.Errorf("owner: %w", err)
		}
		group = found.Gid
	}
	uid, _ = strconv.Atoi(cmp.Or(name, "-1"))
	gid, _ = strconv.Atoi(cmp.Or(group, "-1"))
	return uid, gid, nil
}
