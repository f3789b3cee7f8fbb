package config

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func gpuInstance() *Instance {
	tags := map[string]string{"gpu": "true", "team": "ml/vision", "empty": ""}
	readTag := func(key string) (string, error) {
		if value, exists := tags[key]; exists {
			return value, nil
		}
		return "", ErrNoTag
	}
	return &Instance{ID: "i-1", Name: "i-1", Type: "g5.xlarge", Arch: "amd64", Market: "spot", Cohort: "4", Tag: readTag}
}

// mergeLayers takes the keys of each layer.
func mergeLayers(instance *Instance, layers ...string) (*Config, error) {
	var docs []Document
	for _, keys := range layers {
		docs = append(docs, Document{Name: "f", Line: 1, Text: header + keys, HasOutputs: true})
	}
	return Merge(docs, instance)
}

func mustMerge(t *testing.T, layers ...string) *Config {
	t.Helper()
	cfg, err := mergeLayers(gpuInstance(), layers...)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func preinstall(steps ...string) string {
	return "actions:\n  preinstall:\n  - {" + strings.Join(steps, "}\n  - {") + "}\n"
}

func TestConditions(t *testing.T) {
	for when, want := range map[string]bool{
		`instance.type: g5.xlarge`:                    true,
		`instance.type: g5`:                           false,
		`instance.type: ["p*", "g*"]`:                 true,
		`instance.type: "!g*"`:                        false,
		`instance.type: "g[4-6].*"`:                   true,
		`instance.type: "g*", instance.arch: arm64`:   false,
		`instance.arch: amd64, instance.market: spot`: true,
		`tag.gpu: true`:                               true,
		`tag.gpu: "!false"`:                           true,
		`tag.missing: "!false"`:                       true,
		`tag.missing: ""`:                             true,
		`tag.missing: "?*"`:                           false,
		`tag.team: "ml*"`:                             true,
		`tag.gpu: null`:                               true,
		`instance.cohort: 0-4`:                        true,
		`instance.cohort: 4`:                          true,
		`instance.cohort: [0-3, 5-99]`:                false,
		`instance.cohort: "!0-4"`:                     false,
		`node.pool: gpu-true, cluster.name: "b*"`:     true,
		`node.role: ""`:                               true,
		`node.name: i-2`:                              false,
	} {
		const above = "node: {pool: gpu-$(tag.gpu)}\ncluster: {name: batch}"
		cfg := mustMerge(t, preinstall("run: a, when: {"+when+"}"), above)
		if got := !cfg.Actions.Preinstall[0].Skipped(); got != want {
			t.Errorf("%s: got %v, want %v", when, got, want)
		}
	}
}

func TestMistakesInConditions(t *testing.T) {
	step := func(when string) string { return preinstall("run: a, when: " + when) }
	checkFindings(t, map[string]string{
		step("{instance.typ: a}"):       `4:21: when: "instance.typ" is not a fact: did you mean instance.type?`,
		step("{secret.db: a}"):          `4:21: when: "secret.db" is not a fact`,
		step("{$(instance.type): a}"):   "4:21: when: write the name of a fact without $(...)",
		step("{instance.arch: x86_64}"): `4:36: when: instance.arch is amd64 or arm64, and never "x86_64"`,
		step("{instance.cohort: 5-1}"):  `4:38: when: "5-1" is not a cohort`,
		step("{instance.cohort: 100}"):  `4:38: when: "100" is not a cohort`,
		step("{tag.a: '[a'}"):           `4:28: when: "[a" is not a valid glob`,
		step("{tag.a: []}"):             "4:28: when: the list for tag.a is empty",
		step("{tag.a: $(node.pool)}"):   "4:28: when: $(...) is not expanded",
		step("{tag.a: {b: c}}"):         "4:28: when: expected a single value",
		step("gpu"):                     "4:20: when: expected a mapping",

		"include: [{source: /a, when: {node.pool: a}}]": "2:31: when: an include takes only instance.* and tag.*",
	})
}

func TestAStepThatDoesNotMatchReplacesNothing(t *testing.T) {
	const yes, no = ", when: {instance.arch: amd64}", ", when: {instance.arch: arm64}"
	base := preinstall("name: a, run: base", "run: last")
	for name, tc := range map[string]struct {
		layers []string
		want   string
	}{
		"it matches":       {[]string{base, preinstall("name: a, run: over" + yes)}, "over last"},
		"it does not":      {[]string{base, preinstall("name: a, run: over" + no)}, "base (over) last"},
		"it disables":      {[]string{base, preinstall("name: a, disabled: true" + yes)}, "last"},
		"it would disable": {[]string{base, preinstall("name: a, disabled: true" + no)}, "base last"},
		"one of two":       {[]string{preinstall("name: a, run: arm"+no, "name: a, run: x86"+yes)}, "(arm) x86"},
		"a third replaces": {[]string{base, preinstall("name: a, run: b" + no), preinstall("name: a, run: c")}, "c last"},
	} {
		var got []string
		for _, step := range mustMerge(t, tc.layers...).Actions.Preinstall {
			if step.Skipped() {
				step.Run = "(" + step.Run + ")"
			}
			got = append(got, step.Run)
		}
		if strings.Join(got, " ") != tc.want {
			t.Errorf("%s: got %q, want %s", name, got, tc.want)
		}
	}
}

func TestSwapThatDoesNotMatchReplacesNothing(t *testing.T) {
	const base = "host: {swap: {file: /swap, size: 1Gi}}"
	over := func(arch string) string {
		return "host: {swap: {device: /dev/sdb, when: {instance.arch: " + arch + "}}}"
	}
	if swap := mustMerge(t, base, over("arm64"), "host: {swap: {size: 2Gi}}").Host.Swap; swap.Skipped() ||
		swap.File != "/swap" || swap.Size != 2<<30 {
		t.Errorf("got %+v, want the file with 2Gi", swap)
	}
	if swap := mustMerge(t, base, over("amd64")).Host.Swap; swap.Skipped() || swap.File != "" {
		t.Errorf("got %+v, want only the device", swap)
	}
	if swap := mustMerge(t, over("arm64")).Host.Swap; !swap.Skipped() {
		t.Errorf("got %+v, want it skipped", swap)
	}
}

func TestASkippedEntryMayNameWhatOnlyOtherNodesHave(t *testing.T) {
	mustMerge(t, preinstall(
		"script: 's3://b/$(tag.missing)', env: {A: $(secret.other), B: $(node.pool)}, when: {instance.arch: arm64}"))
	_, err := mergeLayers(gpuInstance(), preinstall("run: a, timeout: soon, when: {instance.arch: arm64}"))
	if err == nil {
		t.Error("a mistake in a skipped entry was not found")
	}
}

func TestAlternativesDoNotConflict(t *testing.T) {
	const keys = `host:
  storage:
    - {devices: instance-store, mount: /scratch, when: {instance.type: "g*"}}
    - {devices: unused, mount: /scratch, when: {instance.type: "!g*"}}`
	for _, instance := range []*Instance{nil, gpuInstance()} {
		if _, err := mergeLayers(instance, keys); err != nil {
			t.Error(err)
		}
	}
}

func TestAChangeThatDoesNotApplyIsNotLeftUnapplied(t *testing.T) {
	before := mustMerge(t, preinstall("run: a, when: {instance.arch: amd64}"))
	after := mustMerge(t, preinstall("run: a", "run: b, when: {instance.arch: arm64}"))
	if keys := before.NotUpdatable(after); len(keys) > 0 {
		t.Errorf("got %q, want none", keys)
	}
	if before.Actions.Preinstall[0].Identity() != after.Actions.Preinstall[0].Identity() {
		t.Error("when is part of the fingerprint")
	}
}

func TestDefaultsAndNull(t *testing.T) {
	cfg := mustMerge(t, `env:
  A: $(tag.missing:-a:-b)
  B: $(tag.empty:-b)
  C: $(tag.gpu:-c)
  D: <$(node.pool:-)>
  E: $(instance.cohort) $(instance.arch) $(instance.market)
  NULL: null
  TILDE: ~
  QUOTED: "null"
  DROPPED: x`, "env: {DROPPED: null}")
	want := map[string]Text{"A": "a:-b", "B": "b", "C": "true", "D": "<>", "E": "4 amd64 spot", "QUOTED": "null"}
	if diff := cmp.Diff(want, cfg.Env); diff != "" {
		t.Error(diff)
	}
}

// Rollouts depend on an instance staying in its cohort.
func TestCohortsAreStableAndEven(t *testing.T) {
	if got := CohortOf("i-0123456789abcdef0"); got != 38 {
		t.Errorf("got cohort %d, want 38", got)
	}
	counts := make([]int, cohorts)
	for i := range 100_000 {
		counts[CohortOf(fmt.Sprintf("i-%017x", i))]++
	}
	if slices.Min(counts) < 850 || slices.Max(counts) > 1150 {
		t.Errorf("cohorts have from %d to %d instances, want about 1,000", slices.Min(counts), slices.Max(counts))
	}
}

// mergeWithIncludes reads includes from a map. /denied cannot be read.
func mergeWithIncludes(t *testing.T, instance *Instance, keys string, files map[Text]string) (*Config, error) {
	read := func(_ context.Context, _ *Config, include Source) ([]byte, error) {
		text, exists := files[include.Source]
		if !exists && include.Source != "/denied" {
			return nil, NotFound(errors.New("no such file"))
		}
		if !exists {
			return nil, errors.New("denied")
		}
		return []byte(header + text), nil
	}
	docs, unread := WithIncludes(t.Context(), []Document{{Name: "f", Line: 1, Text: header + keys}}, instance, read)
	cfg, invalid := Merge(docs, instance)
	return cfg, errors.Join(unread, invalid)
}

func TestConditionalAndOptionalIncludes(t *testing.T) {
	cfg, err := mergeWithIncludes(t, gpuInstance(), `include:
  - {source: /gpu, when: {instance.type: "g*"}}
  - {source: "/denied/$(tag.missing)", when: {instance.arch: arm64}}
  - {source: "/pools/$(tag.pool:-default)", optional: true}`, map[Text]string{"/gpu": "node: {pool: gpu}"})
	if err != nil || cfg.Node.Pool != "gpu" {
		t.Errorf("got the pool %q and %v, want gpu", cfg.Node.Pool, err)
	}
	for keys, want := range map[string]string{
		"include: [{source: /denied, optional: true}]": "denied",
		"include: [/missing]":                          "no such file",
	} {
		if _, err := mergeWithIncludes(t, gpuInstance(), keys, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", keys, err, want)
		}
	}
}

func TestWithoutAnInstanceEachConditionalIncludeIsCheckedAlone(t *testing.T) {
	const keys = "include: [{source: /a, when: {tag.a: a}}, {source: /b, when: {tag.a: b}}]"
	const storage = "host: {storage: [{devices: unused, mount: /scratch}]}\n"
	if _, err := mergeWithIncludes(t, nil, keys, map[Text]string{"/a": storage, "/b": storage}); err != nil {
		t.Error(err)
	}
	_, err := mergeWithIncludes(t, nil, keys, map[Text]string{"/a": storage, "/b": "timeout: soon"})
	if err == nil || !strings.Contains(err.Error(), "/b:2:10: timeout") {
		t.Errorf("got %v, want the mistake in /b", err)
	}
}

func TestWarnings(t *testing.T) {
	for keys, want := range map[string]string{
		preinstall("run: echo $(instance.id)"):               "f:4:11: run: $(instance.id) is not expanded here",
		preinstall("run: echo $(instance.type)"):             "use $NODEBOOT_INSTANCE_TYPE",
		preinstall("run: echo $(tag.Name)"):                  "pass it in env",
		"ready: {checks: [{run: test $(node.pool)}]}":        "use $NODEBOOT_NODE_POOL",
		preinstall("name: drivres, disabled: true"):          `f:4:12: disabled: no earlier layer has a step named "drivres"`,
		"ready: {checks: [{name: drivers, disabled: true}]}": "disabled: no earlier layer",
		preinstall("run: a, when: {tag.a: ['!b', '!c']}"):    "one match in a list is enough",
		preinstall("name: drivers, disabled: true"):          "",
		preinstall("name: later, run: a, disabled: true"):    "",
		preinstall("run: echo $(hostname) $$ $(date +%s)"):   "",
	} {
		warnings := mustMerge(t, preinstall("name: drivers, run: a"), keys).Warnings()
		if len(warnings) != min(len(want), 1) || !strings.Contains(warnings.Error(), want) {
			t.Errorf("%s\n got %q\nwant %q", keys, warnings, want)
		}
	}
}
