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
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/internal/shared/blocking"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/tail"
	"github.com/nodeboot/nodeboot/systemd"
)

// ErrConfined refuses what would reach out of a trial.
var ErrConfined = errors.New("a trial under --root leaves the machine alone")

const (
	systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// journalTimeout keeps a slow journal from delaying the report of a failure for long.
	journalTimeout = 3 * time.Second
)

// Runner finds and runs programs.
type Runner struct {
	Root layout.Root
	// Exec runs a command as part of a step: with its environment, log and crash record.
	Exec func(ctx context.Context, command actions.Command) error
	// Note logs something that was skipped, or that failed without failing the step.
	Note func(message string)
}

// Find returns the path of a program. Under a root it finds only stand-ins beneath that root.
func (r Runner) Find(name string) (string, error) {
	for _, dir := range filepath.SplitList(os.Getenv("PATH") + ":" + systemPath) {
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

// Output runs a program that only looks, and returns its stdout. Its error ends with the program's stderr.
func (r Runner) Output(ctx context.Context, name string, args ...string) (string, error) {
	path, err := r.Find(name)
	if err != nil {
		return "", err
	}
	// A program that is still being read from a slow disk does not die at once.
	return blocking.Call(ctx, blocking.Moment, func() (string, error) {
		var stdout bytes.Buffer
		var stderr tail.Buffer
		cmd := exec.CommandContext(ctx, path, args...)
		cmd.Env = append(actions.BaseEnv(), "LC_ALL=C")
		cmd.Stdout = &stdout
		cmd.Stderr = &stderr
		err := cmd.Run()
		if err != nil {
			err = fmt.Errorf("%s: %w %s", name, err, strings.TrimSpace(stderr.String()))
		}
		return strings.TrimSpace(stdout.String()), err
	})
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
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), journalTimeout)
	defer cancel()
	lines, _ := r.Output(ctx, "journalctl",
		"--boot", "--unit="+unit, "--lines=20", "--output=cat", "--no-pager", "--quiet")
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
