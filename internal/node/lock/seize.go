package lock

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

const (
	seizePoll = 20 * time.Millisecond
	// stopTime is how long the holder has to stop by itself. The state survives a kill at any moment.
	stopTime = 2 * time.Second
)

// Seize takes the lock for a teardown, and stops the process that holds it. It only waits for another teardown.
func Seize(ctx context.Context, root layout.Root) (release func(), err error) {
	turn, err := await(ctx, root, layout.TeardownLock, func() {})
	if err != nil {
		return func() {}, err
	}
	began := time.Now()
	var asked string
	held, err := await(ctx, root, layout.LockFile, func() {
		switch holder := lastHolder(root); {
		case time.Since(began) >= stopTime:
			signalHolder(root, holder, syscall.SIGKILL)
		case holder != asked:
			asked = holder
			signalHolder(root, holder, syscall.SIGTERM)
		}
	})
	return func() {
		held.Release()
		turn.Release()
	}, err
}

func await(ctx context.Context, root layout.Root, name string, whileHeld func()) (*Lock, error) {
	for {
		held, err := try(root, name)
		if !errors.Is(err, ErrLocked) {
			return held, err
		}
		whileHeld()
		if err := retry.Sleep(ctx, seizePoll); err != nil {
			return nil, err
		}
	}
}

// signalHolder spares a process that does not have the lock's file open: the id there may be an old one.
func signalHolder(root layout.Root, holder string, signal syscall.Signal) {
	pid, err := strconv.Atoi(holder)
	if err != nil || pid == os.Getpid() {
		return
	}
	process, err := os.FindProcess(pid) // which pins it, so that the id cannot pass to another meanwhile
	if err != nil {
		return
	}
	defer func() { _ = process.Release() }()
	lockFile, _ := os.Stat(root.Path(layout.LockFile))
	open, _ := filepath.Glob("/proc/" + holder + "/fd/*")
	isLockFile := func(path string) bool {
		file, err := os.Stat(path)
		return err == nil && os.SameFile(file, lockFile)
	}
	if slices.ContainsFunc(open, isLockFile) {
		_ = process.Signal(signal) // it may just have ended
	}
}
