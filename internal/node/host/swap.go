package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/node/program"
)

const swapLabel = "nb-swap"

// Swap has swap space in use, and first makes it where there is none.
func (h Host) Swap(ctx context.Context, s config.Swap) error {
	if h.Root.Confined() {
		return fmt.Errorf("%w, swap too", program.ErrConfined)
	}
	size, prepare := s.Amount().Of(config.Size(program.Memory())), h.swapFile
	if s.Device != "" {
		prepare = h.swapDisk
	}
	path, err := prepare(ctx, s, size)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil || strings.Contains(attribute("/proc/swaps"), "\n"+escapeField(path)+" ") {
		return err
	}
	return h.Run(ctx, "swapon", path)
}

func (h Host) swapDisk(ctx context.Context, s config.Swap, size config.Size) (string, error) {
	disks, named, err := h.findDisks(ctx, []string{s.Device}, false)
	if err != nil {
		return "", err
	}
	if i := slices.IndexFunc(disks, func(d disk) bool { return d.kind == "swap" && (named || d.label == swapLabel) }); i >= 0 {
		return disks[i].path, nil
	}
	const gib = 1 << 30 // volumes come in whole ones
	disks = slices.DeleteFunc(disks, func(d disk) bool { return !named && (d.size()+gib-1)/gib != (size+gib-1)/gib })
	if disks, err = h.blank(disks, named); err != nil {
		return "", err
	} else if len(disks) == 0 {
		return "", fmt.Errorf("this machine has no blank disk of %d GiB", (size+gib-1)/gib)
	}
	last := disks[len(disks)-1].path // launchers attach it after the data volume
	return last, h.Run(ctx, "mkswap", "-L", swapLabel, last)
}

func (h Host) swapFile(ctx context.Context, s config.Swap, size config.Size) (string, error) {
	existing := disk{path: string(s.File)}
	if _, err := os.Lstat(existing.path); !errors.Is(err, fs.ErrNotExist) {
		if err := h.probe(ctx, &existing); err != nil || existing.kind != "swap" {
			return "", errors.Join(fmt.Errorf("%s exists and is no swap file, so nodeboot leaves it alone", s.File), err)
		}
		return existing.path, nil
	}
	pending := existing.path + ".nodeboot"
	defer os.Remove(pending)
	if err := allocate(pending, int64(size)); err != nil {
		return "", fmt.Errorf("make %s: %w", s.File, err)
	}
	if err := h.Run(ctx, "mkswap", "-L", swapLabel, pending); err != nil {
		return "", err
	}
	return existing.path, os.Rename(pending, existing.path)
}

// allocate makes a file without holes, which is what swap needs.
func allocate(path string, size int64) error {
	_, _ = os.MkdirAll(filepath.Dir(path), 0o755), os.Remove(path)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	const noCopyOnWrite = 0x00800000 // btrfs insists on it, and others refuse it
	_ = unix.IoctlSetPointerInt(int(file.Fd()), unix.FS_IOC_SETFLAGS, noCopyOnWrite)
	return errors.Join(unix.Fallocate(int(file.Fd()), 0, 0, size), file.Close())
}
