package driver

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/lifecycle"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/agent/internal/status"
	"github.com/nodeboot/nodeboot/agent/internal/steps"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
)

// recorder is the engine's journal. It adds what the engine does not know: keys, values and boots.
type recorder struct {
	session   *session
	execution *execution
	steps     map[string]*steps.Step
	// recordMu guards the changes to the node's record while steps run, and running.
	recordMu sync.Mutex
	running  map[string]bool
}

func newRecorder(e *execution) *recorder {
	r := &recorder{session: e.session, execution: e, steps: make(map[string]*steps.Step, len(e.plan))}
	r.running = map[string]bool{}
	for _, step := range e.plan {
		r.steps[step.ID] = step
	}
	return r
}

func progressOf(record state.Step) engine.Progress {
	return engine.Progress{
		Done:     record.Done,
		Warned:   record.Warned,
		Warning:  engine.Cause{Reason: record.Reason, Message: record.Message},
		Starts:   record.Starts,
		Attempts: record.Attempts,
		Started:  record.Started,
		Duration: time.Duration(record.DurationMS) * time.Millisecond,
	}
}

// Progress implements engine.Journal.
func (r *recorder) Progress(id string) engine.Progress {
	record := r.session.journal.Step(r.steps[id].Key)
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
	record.Warned = progress.Warned
	record.Reason = progress.Warning.Reason
	record.Message = status.Brief(r.session.sys.Redactor, progress.Warning.Message)
	if progress.Done {
		record.Outputs = progress.Outputs
	}
	record.Unsynced = progress.Done && !step.EveryBoot
	record.Redo = !progress.Done && r.session.journal.Step(step.Key).Redo
	record.Starts = progress.Starts
	record.Attempts = progress.Attempts
	record.Started = progress.Started
	record.DurationMS = progress.Duration.Milliseconds()
	record.Trace = progress.Trace
	return state.Change{Steps: []state.Step{record}}
}

// Starting implements engine.Journal.
func (r *recorder) Starting(id string, progress engine.Progress) error {
	r.recordMu.Lock()
	r.running[id] = true
	besideOthers := len(r.running) > 1
	r.recordMu.Unlock()
	if !r.steps[id].Joins {
		return r.session.journal.AppendStart(r.change(id, progress), besideOthers)
	}
	if err := r.editRecord(func(record *state.Record) { record.JoinStarted = true }); err != nil {
		return err
	}
	return r.session.journal.AppendSync(r.change(id, progress))
}

// Running implements engine.Journal.
func (r *recorder) Running(id string, progress engine.Progress) {
	_ = r.session.journal.Append(r.change(id, progress)) // the end of the step fails in the same way
}

// Ended implements engine.Journal.
func (r *recorder) Ended(id string, progress engine.Progress, result engine.Result) error {
	r.recordMu.Lock()
	defer r.recordMu.Unlock()
	delete(r.running, id)
	journal := r.session.journal
	change := r.change(id, progress)
	if result == engine.Reboot || result == engine.DoneThenReboot {
		change.Record = new(lifecycle.AskReboot(journal.Record(), r.session.sys.Host.PretendsReboots()))
	}
	if err := journal.Append(change); err != nil {
		return err
	}
	if step := r.steps[id]; progress.Done && !step.EveryBoot {
		r.execution.files.dropDownloads(step)
		r.execution.syncer.wake()
	}
	return nil
}

// editRecord stores a change to the node's record.
func (r *recorder) editRecord(edit func(*state.Record)) error {
	r.recordMu.Lock()
	defer r.recordMu.Unlock()
	record := r.session.journal.Record()
	edit(&record)
	return r.session.journal.Append(state.Change{Record: &record})
}

func (r *recorder) keepSettings(settings state.Settings, setNow bool) error {
	if len(settings) == 0 {
		return nil
	}
	return r.editRecord(func(record *state.Record) {
		record.Settings = steps.MergeSettings(record.Settings, settings, setNow)
	})
}

func (r *recorder) keepOnDisk(mountPoint string, onDisk bool) error {
	return r.editRecord(func(record *state.Record) {
		changed := map[string]bool{}
		maps.Copy(changed, record.OnDisk)
		changed[mountPoint] = onDisk
		record.OnDisk = changed
	})
}

// mark needs no sync: a power cut ends the boot, and so the mark.
func (r *recorder) mark(keys []string, hasWork bool) error {
	return r.editRecord(func(record *state.Record) {
		marked := map[string]string{}
		for _, key := range append(record.MarkedOn(r.session.boot), keys...) {
			if hasWork || !slices.Contains(keys, key) {
				marked[key] = r.session.boot
			}
		}
		record.Marked = marked
	})
}

func (r *recorder) keepKubeletName(name string) error {
	r.session.observer.SetKubeletName(name)
	return r.editRecord(func(record *state.Record) { record.KubeletName = name })
}

// unapply must be durable before the files are put back, as invalidate must.
func (r *recorder) unapply(keys []string) error {
	var change state.Change
	for _, key := range keys {
		if record := r.session.journal.Step(key); record.Done || record.Redo {
			change.Steps = append(change.Steps, state.Step{Key: key, Value: record.Value, Areas: record.Areas, ID: record.ID})
		}
	}
	return r.session.journal.AppendSync(change)
}

// reinstate is for resources whose files are on disk again.
func (r *recorder) reinstate(values map[string]string) error {
	var change state.Change
	for _, step := range r.execution.plan {
		if step.IsResource() && values[step.Key] == step.Value && !r.session.journal.Step(step.Key).Done {
			record := step.Record()
			record.Done = true
			record.Boot = r.session.boot
			change.Steps = append(change.Steps, record)
		}
	}
	return r.session.journal.Append(change)
}

// invalidate must be durable before the files are lost, or a crash would leave them recorded as applied.
func (r *recorder) invalidate(area state.Area) (bool, error) {
	journal := r.session.journal
	lost := r.execution.plan.Lose(area, journal.Steps(), r.execution.scope.Work)
	if len(lost) == 0 {
		return false, nil
	}
	return true, journal.AppendSync(state.Change{Steps: lost})
}
