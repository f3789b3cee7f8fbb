package steps

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

const defaultStageTimeout = 10 * time.Minute

// manifestKind applies stages of manifests. A stage has no name, so its key is its value: one that moves stays applied.
var manifestKind = kind{steps: manifestSteps}

func manifestSteps(env *Env) []*Step {
	var steps []*Step
	seen := map[string]int{}
	for i, manifests := range env.Config.Kubernetes.Manifests {
		step := stageStep(env, manifests)
		step.Name = fmt.Sprint("manifests ", i+1)
		seen[step.Value]++
		step.Key = fmt.Sprintf("manifests %d %s", seen[step.Value], step.Value)
		steps = append(steps, step)
	}
	return steps
}

func stageStep(env *Env, manifests []config.Manifest) *Step {
	step := &Step{
		Label:   engine.Label{Phase: joinPhase},
		Summary: "apply",
		Forced:  true,
		reason:  bootstrap.ManifestInvalid,
	}
	value := fields{"kind": "manifests"}
	downloads := make([]*Download, len(manifests))
	for i, manifest := range manifests {
		step.identity += manifest.Identity()
		step.Summary += " " + redact.URL(manifest.Source.String())
		downloads[i] = downloadOf(manifest.Source, manifest.SHA256, manifest.Headers)
		value[strconv.Itoa(i)] = manifestValue(env, manifest, downloads[i])
		if !manifest.Source.IsLocal() {
			step.Downloads = append(step.Downloads, downloads[i])
		}
	}
	step.Value = value.digest()
	step.run = func(ctx context.Context, a *attempt) (engine.Result, error) {
		stage := kube.Stage{Node: env.nodeName(), Note: a.note}
		for i, manifest := range manifests {
			objects, err := readManifest(ctx, env, manifest, downloads[i])
			if err != nil {
				return engine.Failed, err
			}
			stage.Objects = append(stage.Objects, objects...)
		}
		return done(applyStage(ctx, env, stage))
	}
	return step
}

func manifestValue(env *Env, manifest config.Manifest, download *Download) string {
	value := fields{"source": download.located(env), "sha256": strings.ToLower(manifest.SHA256)}
	if manifest.Expand { // it may refer to any secret
		value["expand"] = "true"
		for _, name := range slices.Sorted(maps.Keys(env.Config.Secrets)) {
			value["secret "+name] = string(env.Config.Secrets[name])
		}
	}
	return value.digest()
}

func applyStage(ctx context.Context, env *Env, stage kube.Stage) error {
	client, err := env.openCluster()
	if err != nil {
		return err
	}
	timeout := cmp.Or(env.Config.Kubernetes.Timeout, defaultStageTimeout)
	cause := bootstrap.Failf(bootstrap.WorkloadFailed, "kubernetes.timeout of %v ran out", timeout)
	return engine.Within(ctx, time.Now().Add(timeout), cause, func(ctx context.Context) error {
		return client.Apply(ctx, stage)
	})
}

// readManifest looks for a local manifest only now, since an earlier step may have made it.
func readManifest(ctx context.Context, env *Env, manifest config.Manifest, download *Download) ([]kube.Object, error) {
	request := fetch.Request{Source: download.Path}
	if manifest.Source.IsLocal() {
		var err error
		if request, err = env.Request(ctx, download.Source); err != nil {
			return nil, err
		}
	}
	doc, err := env.Fetcher.Document(ctx, request, kube.MaxManifestSize, fetch.Document{})
	if err != nil {
		return nil, err
	}
	var expand func(string) (string, error)
	if manifest.Expand {
		expand = func(value string) (string, error) { return expandValue(ctx, env, value) }
	}
	objects, err := kube.ParseManifest(doc.Body, expand)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", redact.URL(manifest.Source.String()), err)
	}
	return objects, nil
}

func expandValue(ctx context.Context, env *Env, value string) (string, error) {
	if !strings.Contains(value, "$(") {
		return value, nil
	}
	text, err := env.Config.Expand(value)
	if err != nil {
		return "", err
	}
	return env.Reveal(ctx, text)
}
