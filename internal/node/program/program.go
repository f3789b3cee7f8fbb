// Package program runs the image's own programs, such as kubeadm and mkfs, for the adapters.
package program

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/tail"
	"github.com/nodeboot/nodeboot/systemd"
)

// ErrConfined refuses what would reach out of a trial.
var ErrConfined = errors.New("a trial under --root leaves the machine alone")

// Runner finds and runs programs.
type Runner struct {
	Root layout.Root
	// Exec runs a command as part of a step: with its environment, log and crash record.
	Exec func(ctx context.Context, command actions.Command) error
}

// Find returns the path of a program. Under a root it finds only stand-ins beneath that root.
func (r Runner) Find(name string) (string, error) {
	for _, dir := range filepath.SplitList(os.Getenv("PATH") + ":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin") {
		if !strings.HasPrefix(dir, string(r.Root)+"/") {
			dir = r.Root.Path(dir)
		}
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, nil
		}
	}
	if r.Root.Confined() {
		return "", fmt.Errorf("%s is not under the root, and %w", name, ErrConfined)
	}
	return "", fmt.Errorf("%s is not installed in this image", name)
}

// Run runs a program whose output belongs in the step's log.
func (r Runner) Run(ctx context.Context, name string, args ...string) error {
	path, err := r.Find(name)
	if err != nil {
		return err
	}
	if err := r.Exec(ctx, actions.Command{Path: path, Args: args}); err != nil {
		return fmt.Errorf("%s %w", name, err)
	}
	return nil
}

// Output runs a program that only looks, and returns its stdout. Its error has the program's last words.
func (r Runner) Output(ctx context.Context, name string, args ...string) (string, error) {
	path, err := r.Find(name)
	if err != nil {
		return "", err
	}
	var (
		stdout bytes.Buffer
		stderr tail.Buffer
	)
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(actions.BaseEnv(), "LC_ALL=C"), &stdout, &stderr
	if err = cmd.Run(); err != nil {
		err = fmt.Errorf("%s: %w %s", name, err, strings.TrimSpace(stderr.String()))
	}
	return strings.TrimSpace(stdout.String()), err
}

// Systemd calls use with a connection to systemd, or refuses under a root.
func (r Runner) Systemd(ctx context.Context, use func(*systemd.Manager) error) error {
	if r.Root.Confined() {
		return fmt.Errorf("%w, units too", ErrConfined)
	}
	return systemd.With(ctx, use)
}

// HasSystemd reports whether Systemd can work.
func (r Runner) HasSystemd() bool { return !r.Root.Confined() && systemd.Running() }

// Journal returns the last lines of a unit's journal in this boot, or "".
func (r Runner) Journal(ctx context.Context, unit string) string {
	lines, _ := r.Output(context.WithoutCancel(ctx), "journalctl", "--boot", "--unit="+unit, "--lines=20", "--output=cat", "--no-pager", "--quiet")
	return lines
}

// InMemory returns a path at which programs can read content that must touch no disk, until it is closed.
func InMemory(content []byte) (string, io.Closer, error) {
	fd, err := unix.MemfdCreate("nodeboot", unix.MFD_CLOEXEC)
	if err != nil {
		return "", nil, fmt.Errorf("make a file in memory: %w", err)
	}
	file := os.NewFile(uintptr(fd), "memory")
	if _, err := file.Write(content); err != nil {
		return "", nil, errors.Join(err, file.Close())
	}
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), fd), file, nil
}

// Memory returns the machine's RAM in bytes.
func Memory() int64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // it fails only for a bad pointer
	return int64(info.Totalram) * int64(info.Unit)
}
