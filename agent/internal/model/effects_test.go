package model

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/agent/internal/steps"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/account"
	"github.com/nodeboot/nodeboot/internal/node/host"
	"github.com/nodeboot/nodeboot/internal/node/ledger"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// scriptRun is one run of a script.
type scriptRun struct {
	name string
	// version is its variable V.
	version   string
	succeeded bool
	ended     bool
	// At its start: the boot, the variable INPUT, the scripts that were running, and those whose work was there.
	boot, input   string
	beside, found []string
}

// effects are scripts and files. None of them syncs what it writes.
type effects struct{ *process }

func (effects) MakeWorkplace() (steps.Workplace, error) {
	return steps.Workplace{Private: root.Path("/work")}, nil
}

func (effects) MakeScriptDir(string) error { return nil }

func (effects) GiveTo(account.User, ...string) error { return nil }

func (e effects) InstallScript(text, path string) error {
	return processDisk(e).Write(path, []byte(text), 0o700)
}

func (e effects) InstallScriptFile(source, path string) error {
	text, err := processDisk(e).Read(source)
	if err != nil {
		return err
	}
	return e.InstallScript(string(text), path)
}

// Run takes a script's text for its name. Every script prints all files of the node, and then writes its own.
func (e effects) Run(ctx context.Context, command actions.Command) error {
	text, err := processDisk(e).Read(command.Path)
	if err != nil || len(text) == 0 {
		return err // an empty script does nothing, and succeeds
	}
	run := scriptRun{name: string(text), version: variable(command.Env, "V"), input: variable(command.Env, "INPUT")}
	var printed []byte
	var index int
	e.act(func(m *machine) {
		index = len(m.scripts)
		m.scripts = append(m.scripts, withSurroundings(run, m))
		for _, path := range slices.Sorted(maps.Keys(m.disk.live)) {
			if strings.HasPrefix(path, root.Path(managedDir)) {
				printed = fmt.Appendf(printed, "%s\n", m.disk.live[path])
			}
		}
		if secret := variable(command.Env, "SECRET"); secret != "" {
			m.disk.write(root.Path(leftByScript), []byte(secret))
		}
	})
	command.Started(actions.Trace{Mark: run.name})
	_, _ = command.Stderr.Write(printed)
	endsEarly := false
	e.look(func(m *machine) { endsEarly = m.fault.endsEarly })
	if endsEarly {
		return nil
	}
	// Some scripts outlast the pause before a sync, and some do not.
	err = retry.Sleep(ctx, time.Duration(len(run.name)%3)*200*time.Millisecond)
	e.act(func(m *machine) {
		m.scripts[index].ended = true
		if err != nil {
			return
		}
		if m.world.failingScript == run.name || run.name == checkScript && strings.HasSuffix(run.version, badVersion) {
			err = &bootstrap.Failure{Reason: bootstrap.ScriptFailed, Err: &actions.ExitError{Code: 1}}
			return
		}
		m.disk.write(outputOf(run.name), []byte(run.version))
		m.disk.write(variable(command.Env, "NODEBOOT_OUTPUT"), []byte("name="+run.name+"\nboot="+m.bootID()))
		m.scripts[index].succeeded = true
	})
	return err
}

func withSurroundings(run scriptRun, m *machine) scriptRun {
	run.boot = m.bootID()
	for _, other := range m.scripts {
		if !other.ended {
			run.beside = append(run.beside, other.name)
		}
	}
	for _, name := range append(onceScripts, everyBootScript) {
		if len(m.disk.live[outputOf(name)]) > 0 {
			run.found = append(run.found, name)
		}
	}
	return run
}

func outputOf(script string) string { return root.Path("/out", script) }

func variable(environment []string, name string) (value string) {
	for _, pair := range environment {
		if found, ok := strings.CutPrefix(pair, name+"="); ok {
			value = found
		}
	}
	return value
}

func (e effects) WriteFile(_ context.Context, file host.File, content string) error {
	path := root.Path(string(file.Path))
	if err := file.Record([]ledger.Change{{Path: ledger.Path(path), Made: stampOf([]byte(content))}}); err != nil {
		return err
	}
	e.act(func(m *machine) {
		if m.fault.writesFile(file.File) {
			m.disk.replace(path, []byte(content))
		}
	})
	return nil
}

func (e effects) ManagedFiles(string) ledger.Files { return managedFiles(e) }

func (e effects) InstallFile(ctx context.Context, file host.File, download string) error {
	content, err := processDisk(e).Read(download)
	if err != nil {
		return err
	}
	return e.WriteFile(ctx, file, string(content))
}

func (effects) MakeEntry(context.Context, host.File) error { return errors.ErrUnsupported }

// Unpack takes an archive for lines of NAME=CONTENT, and writes one member at a time.
func (e effects) Unpack(_ context.Context, file host.File, archive io.Reader) error {
	content, err := io.ReadAll(archive)
	if err != nil {
		return err
	}
	var changes []ledger.Change
	var texts []string
	for _, member := range strings.Fields(string(content)) {
		name, text, _ := strings.Cut(member, "=")
		path := ledger.Path(root.Path(string(file.Path), name))
		changes = append(changes, ledger.Change{Path: path, Made: stampOf([]byte(text))})
		texts = append(texts, text)
	}
	if err := file.Record(changes); err != nil {
		return err
	}
	for i, change := range changes {
		e.act(func(m *machine) { m.disk.replace(string(change.Path), []byte(texts[i])) })
	}
	return nil
}
