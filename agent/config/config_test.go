package config

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// checkFindings takes the keys of documents, which start on line 2, each with the start of its only finding.
func checkFindings(t *testing.T, findings map[string]string) {
	t.Helper()
	for keys, want := range findings {
		_, err := parse(header + keys)
		found, _ := errors.AsType[Findings](err)
		if len(found) != 1 || !strings.HasPrefix(found[0].String(), "f:"+want) {
			t.Errorf("%s\n got %v\nwant f:%s", keys, err, want)
		}
	}
}

func TestFindings(t *testing.T) {
	step := func(keys string) string { return "actions:\n  preinstall:\n  - {" + keys + "}" }
	checkFindings(t, map[string]string{
		"timeuot: 1m":         `2:1: unknown key "timeuot": did you mean "timeout"?`,
		"node: {colour: red}": `2:8: unknown key "colour": the valid keys are name, role, pool`,
		"report: [{webhook: {url: 'https://a', secret whsec_X}}]": `2:39: unknown key "secret": a colon`,
		"timeout: 0s":                    "2:10: timeout: must be longer than 0",
		"timeout: 1m\ntimeout: 2m":       `3:1: the key "timeout" is already set on line 2`,
		"env:\n\tA: b":                   "3:1: not valid YAML",
		"env: {A: caf\xe9}":              "2:13: byte 0xe9 is not text",
		"env: {A-B: c}":                  `2:7: env: "A-B" is not a valid variable name`,
		`env: {A: "\0"}`:                 "2:10: env: holds a NUL",
		"env: {A: !Ref Bucket}":          "2:10: the tag !Ref is not supported",
		"env: {A: $(instance.idd)}":      "2:10: env: $(instance.idd): unknown name: did you mean $(instance.id)?",
		"env: {A: $(instance.id}":        "2:10: env: $(instance.id has no closing parenthesis",
		"env: {A: $(secret.x)}":          "2:10: env: $(secret.x): it is not declared",
		"env: {A: $(node.pool)}":         "2:10: env: $(node.pool): the config does not set it",
		"node: {name: $(node.name)}":     "2:14: name: $(node.name): $(node.name): it refers to itself",
		"cluster: {region: a.b/c}":       "2:19: region:",
		"report: [{webhook: http://a/}]": "2:20: url: plain http:// is for loopback only",
		"report: [{}]":                   "2:10: report: needs webhook",

		"report: [{webhook: {url: 'https://a', secret: 'hunter2!'}}]": "2:47: secret: must be whsec_",

		step("name: a"):                                "4:5: preinstall: needs script or run",
		step("run: ''"):                                "4:11: run: is empty",
		step("script: /a, run: b"):                     "4:23: run: cannot be combined with script",
		step("run: a, args: b"):                        "4:20: args: expected a list, found a single value",
		step("run: a, retries: -1"):                    "4:23: retries:",
		step("run: a, every: day"):                     `4:21: every: "day" is not one of instance, boot`,
		step("run: a, every: boot, reboot: true"):      "4:35: reboot: a step that runs on every boot cannot reboot",
		step("script: /a, sha256: abc"):                "4:26: sha256: must be 64",
		step("script: a.sh"):                           "4:14: script: is a relative path",
		step("script: 'ftp://a/b'"):                    "4:14: script: ftp:// is not one of",
		step("script: 's3://bucket'"):                  "4:14: script: must name an object",
		step("script: 's3://b-$(instance.id)/a'"):      "4:14: script: $(...) is allowed in the path",
		step("script: 'https://a.b$(tag.odd)/c'"):      "4:14: script: $(...) is allowed in the path",
		step("script: $(tag.odd)"):                     "4:14: script: $(...) is allowed in the path",
		step("name: a, run: a}\n  - {name: a, run: b"): `5:12: the name "a" is already used on line 4`,
	})
}

