package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/node/state"
	"github.com/nodeboot/nodeboot/internal/node/steplog"
	"github.com/nodeboot/nodeboot/internal/shared/tail"
)

// attempt is one try at a step: where its output goes, and how its processes are found after a crash.
type attempt struct {
	node   *node
	step   *step
	record state.Step
	file   *steplog.Log
	shown  atomic.Int64
}

// maxShown bounds the lines of one attempt that are logged as they come. The step's own log has the rest.
const maxShown = 10_000

// attempt runs a step's function once. Its error starts with the step's title.
func (n *node) attempt(ctx context.Context, s *step, record state.Step) error {
	a := &attempt{node: n, step: s, record: record, file: &steplog.Log{Path: n.root.StepLog(s.id)}}
	defer a.file.Close()
	if record.Attempts > 1 {
		fmt.Fprintf(a.file, "--- attempt %d ---\n", record.Attempts)
	}
	err := s.run(ctx, a)
	switch {
	case err == nil || pauses(err):
		return err
	case s.script && isPredicate(err):
		err = fmt.Errorf("%s %w", s.title, err)
	default:
		err = fmt.Errorf("%s: %w", s.title, err)
	}
	return bootstrap.AsFailure(err, s.reason)
}

// isPredicate recognises the errors of package actions, which go on from a script's name without a colon.
func isPredicate(err error) bool {
	failure, ok := errors.AsType[*bootstrap.Failure](err)
	return ok && (failure.Reason == bootstrap.ScriptFailed || failure.Reason == bootstrap.ScriptTimeout)
}

// exec runs a program for the step. A failure carries the end of its standard error.
func (a *attempt) exec(ctx context.Context, command actions.Command) error {
	var end tail.Buffer
	outLines, errLines := &lines{attempt: a}, &lines{attempt: a}
	stdout := a.node.redactor.Writer(io.MultiWriter(outLines, forgiving{a.file}))
	stderr := a.node.redactor.Writer(io.MultiWriter(errLines, &end, forgiving{a.file}))
	command.Stdout, command.Stderr = stdout, stderr
	command.Started = func(trace actions.Trace) {
		a.record.Trace = trace
		_ = a.node.journal.Note(state.Change{Steps: []state.Step{a.record}}) // the step's own record will fail the same way
	}
	err := command.Run(ctx)
	_, _ = stdout.Close(), stderr.Close()
	outLines.flush()
	errLines.flush()
	if err == nil {
		return nil
	}
	failure := bootstrap.AsFailure(err, a.step.reason).WithStderr(end.String())
	if failure.Reason == bootstrap.ScriptFailed && !a.step.script {
		failure.Reason, failure.Hint = a.step.reason, ""
	}
	return failure
}

// note adds a line of nodeboot's own to the step's output.
func (a *attempt) note(message string) {
	fmt.Fprintln(a.file, a.node.redactor.String(message))
	a.node.log.Info(message, "kind", "output", "step", a.step.id)
}

// runner lets an adapter run programs as part of this attempt, with a script's environment.
func (a *attempt) runner(env map[string]config.Text) program.Runner {
	return program.Runner{Root: a.node.root, Exec: func(ctx context.Context, command actions.Command) error {
		base, err := a.node.scriptEnv(ctx, a, config.Step{Env: env})
		if err != nil {
			return err
		}
		command.Env, command.Dir = append(base, command.Env...), "/"
		return a.exec(ctx, command)
	}}
}

// forgiving keeps a full disk from costing the other readers of an output.
type forgiving struct{ io.Writer }

func (f forgiving) Write(p []byte) (int, error) {
	_, _ = f.Writer.Write(p)
	return len(p), nil
}

// lines logs an output line by line.
type lines struct {
	attempt *attempt
	partial []byte
}

func (l *lines) Write(p []byte) (int, error) {
	const longest = 4 << 10
	for rest := p; len(rest) > 0 && l.attempt.shown.Load() <= maxShown; {
		piece := rest[:min(len(rest), longest-len(l.partial))]
		end := bytes.IndexAny(piece, "\r\n")
		if end >= 0 {
			piece, rest = piece[:end], rest[1:]
		}
		l.partial, rest = append(l.partial, piece...), rest[len(piece):]
		if end >= 0 || len(l.partial) == longest {
			l.flush()
		}
	}
	return len(p), nil
}

func (l *lines) flush() {
	if len(l.partial) == 0 {
		return
	}
	a := l.attempt
	if shown := a.shown.Add(1); shown <= maxShown {
		a.node.log.Info(string(l.partial), "kind", "output", "step", a.step.id)
	} else if shown == maxShown+1 {
		a.node.log.Warn("the rest of this output is only in "+a.file.Path, "step", a.step.id)
	}
	l.partial = l.partial[:0]
}
