package steps

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
)

// This file has the values that scripts leave for later steps.

// maxOutputs bounds the file of one script, since the state keeps what it holds.
const maxOutputs = 64 << 10

// createOutputs creates the file that a script knows as $NODEBOOT_OUTPUT.
// Disk.Write would add a temporary file and a rename to every step.
func createOutputs(env *Env, path string) error {
	file, err := env.Disk.Open(path, 0o600)
	if err != nil {
		return err
	}
	return file.Close()
}

// readOutputs reads what the script has written there.
func readOutputs(env *Env, path string) (map[string]string, error) {
	file, err := env.Disk.Open(path, 0o600)
	if err != nil {
		return nil, badOutput("cannot be read: %v", err)
	}
	defer file.Close()
	size, err := file.Size()
	if err != nil || size == 0 {
		return nil, state.Failure(err)
	}
	if size > maxOutputs {
		return nil, badOutput("is larger than the limit of 64 KiB")
	}
	text, err := io.ReadAll(io.NewSectionReader(file, 0, size))
	if err != nil {
		return nil, state.Failure(err)
	}
	outputs, err := parseOutputs(string(text))
	for key, value := range outputs {
		if env.Redactor.HoldsStored(value) {
			return nil, badOutput("gives %s the value of a secret, which the state must not keep", key).
				WithHint("Give each step that needs the secret its own $(secret.NAME).")
		}
	}
	return outputs, err
}

// parseOutputs quotes no line in its errors, since one may hold a secret.
func parseOutputs(text string) (map[string]string, error) {
	outputs := map[string]string{}
	number := 0
	for line := range strings.Lines(text) {
		number++
		line = strings.TrimRight(line, "\r\n")
		key, value, hasValue := strings.Cut(line, "=")
		switch {
		case strings.TrimSpace(line) == "":
		case !hasValue || !config.IsOutputKey(key):
			return nil, badOutput("is not KEY=VALUE on line %d", number)
		case !utf8.ValidString(value) || strings.Contains(value, "\x00"):
			return nil, badOutput("is not text on line %d", number)
		default:
			outputs[key] = value
		}
	}
	return outputs, nil
}

func badOutput(format string, args ...any) *bootstrap.Failure {
	return bootstrap.Failf(bootstrap.ScriptFailed, "left a $NODEBOOT_OUTPUT that "+format, args...).
		WithHint("Write one KEY=VALUE to a line. A key has letters, digits, _ and -.")
}

// Outputs returns the lookup for $(steps.NAME.KEY) in the records of this plan's scripts.
func (p Plan) Outputs(recordOf func(key string) state.Step) config.OutputFunc {
	return func(script, key string) (string, error) {
		producer := p.script(script)
		if producer == nil {
			return "", fmt.Errorf("%w, since %s does not run on this node", config.ErrNoOutput, script)
		}
		record := recordOf(producer.Key)
		value, exists := record.Outputs[key]
		switch {
		case record.Warned:
			return "", fmt.Errorf("%w, since %s has failed", config.ErrNoOutput, script)
		case !exists:
			return "", fmt.Errorf("%w: %s did not write %s=VALUE to $NODEBOOT_OUTPUT", config.ErrNoOutput, script, key)
		}
		return value, nil
	}
}

// script returns the script that the config gives a name, or nil.
func (p Plan) script(name string) *Step {
	if i := slices.IndexFunc(p, func(step *Step) bool { return step.scriptName == name }); i >= 0 {
		return p[i]
	}
	return nil
}

// WithStaleOutputs returns the finished scripts that have used the outputs of one which now runs again.
func (s Selection) WithStaleOutputs(p Plan) Plan {
	runsAgain := func(name string) bool {
		producer := p.script(name)
		return producer != nil && !producer.EveryBoot && s.Due[producer.Key]
	}
	return slices.DeleteFunc(slices.Clone(p), func(step *Step) bool {
		isFinishedScript := step.Script && !step.IsPostupdate() && s.IsDone(step)
		return !isFinishedScript || !slices.ContainsFunc(step.producers, runsAgain)
	})
}

func hasScript(cfg *config.Config, name string) bool {
	for _, scripts := range scriptsByPhase(cfg) {
		if slices.ContainsFunc(scripts, func(s config.Step) bool { return s.Name == name && !s.Skipped() }) {
			return true
		}
	}
	return false
}

// withOutputs returns an entry with the values that earlier scripts have left.
func withOutputs[T config.Step | config.File | config.Join](env *Env, entry T) (T, error) {
	lookUp := func(script, key string) (string, error) {
		if hasScript(env.Wanted, script) && !hasScript(env.Config, script) { // a default would be wrong too
			return "", fmt.Errorf("%s is a new script, which an update does not run", script)
		}
		value, err := env.Outputs(script, key)
		env.Redactor.AddNamed(key, value)
		return value, err
	}
	entry, err := config.WithOutputs(env.Config, entry, lookUp)
	if err != nil {
		return entry, bootstrap.AsFailure(err, bootstrap.ConfigInvalid).
			WithHint("Fix the script that writes the output, or give a default: $(steps.NAME.KEY:-DEFAULT).")
	}
	return entry, nil
}