func TestABrokenDocumentOfOursIsNeverSkipped(t *testing.T) {
	for text, want := range map[string]string{
		"apiVersion: nodeboot/v2\n":                     `f:1:13: this release reads nodeboot/v1`,
		"apiversion: nodeboot/v1\n":                     `did you mean "apiVersion"`,
		"apiVersion:\u00a0nodeboot/v1\nenv: {}":         "no-break spaces",
		"apiVersion:nodeboot/v1\n":                      "expected a mapping",
		"  " + header + "timeout: 1m\n":                 "f:",
		`{"apiVersion": "nodeboot/v1", "env": {"A": 1}`: "not valid YAML",
		"kind: Other\n---\n" + header + "x: 1":          "f:4:1: unknown key",
		multipart("B", "\n#!/bin/sh", "\n"+header+"["):  "f[2]:",
	} {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestReportersSurviveMistakesElsewhere(t *testing.T) {
	const report = "report:\n- webhook: http://not.loopback/\n- webhook: {url: https://c/$(instance.id), newKey: 1}\n"
	for _, text := range []string{
		header + "fromTheFuture: 1\n" + report,
		header + "env: {A: [\n" + report + "node: 'unclosed",
		"apiVersion: nodeboot/v9\n" + report,
		`{"apiVersion": "nodeboot/v1", "report": [{"webhook": "https://c/i-1"}], "env": {{`,
	} {
		config, err := parse(text)
		if err == nil {
			t.Errorf("%q: got no error, want one", text)
		}
		want := []Reporter{{Webhook: &Webhook{URL: "https://c/i-1"}}}
		if diff := cmp.Diff(want, config.Report); diff != "" {
			t.Errorf("%q: the reporters differ (-want +got):\n%s", text, diff)
		}
	}
}

func TestValuesAreTextAsTypedAndExpandOnce(t *testing.T) {
	config := mustParse(t, header+`
cluster: {name: c-$(instance.region)}
node: {name: $(cluster.name)-$(instance.id)}
timeout: $(tag.time)
env: {ODD: $(tag.odd), EMPTY: }
actions:
  preinstall:
    - &base
      run: echo $(instance.id) $$(x)
      args: [1.10, yes, 0755, 1e3, null, $(node.name), $(date), $$(instance.id), "\U0001F600"]
    - {<<: *base, run: other}
    - script: https://h/$(tag.odd)?q=$(tag.odd)
    - script: s3://b/$(tag.odd)`)
	steps := config.Actions.Preinstall
	wantArgs := []string{"1.10", "yes", "0755", "1e3", "null", "c-eu-west-1-i-1", "$(date)", "$(instance.id)", "😀"}
	if diff := cmp.Diff(wantArgs, steps[1].Args); diff != "" {
		t.Errorf("the args differ (-want +got):\n%s", diff)
	}
	checkEqual(t, "an inline script", steps[0].Run, "echo $(instance.id) $$(x)")
	checkEqual(t, "an https:// URL", steps[2].Script,
		"https://h/a%20b%3Fc%23/d:%20%5B$%28secret.x%29?q=a%20b%3Fc%23%2Fd%3A%20%5B%24%28secret.x%29")
	checkEqual(t, "an s3:// URL", steps[3].Script, "s3://b/a b?c#/d: [$(secret.x)")
	checkEqual(t, "env.ODD", config.Env["ODD"], "a b?c#/d: [$(secret.x)")
	checkEqual(t, "env.EMPTY", config.Env["EMPTY"], "")
	checkEqual(t, "timeout", config.Timeout, 5*time.Minute)
}

func checkEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func runs(steps []Step) string {
	var texts []string
	for _, step := range steps {
		texts = append(texts, step.Run+string(step.Script))
	}
	return strings.Join(texts, " ")
}

func TestLayers(t *testing.T) {
	config := mustParse(t, header+`
env: {A: 1, B: 1}
node: {role: worker}
actions: {preinstall: [{name: a, run: a1, retries: 5}, {name: b, run: b1}, {run: c}]}
---
`+header+`
env: {B: 2}
node:
actions: {preinstall: [{run: c}, {name: b, disabled: true}, {name: a, run: a2}]}`)
	steps := config.Actions.Preinstall
	if want := (map[string]Text{"A": "1", "B": "2"}); !maps.Equal(config.Env, want) {
		t.Errorf("env: got %v, want %v", config.Env, want)
	}
	checkEqual(t, "node.role", config.Node.Role, "worker")
	checkEqual(t, "the scripts", runs(steps), "a2 c c")
	checkEqual(t, "retries of the replaced step", steps[0].Retries, 0)
}

func gather(files map[string]string, top string) (*Config, error) {
	docs, _, _ := Split("top", "https://h/dir/top?sig=1", []byte(header+top))
	fetch := func(_ context.Context, _ *Config, s Source) ([]byte, error) {
		if keys, ok := files[strings.TrimPrefix(string(s.Source), "https://h/")]; ok {
			return []byte(keys), nil
		}
		return nil, errors.New("no such file")
	}
	docs, err := Gather(context.Background(), docs, &Instance{}, fetch)
	config, invalid := Merge(docs, &Instance{})
	return config, errors.Join(err, invalid)
}

func TestADocumentOverridesItsIncludes(t *testing.T) {
	config, err := gather(map[string]string{
		"dir/a":  header + "include: [../deep]\nactions: {preinstall: [{run: a}]}",
		"deep":   header + "node: {pool: cpu}\nactions: {preinstall: [{script: x.sh}]}",
		"gpu/in": header + "actions: {preinstall: [{run: b}]}",
	}, `include: [a, {source: 'https://h/$(node.pool)/in'}]
node: {pool: gpu}
actions: {preinstall: [{run: top}]}`)
	if err != nil {
		t.Fatal(err)
	}
	checkEqual(t, "the scripts", runs(config.Actions.Preinstall), "https://h/x.sh a b top")
}

func TestBadIncludes(t *testing.T) {
	files := map[string]string{"dir/loop": header + "include: [loop]", "dir/script": "#!/bin/sh", "dir/10": header}
	for i := range 10 {
		files[fmt.Sprint("dir/", i)] = fmt.Sprintf("%sinclude: [%d]", header, i+1)
	}
	for include, want := range map[string]string{
		"3":                       "",
		"2":                       "deeper than the limit of 8",
		"loop":                    "includes itself",
		"none":                    "top:2:11: include: no such file",
		"script":                  "holds no document for nodeboot, but a script",
		strings.Repeat("10,", 64): "",
		strings.Repeat("10,", 65): "limit of 64",
	} {
		_, err := gather(files, "include: ["+include+"]")
		if want == "" && err != nil {
			t.Errorf("%s: got %v, want no error", include, err)
		}
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", include, err, want)
		}
	}
}

// A change to this value would run every finished step again after an upgrade.
func TestIdentityIsFrozen(t *testing.T) {
	config := mustParse(t, header+`actions:
  preinstall: [{script: 'https://h/$(instance.id)?a=1', args: [x], retries: 1}]`)
	const want = "04d8543159f0c745ffb6e61e9a9b1faa84f2c384e3a4acb575af3394af6a2abc"
	checkEqual(t, "identity", config.Actions.Preinstall[0].Identity(), want)
}
