package config

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// The model is the rule as the manual states it: maps merge, lists append, and a name keeps its place.
func TestLayersMergeAsDocumented(t *testing.T) {
	envs := rapid.MapOf(rapid.SampledFrom([]string{"A", "B", "C"}), rapid.SampledFrom([]Text{"1", "", "no", "a: b"}))
	stepNames := rapid.SliceOfDistinct(rapid.SampledFrom([]string{"a", "b", "c", "null"}), rapid.ID)
	rapid.Check(t, func(t *rapid.T) {
		var (
			text     string
			wantRuns []string
		)
		wantEnv := map[string]Text{}
		indexOf := map[string]int{} // of each named step in wantRuns
		for layer := range rapid.IntRange(1, 5).Draw(t, "layers") {
			env := envs.Draw(t, "env")
			maps.Copy(wantEnv, env)
			text += fmt.Sprintf("---\n%senv: %s\nactions:\n  preinstall:\n", header, marshal(env))
			for i, name := range stepNames.Draw(t, "names") {
				run := fmt.Sprint("r", layer, i)
				text += fmt.Sprintf("  - {name: %s, run: %s}\n", name, run)
				if index, known := indexOf[name]; known && name != "null" {
					wantRuns[index] = run
					continue
				}
				indexOf[name] = len(wantRuns)
				wantRuns = append(wantRuns, run)
			}
		}
		checkMerged(t, text, wantEnv, wantRuns)
	})
}

func checkMerged(t *rapid.T, text string, wantEnv map[string]Text, wantRuns []string) {
	config, err := parse(text)
	if err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	if !maps.Equal(config.Env, wantEnv) {
		t.Fatalf("env: got %q, want %q\n%s", config.Env, wantEnv, text)
	}
	if got, want := runs(config.Actions.Preinstall), strings.Join(wantRuns, " "); got != want {
		t.Fatalf("the scripts: got %q, want %q\n%s", got, want, text)
	}
}

func TestAValueChangesNeitherTheShapeNorTheHost(t *testing.T) {
	docs, _, _ := Split("f", "", []byte(header+`secrets: {s: "file:/s"}
env: {A: "<$(tag.t)$(secret.s)>"}
actions:
  preinstall:
    - {script: "https://u:$(secret.s)@host/p/$(tag.t)?q=$(secret.s)&r=1", args: [$(tag.t), last]}`))
	pieces := rapid.SliceOf(rapid.SampledFrom([]string{
		"a", " ", "\n", "$", "$(secret.s)", "$(tag.t)", "@", "/", "?", "#", "%", "&", "]", `"`, ": ", "é",
	}))
	hostile := rapid.Custom(func(t *rapid.T) string { return strings.Join(pieces.Draw(t, "pieces"), "") })
	rapid.Check(t, func(t *rapid.T) {
		tag, secret := hostile.Draw(t, "tag"), hostile.Draw(t, "secret")
		config, err := Merge(docs, &Instance{Tag: func(string) (string, error) { return tag, nil }})
		if err != nil {
			t.Fatal(err)
		}
		step := config.Actions.Preinstall[0]
		if want := []string{tag, "last"}; !slices.Equal(step.Args, want) {
			t.Fatalf("args: got %q, want %q", step.Args, want)
		}
		read := func(string) (string, error) { return secret, nil }
		value, _ := config.Env["A"].Reveal(read)
		location, _ := step.Script.Reveal(read)
		u, err := url.Parse(location)
		if err != nil {
			t.Fatal(err)
		}
		for _, part := range []struct{ name, got, want string }{
			{"env.A", value, "<" + tag + secret + ">"},
			{"the host", u.Host, "host"},
			{"the path", u.Path, "/p/" + tag},
			{"the parameter q", u.Query().Get("q"), secret},
			{"the parameter r", u.Query().Get("r"), "1"},
		} {
			if part.got != part.want {
				t.Fatalf("%s: got %q, want %q", part.name, part.got, part.want)
			}
		}
	})
}

func FuzzConfig(f *testing.F) {
	f.Add(sample)
	f.Add(header + `a: &a {b: [*a]}
env: {<<: *a}
join: {eks: {}, taints: a}
report: [{port: 1}, {s3: s3://$(tag.odd)}]`)
	f.Add(header + `host: {swap: {file: /a, ratio: 1}, files: [{path: /a, content: $(node.name)}]}
kubernetes: {manifests: [a, [b]]}`)
	f.Fuzz(func(t *testing.T, text string) {
		config, err := parse(text)
		if config == nil {
			return
		}
		if !json.Valid(config.Masked()) {
			t.Errorf("Masked: got %s, want valid JSON", config.Masked())
		}
		again, errAgain := parse(text)
		checkEqual(t, "the digest of a second parse", again.Digest(), config.Digest())
		if (err == nil) != (errAgain == nil) {
			t.Errorf("the error of a second parse: got %v, want %v", errAgain, err)
		}
	})
}
