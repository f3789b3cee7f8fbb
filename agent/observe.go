package agent

import (
	"context"
	"errors"
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/driver"
	"github.com/nodeboot/nodeboot/agent/internal/status"
	"github.com/nodeboot/nodeboot/agent/internal/steps"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/disk"
	"github.com/nodeboot/nodeboot/internal/node/lock"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/systemd"
)

// Observation is the Status on disk, and what it is worth now.
type Observation struct {
	bootstrap.Status
	// Live is set while a process is at work. Without it, a Running Status is that of a dead run.
	Live bool
	// EarlierBoot is set for a Status that was written before this boot.
	EarlierBoot bool

	root layout.Root
}

// StepLog is where the output of a step is. The file is missing for a step that printed nothing.
type StepLog struct{ ID, Name, Path string }

// Logs returns the logs of the steps that a word names by id, name or phase. The empty word names all.
func (o Observation) Logs(word string) []StepLog {
	var logs []StepLog
	for _, s := range o.Steps {
		if word == "" || steps.Names(word, s.ID, s.Name) {
			logs = append(logs, StepLog{s.ID, s.Name, o.root.StepLog(s.ID)})
		}
	}
	return logs
}

// Settled reports whether this boot has an outcome.
func (o Observation) Settled() bool {
	return o.State != "" && o.State != bootstrap.Running && !o.EarlierBoot
}

// ErrNoStatus says that nodeboot has not run on this machine.
var ErrNoStatus = status.ErrNoStatus

// Observe reads the Status under a root. It takes no lock.
func Observe(rootDir string) (Observation, error) {
	root, err := layout.NewRoot(rootDir)
	if err != nil {
		return Observation{}, err
	}
	// The lock is tested before and after, or a run that starts or ends just now would look dead.
	liveBefore := lock.Held(root)
	files := status.Files{Disk: disk.OS{Root: root}, Root: root}
	found, err := files.ReadStatus()
	return Observation{
		Status:      found,
		Live:        liveBefore || lock.Held(root),
		EarlierBoot: err == nil && found.BootID != root.BootID(),
		root:        root,
	}, err
}

const (
	// startGrace is how long Await gives a run to start, or to be restarted.
	startGrace = 5 * time.Second
	awaitPoll  = 25 * time.Millisecond
)

// Await is Observe once this boot has an outcome, or once no run is at work or on its way.
func Await(ctx context.Context, rootDir string) (Observation, error) {
	root, err := layout.NewRoot(rootDir)
	if err != nil {
		return Observation{}, err
	}
	if lock.InsideRun(root) {
		return Observation{}, driver.Usage(errors.New("a step cannot wait for the run that it belongs to"))
	}
	lastAlive := time.Now()
	for {
		seen, err := Observe(rootDir)
		if seen.Settled() || err != nil && !errors.Is(err, ErrNoStatus) {
			return seen, err
		}
		if seen.Live || time.Since(lastAlive) > startGrace && runIsComing(ctx, root) {
			lastAlive = time.Now()
		}
		if time.Since(lastAlive) > startGrace || retry.Sleep(ctx, awaitPoll) != nil {
			return seen, err
		}
	}
}

// runIsComing reports whether systemd is about to start, or restart, the run.
func runIsComing(ctx context.Context, root layout.Root) bool {
	if root.Confined() {
		return false
	}
	var unit systemd.Unit
	_ = systemd.With(ctx, func(m *systemd.Manager) (err error) { // without systemd, none is
		unit, err = m.Inspect(ctx, "nodeboot.service")
		return err
	})
	return unit.Queued || unit.Active == "activating" || unit.Active == "active"
}
