// Package lock lets one process at a time change the state.
package lock

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// ErrLocked says that another process holds the lock.
var ErrLocked = errors.New("another nodeboot is at work")

// Lock is held by the one process that may change the state. The kernel
// releases it when that process dies, and others can test it without taking it.
type Lock struct{ file *os.File }

// Try takes the lock, or returns ErrLocked.
func Try(root layout.Root) (*Lock, error) { return try(root, layout.LockFile) }

func try(root layout.Root, name string) (*Lock, error) {
	if err := root.MakeOperatorDir(layout.RunDir); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(root.Path(name), os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return nil, err
	}
	if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
		_ = file.Close()
		if errors.Is(err, syscall.EAGAIN) {
			return nil, ErrLocked
		}
		return nil, fmt.Errorf("lock %s: %w", file.Name(), err)
	}
	_, _ = fmt.Fprintf(file, "%-10d\n", os.Getpid()) // without it, Seize can only wait
	return &Lock{file}, nil
}

// Release gives the lock up. A nil Lock holds nothing.
func (l *Lock) Release() {
	if l != nil {
		_ = l.file.Close()
	}
}

// Held reports whether a process holds the lock.
func Held(root layout.Root) bool {
	file, err := os.Open(root.Path(layout.LockFile))
	if err != nil {
		return false
	}
	defer file.Close()
	probe := unix.Flock_t{Type: unix.F_RDLCK}
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &probe) == nil && probe.Type != unix.F_UNLCK
}

// lastHolder returns the id of the process that last took the lock, or "".
func lastHolder(root layout.Root) string {
	text, _ := os.ReadFile(root.Path(layout.LockFile))
	return strings.TrimSpace(string(text))
}

// InsideRun reports whether the holder of the lock started this process, and so may be waiting for it.
func InsideRun(root layout.Root) bool {
	holder := lastHolder(root)
	if holder == "" || !Held(root) {
		return false
	}
	if os.Getenv("NODEBOOT_PID") == holder {
		return true
	}
	// sudo and env -i clear the environment, but not the family tree.
	for pid := strconv.Itoa(os.Getppid()); pid != holder; {
		stat, _ := os.ReadFile("/proc/" + pid + "/stat")
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		if len(fields) < 2 {
			return false
		}
		pid = fields[1]
	}
	return true
}
