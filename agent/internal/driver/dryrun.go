package driver

import (
	"context"

	"github.com/nodeboot/nodeboot/agent/internal/lifecycle"
	"github.com/nodeboot/nodeboot/bootstrap"
)

// Preview is what a run would do.
type Preview struct {
	// Note is set if it would run no step at all, and says why.
	Note  string
	Steps []PreviewStep
}

// PreviewStep is a step that would run, or that is done or skipped.
type PreviewStep struct {
	ID, Name string
	Summary  string
	Done     bool
	Skipped  bool
}

// DryRun takes the way of Run as far as the plan. It takes no lock, and changes nothing.
func DryRun(ctx context.Context, sys System, flags Flags) (Preview, error) {
	s, err := openSession(ctx, sys, flags, errReadOnly)
	if err != nil {
		return Preview{}, err
	}
	decision := s.decide(s.runRequest())
	var preview Preview
	switch {
	case decision == lifecycle.Reboot:
		return Preview{Note: "A reboot is due. A run would ask for it again, and run no step."}, nil
	case decision == lifecycle.Replay && s.journal.Record().State == bootstrap.Failed:
		return Preview{Note: "The failure of this boot stands, so a run would run no step. Add --retry."}, nil
	case decision == lifecycle.Replay && s.journal.Record().State.IsTornDown():
		return Preview{Note: "This node is torn down, so a run would run no step. Add --retry to bring it back."}, nil
	case decision == lifecycle.Replay:
		preview.Note = "This node is ready, so a run would run no step."
	}
	j := newJob(s, decision)
	work, stop := j.deadline.start(ctx)
	defer stop()
	if err := j.load(work); err != nil {
		return Preview{}, j.deadline.explain(err)
	}
	if err := j.plan(work); err != nil {
		return Preview{}, err
	}
	if j.record.RebootDue && j.decision == lifecycle.Fresh {
		preview.Note = "A reboot is due. A run would save the config, and run its steps only after that."
	}
	preview.Steps = previewSteps(j)
	return preview, nil
}

func previewSteps(j *job) (rows []PreviewStep) {
	for _, step := range j.steps.Shown(j.selection) {
		done := j.selection.IsDone(step)
		if done || step.Skipped || j.selection.Due[step.Key] && j.decision != lifecycle.Replay {
			summary := j.session.sys.Redactor.String(step.Summary)
			rows = append(rows, PreviewStep{step.ID, step.Name, summary, done, step.Skipped})
		}
	}
	return rows
}
