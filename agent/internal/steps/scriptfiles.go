package steps

import (
	"path/filepath"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/node/disk"
)

// scriptFiles are nodeboot's own files for one script.
type scriptFiles struct {
	script, verified, output string
	// isShared says that script is in sharedScriptDir.
	isShared bool
	// ownDir is the step's own directory, if script is in one.
	// Most steps have none, since making and removing a directory waits for a busy disk.
	ownDir string
}

const (
	// sharedScriptDir holds the scripts that have a source, so that one finds what another has left beside $0.
	// It is not the working directory, where a script named install.sh may well download another install.sh.
	sharedScriptDir = ".scripts"
	// scratchDir holds the other files, under the ids of their steps.
	scratchDir = ".scratch"
)

// makeScriptFiles makes the directories for them. The caller must call release, even after an error.
func makeScriptFiles(a *attempt, workplace Workplace, script config.Step) (scriptFiles, error) {
	base := workplace.Private
	if script.User != "" {
		base = workplace.Public
	}
	id := flatID(a.step)
	name := fileName(a.step, script)
	shared := filepath.Join(base, sharedScriptDir, name)
	files := scriptFiles{
		verified: filepath.Join(base, scratchDir, id+".copy"),
		output:   filepath.Join(base, scratchDir, id+".output"),
	}
	if script.User == "" && script.Script != "" {
		_, isTaken := a.env.sharedScripts.LoadOrStore(shared, true)
		files.isShared = !isTaken
	}
	switch {
	case script.User == "" && script.Script == "":
		files.script = filepath.Join(base, name) // which is its id
	case files.isShared:
		files.script = shared
	default:
		files.ownDir = filepath.Join(base, "."+id)
		files.script = filepath.Join(files.ownDir, name)
	}
	files.remove(a.env.Disk)
	if err := a.env.Effects.MakeScriptDir(filepath.Dir(files.output)); err != nil {
		return files, err
	}
	return files, a.env.Effects.MakeScriptDir(filepath.Dir(files.script))
}

// remove ignores errors. The next attempt reports what is in its way.
func (f scriptFiles) remove(files disk.FS) {
	for _, path := range []string{f.script, f.verified, f.output} {
		_ = files.Remove(path)
	}
}

// release keeps what the script has put beside itself.
func (f scriptFiles) release(env *Env) {
	f.remove(env.Disk)
	if f.isShared {
		env.sharedScripts.Delete(f.script)
	}
	if f.ownDir == "" {
		return
	}
	if names, err := env.Disk.List(f.ownDir); err == nil && len(names) == 0 {
		_ = env.Disk.Remove(f.ownDir)
	}
}
