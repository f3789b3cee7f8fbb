// Package actions runs lifecycle scripts: their process, environment and
// output, and the variables that ParallelCluster's scripts expect.
package actions

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// ExitReboot is the exit code by which a script asks to be run again after a reboot.
const ExitReboot = 194

// termGrace is how long a process group has between SIGTERM and SIGKILL.
const termGrace = 3 * time.Second

// Command is a program to run, with a closed stdin and in a session of its own.
type Command struct {
	// Path is the program. A text file without "#!" runs under bash, or sh.
	Path string
	// Args are passed as they are, never through a shell.
	Args []string
	// Env is the whole environment. Of two values for one name the later wins.
	Env []string
	// Dir is the working directory.
	Dir string
	// User, if set, is who the program runs as.
	User *syscall.Credential
	// Timeout, unless it is zero, ends the whole process group.
	Timeout time.Duration
	// KillAtOnce skips SIGTERM and its grace period when the command is ended.
	KillAtOnce bool
	// Stdout and Stderr get the output as it comes, from two goroutines. Nil discards it.
	Stdout, Stderr io.Writer
	// Started, if set, is told how to find the processes should the caller die.
	// It is called before the start, and again once the process id is known.
	Started func(Trace)
}

// ExitError is a program that ran and did not exit with 0.
type ExitError struct {
	// Code is the exit code, or the negated number of the signal that ended it.
	Code int
}

func (e *ExitError) Error() string {
	if e.Code < 0 {
		return fmt.Sprintf("was ended by signal %d (%v)", -e.Code, syscall.Signal(-e.Code))
	}
	return fmt.Sprintf("exited with code %d", e.Code)
}

// Run runs the command and returns when its own process has exited. A daemon
// that it leaves behind lives on, and may keep writing to what it inherited.
//
// If ctx ends first, Run ends the process group and returns the cause. Any
// other error wraps a *bootstrap.Failure, and reads as the end of a sentence
// that starts with the script's name.
func (c Command) Run(ctx context.Context) error {
	if c.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, c.Timeout,
			bootstrap.Failf(bootstrap.ScriptTimeout, "did not finish within its timeout of %v", c.Timeout))
		defer cancel()
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	stdout, err := newStream(c.Stdout)
	if err != nil {
		return startFailure(c.Path, err)
	}
	defer stdout.close()
	stderr, err := newStream(c.Stderr)
	if err != nil {
		return startFailure(c.Path, err)
	}
	defer stderr.close()

	cmd, err := c.start(stdout.sink, stderr.sink)
	if err != nil {
		return startFailure(c.Path, err)
	}
	stdout.start()
	stderr.start()
	err = c.wait(ctx, cmd)
	awaitOutput(cmd.Process.Pid, stdout, stderr)
	stdout.finish()
	stderr.finish()
	return err
}

func (c Command) start(stdout, stderr *os.File) (*exec.Cmd, error) {
	trace := newTrace()
	tell := func() {
		if c.Started != nil {
			c.Started(trace)
		}
	}
	launch := func(path string, args ...string) (*exec.Cmd, error) {
		cmd := &exec.Cmd{
			Path: path, Args: append(append([]string{path}, args...), c.Args...),
			Env: append(c.Env[:len(c.Env):len(c.Env)], trace.variable()), Dir: c.Dir,
			Stdout: stdout, Stderr: stderr,
			SysProcAttr: &syscall.SysProcAttr{Setsid: true, Credential: c.User},
		}
		return cmd, cmd.Start()
	}
	tell()
	cmd, err := launch(c.Path)
	if errors.Is(err, syscall.ENOEXEC) && isShellText(c.Path) {
		if bytes.Contains(head(c.Path), []byte("\n#!")) {
			fmt.Fprintf(stderr, "nodeboot: #! counts only on a script's first line, so this one runs under %s\n", shell())
		}
		cmd, err = launch(shell(), c.Path)
	}
	if err == nil {
		trace.identify(cmd.Process.Pid)
		tell()
	}
	return cmd, err
}

func (c Command) wait(ctx context.Context, cmd *exec.Cmd) error {
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // ProcessState says it all
		close(exited)
	}()
	select {
	case <-exited:
	case <-ctx.Done():
		if c.KillAtOnce {
			_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		} else {
			endGroup(cmd.Process.Pid, termGrace)
		}
		return context.Cause(ctx) // without waiting: a process stuck in the kernel may never exit
	}
	exit := &ExitError{Code: cmd.ProcessState.ExitCode()}
	if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		exit.Code = -int(status.Signal())
		// A shutdown signals every process, and our own signal may be a moment behind.
		if status.Signal() == syscall.SIGTERM && retry.Sleep(ctx, settleTime) != nil {
			return context.Cause(ctx)
		}
	}
	if exit.Code == 0 {
		return nil
	}
	return &bootstrap.Failure{Reason: bootstrap.ScriptFailed, Err: exit, Cause: bootstrap.Cause{ExitCode: exit.Code}}
}
