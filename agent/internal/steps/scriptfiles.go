package steps

import (
	"errors"
	"path/filepath"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/node/disk"
)

// scriptFiles are nodeboot's own files for one script.
type scriptFiles struct {
	// dir is the step's own.
	dir                      string
	script, verified, output string
	// isShared says that script is in sharedScriptDir.
	isShared bool
}

// sharedScriptDir holds the scripts that have a source, so that one finds what another has left beside $0.
// It is not the working directory, where a script named install.sh may well download another install.sh.
const sharedScriptDir = ".scripts"

// makeScriptFiles makes the directories for them. The caller must call release, even after an error.
func makeScriptFiles(a *attempt, workplace Workplace, script config.Step) (scriptFiles, error) {
	base := workplace.Private
	if script.User != "" {
		base = workplace.Public
	}
	name := fileName(a.step, script)
	dir := filepath.Join(base, "."+flatID(a.step))
	files := scriptFiles{
		dir:      dir,
		script:   filepath.Join(dir, name),
		verified: filepath.Join(dir, ".nodeboot-copy"),
		output:   filepath.Join(dir, ".nodeboot-output"),
	}
	if script.User == "" && script.Script == "" {
		files.script = filepath.Join(base, name) // which is its id
	}
	if script.User == "" && script.Script != "" {
		shared := filepath.Join(base, sharedScriptDir, name)
		if _, isTaken := a.env.sharedScripts.LoadOrStore(shared, true); !isTaken {
			files.script = shared
			files.isShared = true
		}
	}
	files.remove(a.env.Disk)
	effects := a.env.Effects
	return files, errors.Join(effects.MakeScriptDir(dir), effects.MakeScriptDir(filepath.Dir(files.script)))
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
	if names, err := env.Disk.List(f.dir); err == nil && len(names) == 0 {
		_ = env.Disk.Remove(f.dir)
	}
}
