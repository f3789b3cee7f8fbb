package status

import (
	"fmt"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

// board holds the part of the Status that changes while steps run.
type board struct {
	mu     sync.Mutex
	phase  string
	digest string
	steps  []bootstrap.Step
	after  map[string][]string
	index  map[string]int // of each step, by its id
	// changed has room for one signal.
	changed chan struct{}
}

func newBoard() *board { return &board{phase: "config", changed: make(chan struct{}, 1)} }

func (b *board) change(edit func()) {
	b.mu.Lock()
	edit()
	b.mu.Unlock()
	select {
	case b.changed <- struct{}{}:
	default:
	}
}

// Plan is the fields Steps and After of a Status.
type Plan struct {
	Steps []bootstrap.Step
	After map[string][]string
}

func (b *board) setPlan(plan Plan, digest string) {
	index := make(map[string]int, len(plan.Steps))
	for i, step := range plan.Steps {
		index[step.ID] = i
	}
	b.change(func() {
		b.steps = plan.Steps
		b.after = plan.After
		b.index = index
		b.digest = digest
	})
}

func (b *board) setPhase(phase string) { b.change(func() { b.phase = phase }) }

func (b *board) editStep(id string, edit func(*bootstrap.Step)) {
	b.change(func() {
		if i, listed := b.index[id]; listed {
			edit(&b.steps[i])
		}
	})
}

func (b *board) setStep(step engine.Label, progress engine.Progress, unfinished bootstrap.StepState) {
	b.editStep(step.ID, func(row *bootstrap.Step) {
		*row = Row(step, progress)
		if !progress.Done {
			row.State = unfinished
		}
	})
}

// Row returns how a Status lists a step that is not running.
func Row(step engine.Label, progress engine.Progress) bootstrap.Step {
	row := bootstrap.Step{
		ID:         step.ID,
		Name:       step.Name,
		State:      bootstrap.StepPending,
		Attempts:   progress.Attempts,
		Started:    progress.Started,
		DurationMS: progress.Duration.Milliseconds(),
	}
	if progress.Done {
		row.State = bootstrap.StepDone
	}
	if progress.Done && progress.Warned {
		row.State = bootstrap.StepWarned
		row.Reason = progress.Warning.Reason
		row.Message = progress.Warning.Message
	}
	return row
}

// Brief returns the message of a warned step as a Status has it.
func Brief(redactor *redact.Redactor, message string) string {
	return fmt.Sprintf("%.300s", redactor.String(message))
}

// status returns a Status with only the board's fields.
func (b *board) status() bootstrap.Status {
	b.mu.Lock()
	defer b.mu.Unlock()
	steps := append([]bootstrap.Step{}, b.steps...)
	for i, step := range steps {
		if step.State == bootstrap.StepRunning {
			steps[i].DurationMS = max(0, time.Since(step.Started.Time).Milliseconds())
		}
	}
	return bootstrap.Status{Phase: b.phase, ConfigDigest: b.digest, Steps: steps, After: b.after}
}
