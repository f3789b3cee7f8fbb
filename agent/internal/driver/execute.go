package driver

import (
	"context"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/lifecycle"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/agent/internal/steps"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
)

// execution is what a job has once it has begun.
type execution struct {
	files *workFiles
	// refetch has the scripts of every boot downloaded anew.
	refetch bool
	// knownSecrets are those that earlier processes may have left on the machine.
	knownSecrets state.Secrets

	engine engine.Engine
	syncer *syncer
}

// execute runs the steps that are due.
func (j *job) execute(ctx context.Context) (engine.Result, error) {
	if j.decision == lifecycle.Reboot {
		return engine.Reboot, nil
	}
	e := j.execution
	j.announce()
	fetcher := e.files.fetcher(j.snapshot, e.refetch)
	if e.refetch {
		fetcher.refreshUnused(ctx)
	}
	if len(j.selection.Due) > 0 {
		j.snapshot.RecallSecrets(ctx, e.knownSecrets, recallTimeout)
	}
	e.syncer = startSyncer(j.session)
	journal := newRecorder(j.session, j.steps, e)
	j.env.KeepSettings = journal.keepSettings
	e.engine.Journal = journal
	e.engine.Observer = j.observer
	return e.engine.Run(ctx, j.steps.Runnable(j.env, j.selection, fetcher.fetch))
}

// recorder is the engine's journal. It adds what the engine does not know: keys, values and boots.
type recorder struct {
	session   *session
	execution *execution
	steps     map[string]*steps.Step
	// recordMu guards the changes to the node's record while steps run.
	recordMu sync.Mutex
}

func newRecorder(s *session, plan steps.Plan, e *execution) *recorder {
	r := &recorder{session: s, execution: e, steps: make(map[string]*steps.Step, len(plan))}
	for _, step := range plan {
		r.steps[step.ID] = step
	}
	return r
}

func progressOf(record state.Step) engine.Progress {
	return engine.Progress{
		Done:     record.Done,
		Starts:   record.Starts,
		Attempts: record.Attempts,
		Started:  record.Started,
		Duration: time.Duration(record.DurationMS) * time.Millisecond,
	}
}

// Progress implements engine.Journal.
func (r *recorder) Progress(id string) engine.Progress {
	record := r.session.store.Step(r.steps[id].Key)
	if record.Done { // on an earlier boot
		return engine.Progress{}
	}
	return progressOf(record)
}

func (r *recorder) change(id string, progress engine.Progress) state.Change {
	step := r.steps[id]
	record := step.Record()
	record.Boot = r.session.boot
	record.Done = progress.Done
	record.Unsynced = progress.Done && !step.EveryBoot
	record.Redo = !progress.Done && r.session.store.Step(step.Key).Redo
	record.Starts = progress.Starts
	record.Attempts = progress.Attempts
	record.Started = progress.Started
	record.DurationMS = progress.Duration.Milliseconds()
	record.Trace = progress.Trace
	return state.Change{Steps: []state.Step{record}}
}

// Starting implements engine.Journal.
func (r *recorder) Starting(id string, progress engine.Progress) error {
	return r.session.store.AppendSync(r.change(id, progress))
}

// Running implements engine.Journal.
func (r *recorder) Running(id string, progress engine.Progress) {
	_ = r.session.store.Append(r.change(id, progress)) // the end of the step fails in the same way
}

// Ended implements engine.Journal.
func (r *recorder) Ended(id string, progress engine.Progress, result engine.Result) error {
	r.recordMu.Lock()
	defer r.recordMu.Unlock()
	store := r.session.store
	change := r.change(id, progress)
	if result == engine.Reboot || result == engine.DoneThenReboot {
		change.Record = new(lifecycle.AskReboot(store.Record(), r.session.sys.Host.PretendsReboots()))
	}
	if err := store.Append(change); err != nil {
		return err
	}
	if step := r.steps[id]; progress.Done && !step.EveryBoot {
		r.execution.files.dropDownloads(step)
		r.execution.syncer.wake()
	}
	return nil
}

func (r *recorder) keepSettings(settings state.Settings, setNow bool) error {
	if len(settings) == 0 {
		return nil
	}
	r.recordMu.Lock()
	defer r.recordMu.Unlock()
	record := r.session.store.Record()
	record.Settings = steps.MergeSettings(record.Settings, settings, setNow)
	return r.session.store.Append(state.Change{Record: &record})
}
