package driver

import (
	"context"
	"errors"

	"github.com/nodeboot/nodeboot/agent/internal/lifecycle"
	"github.com/nodeboot/nodeboot/agent/internal/loader"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/agent/internal/status"
	"github.com/nodeboot/nodeboot/agent/internal/steps"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
)

// enterConfigPhase records that a run is under way before its config is loaded, so that a hang there shows.
// It does not where loading must come first, as it must to check --from.
func (j *job) enterConfigPhase(ctx context.Context) error {
	s := j.session
	if lifecycle.LoadsFirst(j.before, j.decision) || s.flags.From != "" {
		return nil
	}
	err := j.save(ctx, j.records)
	if err != nil {
		s.use(findReporters(ctx, s))
	}
	return err
}

// begin records the config and the steps that will run, in one line of the journal.
func (j *job) begin(ctx context.Context) error {
	s := j.session
	if j.env.NodeKubeconfig() == "" {
		j.record.KubeletName = ""
		s.observer.SetKubeletName("")
	}
	inForce := j.env.Snapshot
	if j.decision == lifecycle.Update {
		inForce = j.change.inForce // until the update has succeeded
	}
	s.use(inForce)
	replans := j.decision == lifecycle.Fresh || j.decision == lifecycle.Update
	j.logWarnings(replans)
	s.observer.SetPlan(shownPlan(j.steps, j.selection), inForce.Digest())
	j.execution = newExecution(j)
	// Format 1 did not mark the downloads that a power cut may have emptied.
	mayBeEmpty := j.before.Format1 != nil && j.before.State == bootstrap.Running && j.before.Boot != s.boot
	files := j.execution.files
	if replans || mayBeEmpty || j.keepsConfig {
		files.dropDueDownloads()
	}
	if replans {
		syncLeftovers(s, j.selection.Records)
	}
	if j.decision == lifecycle.Fresh {
		j.record = lifecycle.Load(j.record, j.configs.AddConfig(j.env.Saved))
	}
	j.configs.Secrets = j.configs.Secrets.With(j.env.Base).With(j.env.Wanted)
	if err := j.save(ctx, j.selection.Records); err != nil {
		return err
	}

	// Only now are the files of the earlier config of no more use.
	files.prune(true)
	if replans {
		files.moveLogs(j.records)
	}
	if j.decision == lifecycle.Update || lifecycle.IsTeardown(j.decision) {
		return nil
	}
	setWatching(ctx, j)
	return steps.Prepare(ctx, j.env)
}

// logWarnings names the reporters that are off, and what is doubtful in a config that has just been read.
func (j *job) logWarnings(isNewConfig bool) {
	log := j.session.sys.Log
	for _, off := range j.env.Config.ReportersOff() {
		log.Warn("a reporter is off: " + off.String())
	}
	if isNewConfig {
		for _, warning := range j.env.Wanted.Warnings() {
			log.Warn(warning.String())
		}
	}
}

// shownPlan returns the steps as a Status lists them before any has started.
func shownPlan(plan steps.Plan, selection steps.Selection) status.Plan {
	shown := plan.Shown(selection)
	var rows []bootstrap.Step
	for _, step := range shown {
		var progress engine.Progress
		if record := selection.Records[step.Key]; !record.Done || selection.IsDone(step) {
			progress = progressOf(record)
		}
		row := status.Row(step.Label, progress)
		if step.Skipped {
			row.State = bootstrap.StepSkipped
		}
		rows = append(rows, row)
	}
	return status.Plan{Steps: rows, After: shown.ShownGraph()}
}

// save writes the job's record, with some records of steps. The first time, it starts to publish the Status.
func (j *job) save(ctx context.Context, records state.Steps) error {
	s := j.session
	EndLeftovers(s.sys.Host, s.journal)
	if j.decision == lifecycle.Fresh && s.hasNewSources() {
		j.record.Sources = j.configs.AddSources(s.sources())
	}
	j.record.Tags = s.loader.Tags()
	j.record.Signed = s.loader.Signed()
	j.record.Machine.Cloud = string(s.sys.Cloud)
	j.record.Machine.Facts = state.Facts(s.facts)
	j.record.Machine.Firmware, _ = s.sys.Host.Firmware()
	if err := s.store.SaveConfigs(j.configs, j.record); err != nil {
		return state.Failure(err)
	}
	change := state.StepChanges(s.journal.Steps(), records)
	change.Record = &j.record
	if j.hasBegun() {
		return state.Failure(s.journal.AppendSync(change))
	}
	first := s.observer.Status(j.record)
	change.Status = &first
	s.journal.StartClock(j.deadline.since, j.deadline.spent)
	err := s.journal.AppendSync(change)
	reporting := context.WithoutCancel(ctx)
	j.stopPublishing = s.observer.Publish(first, func(status bootstrap.Status) { s.queue.Progress(reporting, status) })
	return state.Failure(err)
}

// beginFailure records a job whose config did not load, and finds the reporters that must hear of that.
// The failure is reported whatever becomes of this, so it ignores errors.
func (j *job) beginFailure(ctx context.Context, loadErr error) {
	s := j.session
	failedInLoad := j.env != nil && j.execution == nil
	if !failedInLoad {
		return
	}
	if j.decision == lifecycle.Update {
		last := s.lastStatus()
		s.observer.SetPlan(status.Plan{Steps: last.Steps, After: last.After}, j.change.inForce.Digest())
		_ = j.save(ctx, j.records)
		return
	}
	s.use(j.keepInvalid(ctx, loadErr))
	_ = j.save(ctx, j.records)
	if !lifecycle.IsTeardown(j.decision) {
		setWatching(ctx, j) // a termination hook waits for a node that has failed, too
		_ = steps.Prepare(ctx, j.env)
	}
}

// keepInvalid saves a new config that did not load, since its reporters may have to be tried again.
// If it has none, whoever heard from this node before should hear of this too. It returns the one to report by.
func (j *job) keepInvalid(ctx context.Context, loadErr error) *loader.Snapshot {
	if j.decision != lifecycle.Fresh {
		return j.env.Snapshot
	}
	hasNoReporter := len(j.env.Config.Report) == 0 && !errors.Is(loadErr, loader.ErrUnconfigured)
	if hasNoReporter && j.record.Config != "" {
		earlier, _ := j.session.restore(ctx, nil) // it may have been invalid too
		return earlier
	}
	j.finishMigration(ctx)
	j.record.Config = j.configs.AddConfig(j.env.Saved)
	j.record.Applied = ""
	return j.env.Snapshot
}
