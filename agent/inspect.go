package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/state"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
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
		if word == "" || namesStep(word, s.ID, s.Name) {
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
var ErrNoStatus = errors.New("nodeboot has not run on this machine yet")

// Observe reads the Status under a root. It takes no lock.
func Observe(rootDir string) (Observation, error) {
	root, err := layout.NewRoot(rootDir)
	if err != nil {
		return Observation{}, err
	}
	live := state.Locked(root) // before and after, or a run that starts or ends just now would look dead
	status, err := readStatus(root)
	return Observation{status, live || state.Locked(root), err == nil && status.BootID != root.BootID(), root}, err
}

// startGrace is how long Await gives a run to start, or to be restarted.
const startGrace = 5 * time.Second

// Await is Observe once this boot has an outcome, or once no run is at work or on its way.
func Await(ctx context.Context, rootDir string) (Observation, error) {
	root, err := layout.NewRoot(rootDir)
	if err != nil {
		return Observation{}, err
	}
	if state.InsideRun(root) {
		return Observation{}, usagef("a step cannot wait for the run that it belongs to")
	}
	for alive := time.Now(); ; {
		seen, err := Observe(rootDir)
		if seen.Settled() || err != nil && !errors.Is(err, ErrNoStatus) {
			return seen, err
		}
		if seen.Live || time.Since(alive) > startGrace && runIsComing(ctx, root) {
			alive = time.Now()
		}
		if time.Since(alive) > startGrace || retry.Sleep(ctx, 25*time.Millisecond) != nil {
			return seen, err
		}
	}
}

func readStatus(root layout.Root) (bootstrap.Status, error) {
	var status bootstrap.Status
	text, err := os.ReadFile(root.Path(layout.StatusFile))
	if errors.Is(err, fs.ErrNotExist) {
		return status, ErrNoStatus
	} else if err != nil {
		return status, err
	}
	if err := json.Unmarshal(text, &status); err != nil {
		return bootstrap.Status{}, fmt.Errorf("%s is damaged: %w", root.Path(layout.StatusFile), err)
	}
	return status, nil
}
