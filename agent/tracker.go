package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/state"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/version"
)

const (
	// publishPause is the least time between two writes of the Status.
	publishPause = 100 * time.Millisecond
	// heartbeat is the most, so that a controller can tell a slow node from a dead one.
	heartbeat = 20 * time.Second
)

// tracker keeps the Status of a run, and publishes it in the background so that no step waits for that.
type tracker struct {
	node *node

	mu     sync.Mutex
	status bootstrap.Status
	index  map[string]int // of each step in status.Steps

	changed chan struct{}
	cancel  context.CancelFunc
	loop    sync.WaitGroup
}

func newTracker(n *node) *tracker {
	status := bootstrap.Status{State: bootstrap.Running, Phase: "config", Started: bootstrap.Now()}
	return &tracker{node: n, status: status, changed: make(chan struct{}, 1), cancel: func() {}}
}

// start publishes progress until stop.
func (t *tracker) start(ctx context.Context, run state.Run) {
	t.status.Started, t.status.Update = run.Started, run.Update.Shown()
	t.catchUp()
	t.publish(ctx) // at once, so that nobody takes the last outcome for this run's
	running, cancel := context.WithCancel(ctx)
	t.cancel = cancel
	t.loop.Go(func() {
		tick := time.NewTicker(time.Second)
		defer tick.Stop()
		written, pause, changed := time.Now(), time.After(publishPause), (<-chan struct{})(nil)
		for {
			select {
			case <-running.Done():
				return
			case <-pause:
				changed = t.changed
			case <-changed:
				t.publish(ctx)
				written, pause, changed = time.Now(), time.After(publishPause), nil
			case <-tick.C:
				_ = t.node.journal.Note(state.Change{}) // the running time, in case we are killed
				if time.Since(written) >= heartbeat {
					_ = t.node.journal.Commit(state.Change{})
					t.change(func(*bootstrap.Status) {})
				}
			}
		}
	})
}

// catchUp raises the sequence past that of a Status that was written while the journal could not be.
func (t *tracker) catchUp() {
	if last, err := readStatus(t.node.root); err == nil && (last.InstanceID == t.node.facts.ID || last.InstanceID == "" || t.node.facts.ID == "") {
		t.node.journal.RaiseSequence(last.Sequence, 0)
	}
}

func (t *tracker) stop() {
	t.cancel()
	t.loop.Wait()
}

func (t *tracker) change(edit func(*bootstrap.Status)) {
	t.mu.Lock()
	edit(&t.status)
	t.mu.Unlock()
	select {
	case t.changed <- struct{}{}:
	default:
	}
}

func (t *tracker) publish(ctx context.Context) {
	status := t.snapshot()
	_ = writeStatus(t.node.root, status, atomicfile.WriteUnsynced) // a fault of the disk will fail a step soon enough
	t.node.queue.Progress(context.WithoutCancel(ctx), status)
}

// snapshot returns the Status with the next sequence.
func (t *tracker) snapshot() bootstrap.Status {
	t.mu.Lock()
	defer t.mu.Unlock()
	n, status := t.node, t.status
	status.Version, status.AgentVersion, status.BootID = bootstrap.Version, version.String(), n.root.BootID()
	status.InstanceID, status.Address = n.facts.ID, n.facts.Address
	status.NodeName, status.ClusterName = cmp.Or(n.config().Node.Name, n.facts.Name), n.config().Cluster.Name
	status.Sequence, status.Updated = n.journal.NextSequence(), bootstrap.Now()
	status.Steps = append([]bootstrap.Step{}, status.Steps...)
	if i := slices.IndexFunc(status.Steps, isRunning); i >= 0 {
		status.Steps[i].DurationMS = max(0, time.Since(status.Steps[i].Started.Time).Milliseconds())
	}
	return status
}

func isRunning(s bootstrap.Step) bool { return s.State == bootstrap.StepRunning }

func (t *tracker) enter(phase string) {
	t.change(func(s *bootstrap.Status) { s.Phase = phase })
}

// showPlan lists the steps, each as the journal knows it.
func (t *tracker) showPlan(steps []*step, digest string, isDone func(*step) bool) {
	shown, index := make([]bootstrap.Step, len(steps)), make(map[string]int, len(steps))
	for i, s := range steps {
		record := t.node.journal.Step(s.fingerprint)
		if done := isDone(s); done != record.Done {
			record = state.Step{Done: done}
		}
		shown[i], index[s.id] = describe(s, record, bootstrap.StepPending), i
	}
	t.change(func(s *bootstrap.Status) { s.Steps, s.ConfigDigest, t.index = shown, digest, index })
}

// showStep updates one step. unfinished is its state unless the record says that it is done.
func (t *tracker) showStep(s *step, record state.Step, unfinished bootstrap.StepState) {
	t.change(func(status *bootstrap.Status) {
		if i, ok := t.index[s.id]; ok {
			status.Steps[i] = describe(s, record, unfinished)
		}
	})
}

// showFailure marks the step that an error blames, if it blames one.
func (t *tracker) showFailure(err error) {
	if failed, ok := errors.AsType[stepError](err); ok && !pauses(err) {
		record := t.node.journal.Step(failed.step.fingerprint)
		record.Done = false
		t.showStep(failed.step, record, bootstrap.StepFailed)
	}
}

func describe(s *step, record state.Step, unfinished bootstrap.StepState) bootstrap.Step {
	shown := bootstrap.Step{
		ID: s.id, Name: s.name, State: unfinished,
		Attempts: record.Attempts, Started: record.Started, DurationMS: record.DurationMS,
	}
	if record.Done {
		shown.State = bootstrap.StepDone
	}
	return shown
}

func writeStatus(root layout.Root, status bootstrap.Status, write atomicfile.WriteFunc) error {
	text, err := json.Marshal(status)
	if err != nil {
		return err
	}
	return write(root.Path(layout.StatusFile), append(text, '\n'), 0o644)
}
