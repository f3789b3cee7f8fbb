package steps

import (
	"context"
	"fmt"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

// fileKind writes files and unpacks archives.
var fileKind = kind{steps: fileSteps}

func fileSteps(env *Env) []*Step {
	var steps []*Step
	archivesAt := map[config.Path]int{}
	for _, file := range env.Config.Host.Files {
		step := applying(file.Conditional, fileStep(env, file))
		if file.Unpack && !step.Skipped { // archives that share a path all apply
			archivesAt[file.Path]++
			step.Key = fmt.Sprintf("archive %d %s", archivesAt[file.Path], file.Path)
		}
		steps = append(steps, step)
	}
	return steps
}

func fileStep(env *Env, file config.File) *Step {
	value := fields{
		"path":    string(file.Path),
		"content": env.located(file.Content),
		"source":  env.located(file.Source),
		"sha256":  strings.ToLower(file.SHA256),
		"mode":    string(file.Mode),
		"owner":   file.Owner,
	}
	step := &Step{
		Label:    engine.Label{Phase: hostPhase, Name: string(file.Path)},
		Key:      "file " + string(file.Path),
		Value:    value.digest(),
		Areas:    []state.Area{{Path: string(file.Path), Tree: file.Unpack}},
		Forced:   true,
		identity: file.Identity(),
		reason:   bootstrap.HostSetupFailed,
	}
	if file.Source == "" {
		step.Summary = "write it"
		step.run = func(ctx context.Context, _ *attempt) (engine.Result, error) {
			content, err := contentOf(ctx, env, file)
			if err != nil {
				return engine.Failed, err
			}
			return done(env.Effects.WriteFile(ctx, file, content))
		}
		return step
	}
	step.Summary = "copy " + redact.URL(file.Source.String())
	if file.Unpack {
		step.Summary = "unpack " + redact.URL(file.Source.String())
	}
	download := downloadOf(file.Source, file.SHA256)
	step.Downloads = []*Download{download}
	step.run = func(ctx context.Context, _ *attempt) (engine.Result, error) {
		return done(env.Effects.InstallFile(ctx, file, download.Path))
	}
	return step
}

// contentOf gives a secret that is the whole file as it is stored, since a key is no key without its last line break.
func contentOf(ctx context.Context, env *Env, file config.File) (string, error) {
	if name, isWhole := file.Content.WholeSecret(); isWhole {
		return env.StoredSecret(ctx, name)
	}
	return env.Reveal(ctx, file.Content)
}
