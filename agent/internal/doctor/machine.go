package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodeboot/nodeboot/agent/internal/steps"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

const (
	// minFree is room for the state and the logs.
	minFree = 32 << 20
	maxSkew = 5 * time.Minute
)

func machineChecks(env *steps.Env, downloadSize int64) []steps.Check {
	clock := func(context.Context) (string, error) { return checkClock(env) }
	space := func(context.Context) (string, error) { return checkSpace(env.Root, downloadSize+minFree) }
	workDir := func(context.Context) (string, error) { return checkWorkDir(steps.WorkDir(env.Root)) }
	return []steps.Check{
		{Subject: "clock", Reason: bootstrap.ClockSkew, Run: clock},
		{Subject: "disk space", Reason: bootstrap.DiskFull, Run: space},
		{Subject: "work directory", Reason: bootstrap.StateUnusable, Run: workDir},
	}
}

func checkClock(env *steps.Env) (string, error) {
	skew, known := env.Transport.Skew()
	switch {
	case !known:
		return "not compared, since no server gave its time", nil
	case skew.Abs() > maxSkew:
		return "", fmt.Errorf("%s off a server's", printable.Duration(skew.Abs()))
	}
	return "within " + printable.Duration(skew.Abs().Truncate(time.Second)+time.Second) + " of a server's", nil
}

func checkSpace(root layout.Root, needed int64) (string, error) {
	var filesystem unix.Statfs_t
	if err := unix.Statfs(nearestExisting(root.Path(layout.StateDir)), &filesystem); err != nil {
		return "", err
	}
	free := int64(filesystem.Bavail) * filesystem.Bsize
	finding := fmt.Sprintf("%d MiB free in %s, and %d MiB needed", free>>20, layout.StateDir, needed>>20)
	if free < needed {
		return "", errors.New(finding)
	}
	return finding, nil
}

func checkWorkDir(dir string) (string, error) {
	var filesystem unix.Statfs_t
	if err := unix.Statfs(nearestExisting(dir), &filesystem); err != nil {
		return "", err
	}
	if filesystem.Flags&unix.ST_NOEXEC != 0 {
		return "", bootstrap.Failf(bootstrap.ScriptFailed, "%s is on a filesystem mounted noexec", dir).
			WithHint("Set NODEBOOT_WORK_DIR to a directory from which programs may run.")
	}
	return "programs may run from it", nil
}

// nearestExisting returns a path, or the nearest directory above it that exists.
func nearestExisting(path string) string {
	for path != "/" {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		path = filepath.Dir(path)
	}
	return path
}
