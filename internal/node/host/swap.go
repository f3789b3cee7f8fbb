package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
)

// Swap turns swap space on. It first makes it where there is none. mayBeWorkloads is as in a History.
func (h Host) Swap(ctx context.Context, s config.Swap, mayBeWorkloads bool) (Outcome, error) {
	if h.Root.Confined() {
		return 0, fmt.Errorf("%w, swap too", program.ErrConfined)
	}
	swap := newSwapSpace(h)
	size := s.Amount().Of(config.Size(program.Memory()))
	if s.Device == "" {
		return swap.useFile(ctx, string(s.File), size)
	}
	found, err := swap.inspector.find(ctx, []string{s.Device}, false)
	if err != nil {
		return 0, err
	}
	return swap.apply(ctx, planSwap(found, s, size, mayBeWorkloads))
}

// swapSpace makes swap disks and swap files, and turns them on.
type swapSpace struct {
	host      Host
	inspector inspector
}

func newSwapSpace(h Host) swapSpace { return swapSpace{host: h, inspector: h.inspector()} }

func (s swapSpace) apply(ctx context.Context, plan swapPlan) (Outcome, error) {
	for _, reason := range plan.skipped {
		s.host.Note(reason)
	}
	if plan.err != nil {
		return 0, plan.err
	}
	if !plan.format {
		return outcomeOf(Reused, s.turnOn(ctx, plan.disk.path))
	}
	if err := s.inspector.requireBlank(ctx, plan.disk); err != nil {
		return 0, err
	}
	if err := s.host.Run(ctx, "mkswap", "-L", swapLabel, plan.disk.path); err != nil {
		return 0, err
	}
	return outcomeOf(Created, s.turnOn(ctx, plan.disk.path))
}

// useFile turns a swap file on. It makes one only where nothing is at the path.
func (s swapSpace) useFile(ctx context.Context, path string, size config.Size) (Outcome, error) {
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		create := func() error { return s.createFile(ctx, path, size) }
		if err := s.host.Labelling(ctx, path, create); err != nil {
			return 0, err
		}
		return outcomeOf(Created, s.turnOn(ctx, path))
	}
	if kind, _, err := s.inspector.signature(ctx, path); err != nil || kind != "swap" {
		return 0, errors.Join(fmt.Errorf("%s exists and is no swap file, so nodeboot leaves it alone", path), err)
	}
	return outcomeOf(Reused, s.turnOn(ctx, path))
}

func (s swapSpace) createFile(ctx context.Context, path string, size config.Size) error {
	pending := path + ".nodeboot"
	defer os.Remove(pending)
	if err := allocate(pending, int64(size)); err != nil {
		return fmt.Errorf("make %s: %w", path, err)
	}
	if err := s.host.Run(ctx, "mkswap", "-L", swapLabel, pending); err != nil {
		return err
	}
	return os.Rename(pending, path)
}

// turnOn runs swapon, unless the kernel swaps to the path already.
func (s swapSpace) turnOn(ctx context.Context, path string) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	if strings.Contains(attribute("/proc/swaps"), "\n"+escapeField(path)+" ") {
		return nil
	}
	err = s.host.Run(ctx, "swapon", path)
	var filesystem unix.Statfs_t
	if err != nil && unix.Statfs(path, &filesystem) == nil && filesystem.Type == unix.BTRFS_SUPER_MAGIC {
		return bootstrap.AsFailure(err, bootstrap.HostSetupFailed).
			WithHint("btrfs holds a swap file only on a single disk. Use ext4 or xfs for several, or a swap disk.")
	}
	return err
}

// allocate makes a file without holes, which is what swap needs.
func allocate(path string, size int64) error {
	// If either of these fails, OpenFile reports it.
	_ = atomicfile.MakeDirs(filepath.Dir(path), atomicfile.Unchanged)
	_ = os.Remove(path)
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	const noCopyOnWrite = 0x00800000 // btrfs requires it, and other filesystems refuse it
	_ = unix.IoctlSetPointerInt(int(file.Fd()), unix.FS_IOC_SETFLAGS, noCopyOnWrite)
	return errors.Join(unix.Fallocate(int(file.Fd()), 0, 0, size), file.Close())
}
