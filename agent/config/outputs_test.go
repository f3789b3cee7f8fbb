package config

import (
	"slices"
	"strings"
	"testing"
	"time"
)

const producer = "name: size, run: a"

func TestMistakesInOutputs(t *testing.T) {
	const use = "args: [$(steps.size.pods)]"
	checkFindings(t, map[string]string{
		preinstall(producer, "run: b, args: [$(steps.sise.pods)]"): `5:21: $(steps.sise...): no script that can run by then`,
		preinstall(producer, "run: b, args: [$(steps.size)]"):      "5:21: args: $(steps.size): write $(steps.NAME.KEY)",
		preinstall(producer, "run: b, after: [], "+use):            "5:32: $(steps.size...): this script does not wait",
		preinstall(producer + ", " + use):                          "4:33: $(steps.size...): this script does not wait",
		preinstall(producer, "script: /$(steps.size.pods)"):        "5:14: script: $(steps.size.pods): an output can be used",
		"env: {A: $(steps.size.pods)}\n" + preinstall(producer):    "2:10: env: $(steps.size.pods): an output can be used",

		"host: {files: [{path: /a, content: $(steps.size.a)}]}\n" + preinstall(producer): "2:36: a file can use an " +
			"output only with phase: services",
		"join: {command: [$(steps.size.a)]}\n" + preinstall(producer+", before: ready"): "2:18: $(steps.size...): " +
			"the phase join does not wait",
		preinstall(producer, "run: b, "+use) + "  postinstall: [{" + producer + "}]": "5:21: $(steps.size...): " +
			"scripts of two phases",
	})
}

func outputsOf(values map[string]string) OutputFunc {
	return func(script, key string) (string, error) {
		if value, exists := values[script+"."+key]; exists {
			return value, nil
		}
		return "", ErrNoOutput
	}
}

func TestOutputsStayValues(t *testing.T) {
	const hostile = `a b", c: $(secret.x) $(steps.size.other) [`
	cfg := mustMerge(t, preinstall(producer, `run: b, args: ["<$(steps.size.a)>", "$(steps.size.none:-4)"]`))
	step, err := WithOutputs(cfg, cfg.Actions.Preinstall[1], outputsOf(map[string]string{"size.a": hostile}))
	if want := []string{"<" + hostile + ">", "4"}; err != nil || !slices.Equal(step.Args, want) {
		t.Errorf("got %q and %v, want %q", step.Args, err, want)
	}
}

func TestAnOutputTakesTheTypeOfItsKey(t *testing.T) {
	cfg := mustMerge(t, preinstall(producer), `join:
  command: [a]
  timeout: $(steps.size.time)
  labels: {pods: $(steps.size.pods)}`)
	join, err := WithOutputs(cfg, *cfg.Join, outputsOf(map[string]string{"size.time": "90s", "size.pods": "58"}))
	if err != nil || join.Timeout != 90*time.Second || join.Labels["pods"] != "58" {
		t.Errorf("got %+v and %v", join, err)
	}
	for want, outputs := range map[string]map[string]string{
		`f:4:12: timeout: "soon" is not a duration`:    {"size.time": "soon", "size.pods": "58"},
		`f:5:12: labels: "a,b=c" is not a valid label`: {"size.time": "1s", "size.pods": "a,b=c"},
		"$(steps.size.pods): there is no such output":  {"size.time": "1s"},
	} {
		if _, err := WithOutputs(cfg, *cfg.Join, outputsOf(outputs)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestTektonsReferencesStayText(t *testing.T) {
	const text = "cat $(steps.step-build.exitCode.path) $(steps.build) $(steps.a"
	cfg := mustMerge(t, preinstall(producer), "env: {A: '"+text+"'}\nhost: {files: [{path: /a, content: '"+text+"'}]}")
	manifest, err := cfg.Expand(text)
	file := cfg.Host.Files[0]
	if err != nil || manifest != text || cfg.Env["A"] != text || file.Content != text || file.UsesOutputs() {
		t.Errorf("got %q, %q, %q and %v, want %q", manifest, cfg.Env["A"], file.Content, err, text)
	}
}

func TestADocumentThatTheFirstReleaseHasSavedHasNoOutputs(t *testing.T) {
	const tekton, ours = "$(steps.size.results.digest)", "$(steps.other.pods)"
	cfg := mustMerge(t, preinstall(producer, "run: b, args: ["+tekton+"]"))
	if got := cfg.Actions.Preinstall[1].Args; !slices.Equal(got, []string{tekton}) {
		t.Errorf("got %q, want %s", got, tekton)
	}
	saved := Document{Name: "f", Line: 1, Text: header + preinstall("run: b, args: ["+ours+"]")}
	cfg, err := Merge([]Document{saved}, nil)
	if err != nil || !slices.Equal(cfg.Actions.Preinstall[0].Args, []string{ours}) {
		t.Errorf("got %+v and %v, want %s", cfg.Actions.Preinstall, err, ours)
	}
}
