package steps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"strings"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/account"
)

// This file runs one script: its files, its user and its working directory.

// runScript returns the outputs of a script that has succeeded.
func runScript(ctx context.Context, a *attempt, script config.Step) (map[string]string, error) {
	command, user, err := commandFor(ctx, a, script)
	if err != nil {
		return nil, err
	}
	workplace, err := a.env.Effects.MakeWorkplace()
	if err != nil {
		return nil, state.Failure(err)
	}
	files, err := makeScriptFiles(a, workplace, script)
	defer files.release(a.env)
	if err != nil {
		return nil, state.Failure(err)
	}
	if command.Path, err = install(ctx, a, script, files); err != nil {
		return nil, err
	}
	if err := createOutputs(a.env, files.output); err != nil {
		return nil, state.Failure(err)
	}
	ours := []string{files.output}
	if command.Path == files.script {
		ours = append(ours, files.script)
	}
	if command.User != nil {
		if err := a.env.Effects.GiveTo(user, ours...); err != nil {
			return nil, fmt.Errorf("could not start as %s: %w", user.Name, err)
		}
	}
	command.Env = append(command.Env, "NODEBOOT_OUTPUT="+files.output)
	command.Dir = cmp.Or(command.Dir, workplace.Cwd)

	err = a.exec(ctx, command)
	if failure, ok := errors.AsType[*bootstrap.Failure](err); ok && failure.Cause.ExitCode != 0 {
		failure.Hint = "See its output with: nodeboot logs " + a.step.ID
	}
	if command.User != nil && errors.Is(err, fs.ErrPermission) {
		return nil, bootstrap.AsFailure(err, bootstrap.ScriptFailed).
			WithHint("Check that " + user.Name + " may enter its cwd, and run " + command.Path + ".")
	}
	if err != nil {
		return nil, err
	}
	return readOutputs(a.env, files.output)
}

func flatID(step *Step) string { return strings.ReplaceAll(step.ID, "/", "-") }

// commandFor returns all of a script's command that needs no file of ours, and the user if the script names one.
func commandFor(ctx context.Context, a *attempt, script config.Step) (actions.Command, account.User, error) {
	command := actions.Command{Args: script.Args, Timeout: script.Timeout}
	var user account.User
	var login []string
	var err error
	if script.User != "" {
		if user, err = account.ToRunAs(ctx, a.runner(nil), script.User); err != nil {
			return command, user, notMadeYet(err)
		}
		command.User = user.Credential()
		login = user.Env()
	}
	if script.Cwd != "" {
		command.Dir = a.env.Root.Find(string(script.Cwd))
		if info, err := os.Stat(command.Dir); err != nil || !info.IsDir() {
			return command, user, notMadeYet(fmt.Errorf("its cwd %s is not a directory", script.Cwd))
		}
	}
	command.Env, err = a.environment(ctx, script, login...)
	return command, user, err
}

func notMadeYet(err error) error {
	return bootstrap.Failf(bootstrap.ScriptFailed, "could not start: %w", err).
		WithHint("Make it in the image, or in a step that this one waits for.")
}

// fileName is the name that a script sees in $0: that of its source, since some installers look at it.
func fileName(step *Step, script config.Step) string {
	const maxLength = 200
	name := scriptName(script)
	if unescaped, err := url.PathUnescape(name); err == nil && strings.HasPrefix(script.Script.String(), "http") {
		name = unescaped
	}
	isUsable := len(name) <= maxLength && !strings.ContainsAny(name, "/\x00") && !strings.HasPrefix(name, ".")
	if script.Script == "" || !isUsable {
		return flatID(step)
	}
	return name
}

// install makes a script ready to run, among its files unless it can run where it is, and returns where it is.
func install(ctx context.Context, a *attempt, script config.Step, files scriptFiles) (string, error) {
	effects := a.env.Effects
	at := files.script
	if script.Script == "" {
		return at, state.Failure(effects.InstallScript(script.Run, at))
	}
	if a.step.kept != "" {
		return at, installKept(a, script, at)
	}
	if len(a.step.Downloads) > 0 {
		return at, state.Failure(effects.InstallScriptFile(a.step.Downloads[0].Path, at))
	}

	// A local script is looked for only now, since an earlier step may have made it.
	request, err := a.env.Request(ctx, config.Source{Source: script.Script, SHA256: script.SHA256})
	if err != nil {
		return "", err
	}
	if request.SHA256 == "" && !actions.NeedsInstall(request.Source) {
		return request.Source, nil
	}
	request.Scratch = true
	if err := a.env.Fetcher.File(ctx, request, files.verified); err != nil {
		return "", err
	}
	return at, state.Failure(effects.InstallScriptFile(files.verified, at))
}
