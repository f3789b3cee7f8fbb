package steps

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/host"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/node/steplog"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
	"github.com/nodeboot/nodeboot/internal/shared/tail"
)

// attempt is one try at a step: where its output goes, and how it runs programs.
type attempt struct {
	engine.Attempt
	env  *Env
	step *Step
	log  *steplog.Log
	// join is set by withJoin.
	join *config.Join
	// linesShown counts the lines of both of its outputs.
	linesShown atomic.Int64
}

// runAttempt runs a step once. Its error starts with the step's title, and has a reason.
func runAttempt(ctx context.Context, env *Env, step *Step, handed engine.Attempt) (engine.Result, error) {
	log := &steplog.Log{Disk: env.Disk, Path: env.Root.StepLog(step.ID)}
	defer log.Close()
	if handed.Number > 1 {
		fmt.Fprintf(log, "--- attempt %d ---\n", handed.Number)
	}
	result, err := step.run(ctx, &attempt{Attempt: handed, env: env, step: step, log: log})
	if err == nil {
		return result, nil
	}
	separator := ": "
	if step.Script && continuesName(err) {
		separator = " "
	}
	return result, bootstrap.AsFailure(fmt.Errorf("%s%s%w", step.Title, separator, err), step.reason)
}

// continuesName recognises the errors of package actions, such as "exited with code 7".
func continuesName(err error) bool {
	failure, ok := errors.AsType[*bootstrap.Failure](err)
	return ok && (failure.Reason == bootstrap.ScriptFailed || failure.Reason == bootstrap.ScriptTimeout)
}

// exec runs a program for the step. A failure carries the end of its standard error, or else of its output.
func (a *attempt) exec(ctx context.Context, command actions.Command) error {
	var outEnd, errEnd tail.Buffer
	outLines := &lineWriter{attempt: a}
	errLines := &lineWriter{attempt: a}
	stdout := a.env.Redactor.Writer(io.MultiWriter(outLines, &outEnd, ignoringErrors{a.log}))
	stderr := a.env.Redactor.Writer(io.MultiWriter(errLines, &errEnd, ignoringErrors{a.log}))
	command.Stdout = stdout
	command.Stderr = stderr
	command.Started = a.Track

	closeFilter := func() error { return nil }
	if a.step.filter != nil {
		filtered := a.step.filter(stderr)
		command.Stderr = filtered
		closeFilter = filtered.Close
	}
	err := a.env.Effects.Run(ctx, command)
	_ = closeFilter()

	_ = stdout.Close() // none of their writers fails
	_ = stderr.Close()
	outLines.flush()
	errLines.flush()
	if err == nil {
		return nil
	}
	failure := bootstrap.AsFailure(err, a.step.reason).WithStderr(errEnd.String())
	if strings.TrimSpace(failure.Cause.Stderr) == "" {
		failure.Cause.Stdout = outEnd.String()
	}
	if failure.Reason == bootstrap.ScriptFailed && !a.step.Script {
		failure.Reason = a.step.reason
		failure.Hint = ""
	}
	return failure
}

// note adds a line of nodeboot's own to the step's output.
func (a *attempt) note(message string) {
	message = a.env.Redactor.String(message)
	fmt.Fprintln(a.log, message)
	a.Emit(engine.Output{Step: a.step.Label, Line: message})
}

// runner lets an adapter run programs as part of this attempt, with a script's environment and some more.
func (a *attempt) runner(variables map[string]config.Text) program.Runner {
	exec := func(ctx context.Context, command actions.Command) error {
		base, err := a.environment(ctx, config.Step{Env: variables})
		if err != nil {
			return err
		}
		command.Env = append(base, command.Env...)
		command.Dir = "/"
		return a.exec(ctx, command)
	}
	return program.Runner{Root: a.env.Root, Exec: exec, Note: a.note}
}

func (a *attempt) host() host.Host { return hostOf(a.env, a.runner(nil)) }

func (a *attempt) units() host.Units { return host.Units{Runner: a.runner(nil)} }

func hostOf(env *Env, runner program.Runner) host.Host {
	h := host.Host{Runner: runner}
	if env.Cloud == cloud.AWS {
		h.EC2 = env.Machine
	}
	return h
}

// keepSettings records the step's settings as the machine's.
func (a *attempt) keepSettings(setNow bool) error {
	return state.Failure(a.env.KeepSettings(a.step.Settings, setNow))
}
