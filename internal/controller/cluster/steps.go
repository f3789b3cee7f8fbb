package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// timeoutKind is a key of timeouts.
type timeoutKind struct {
	key    string
	reason bootstrap.Reason
}

var (
	cloudTimeout = timeoutKind{"timeouts.cloud", bootstrap.CloudUnreachable}
	stageTimeout = timeoutKind{"timeouts.stage", bootstrap.WorkloadFailed}
)

func within(ctx context.Context, limit time.Duration, kind timeoutKind, work func(context.Context) error) error {
	cause := bootstrap.Failf(kind.reason, "%s of %v ran out", kind.key, limit)
	return engine.Within(ctx, time.Now().Add(limit), cause, work)
}

// work is the body of a step. note reports what it does.
type work func(ctx context.Context, note func(string)) error

// steps are groups of steps. Those of a group run at the same time, after all of the group before.
type steps struct {
	timeouts config.ClusterTimeouts
	all      []engine.Step
	// before and current hold the ids of the last two groups.
	before, current []string
}

// then starts the next group.
func (s *steps) then() {
	if len(s.current) > 0 {
		s.before = s.current
		s.current = nil
	}
}

func (s *steps) add(title string, kind timeoutKind, do work) {
	limit := s.timeouts.Stage
	if kind == cloudTimeout {
		limit = s.timeouts.Cloud
	}
	label := engine.Label{ID: title, Title: title}
	run := func(ctx context.Context, attempt engine.Attempt) (engine.Result, error) {
		note := func(line string) { attempt.Emit(engine.Output{Step: label, Line: line}) }
		ctx = retry.WithNotice(ctx, func(err error) { attempt.Emit(engine.Retrying{Step: label, Err: err}) })
		return engine.Done, within(ctx, limit, kind, func(ctx context.Context) error { return do(ctx, note) })
	}
	s.all = append(s.all, engine.Step{Label: label, After: s.before, Run: run})
	s.current = append(s.current, title)
}

func (s *steps) run(ctx context.Context, log *slog.Logger) error {
	runner := engine.Engine{Journal: noJournal{}, Observer: progress{log}}
	_, err := runner.Run(ctx, s.all)
	runner.Wait()
	if failed, ok := errors.AsType[*engine.StepError](err); ok {
		return fmt.Errorf("%s: %w", failed.Step.Title, err)
	}
	return err
}

// noJournal keeps nothing, since the cloud and the cluster show how far a step has come.
type noJournal struct{}

func (noJournal) Progress(string) engine.Progress                    { return engine.Progress{} }
func (noJournal) Starting(string, engine.Progress) error             { return nil }
func (noJournal) Running(string, engine.Progress)                    {}
func (noJournal) Ended(string, engine.Progress, engine.Result) error { return nil }

// progress writes the records that package console shows.
type progress struct{ log *slog.Logger }

func (p progress) Observe(event engine.Event) {
	switch e := event.(type) {
	case engine.StepStarted:
		p.log.Info(e.Step.Title, "kind", "step-started", "step", e.Step.ID)
	case engine.Output:
		p.log.Info(e.Line, "kind", "output", "step", e.Step.ID)
	case engine.Retrying:
		p.log.Warn(fmt.Sprintf("%s: %v; trying again", e.Step.Title, e.Err))
	case engine.StepEnded:
		took := printable.Duration(e.Progress.Duration)
		if e.Progress.Done {
			p.log.Info(e.Step.Title+": done in "+took, "kind", "step-done", "step", e.Step.ID)
		} else {
			p.log.Warn(e.Step.Title+": not done after "+took, "kind", "step-ended", "step", e.Step.ID)
		}
	}
}
