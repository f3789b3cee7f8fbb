package config

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// The model is the rule as the manual states it: maps merge, lists append, and a name keeps its place.
func TestLayersMergeAsDocumented(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			text  string
			order []string
		)
		env, last := map[string]Text{}, map[string]string{}
		for layer := range rapid.IntRange(1, 5).Draw(t, "layers") {
			own := rapid.MapOf(rapid.SampledFrom([]string{"A", "B", "C"}), rapid.SampledFrom([]Text{"1", "", "no", "a: b"})).Draw(t, "env")
			maps.Copy(env, own)
			text += fmt.Sprintf("---\n%senv: %s\nactions:\n  preinstall:\n", header, marshal(own))
			for i, name := range rapid.SliceOfDistinct(rapid.SampledFrom([]string{"a", "b", "c", "null"}), rapid.ID).Draw(t, "names") {
				run, key := fmt.Sprint("r", layer, i), name
				if name == "null" {
					key = run
				}
				if _, known := last[key]; !known {
					order = append(order, key)
				}
				last[key], text = run, text+fmt.Sprintf("  - {name: %s, run: %s}\n", name, run)
			}
		}
		for i, key := range order {
			order[i] = last[key]
		}
		if config, err := parse(text); err != nil || !maps.Equal(config.Env, env) || runs(config.Actions.Preinstall) != strings.Join(order, " ") {
			t.Fatalf("%s\n%+v, %v", text, config, err)
		}
	})
}

func TestAValueChangesNeitherTheShapeNorTheHost(t *testing.T) {
	docs, _, _ := Split("f", "", []byte(header+`secrets: {s: "file:/s"}
env: {A: "<$(tag.t)$(secret.s)>"}
actions: {preinstall: [{script: "https://u:$(secret.s)@host/p/$(tag.t)?q=$(secret.s)&r=1", args: [$(tag.t), last]}]}`))
	hostile := rapid.Custom(func(t *rapid.T) string {
		return strings.Join(rapid.SliceOf(rapid.SampledFrom(strings.Split("a, ,\n,$,$(secret.s),$(tag.t),@,/,?,#,%,&,],\",: ,é", ","))).Draw(t, "pieces"), "")
	})
	rapid.Check(t, func(t *rapid.T) {
		tag, secret := hostile.Draw(t, "tag"), hostile.Draw(t, "secret")
		config, err := Merge(docs, &Instance{Tag: func(string) (string, error) { return tag, nil }})
		if err != nil {
			t.Fatal(err)
		}
		read := func(string) (string, error) { return secret, nil }
		step := config.Actions.Preinstall[0]
		value, _ := config.Env["A"].Reveal(read)
		location, _ := step.Script.Reveal(read)
		u, err := url.Parse(location)
		if err != nil || value != "<"+tag+secret+">" || len(step.Args) != 2 || step.Args[0] != tag ||
			u.Host != "host" || u.Path != "/p/"+tag || u.Query().Get("q") != secret || u.Query().Get("r") != "1" {
			t.Fatalf("%q, %q, %q, %v", value, step.Args, location, err)
		}
	})
}

func FuzzConfig(f *testing.F) {
	f.Add(sample)
	f.Add(header + "a: &a {b: [*a]}\nenv: {<<: *a}\njoin: {eks: {}, taints: a}\nreport: [{port: 1}, {s3: s3://$(tag.odd)}]")
	f.Add(header + "host: {swap: {file: /a, ratio: 1}, files: [{path: /a, content: $(node.name)}]}\nkubernetes: {manifests: [a, [b]]}")
	f.Fuzz(func(t *testing.T, text string) {
		config, err := parse(text)
		if config == nil {
			return
		}
		if !json.Valid(config.Masked()) {
			t.Errorf("%s", config.Masked())
		}
		if again, errAgain := parse(text); again.Digest() != config.Digest() || (err == nil) != (errAgain == nil) {
			t.Errorf("two readings differ: %v, %v", err, errAgain)
		}
	})
}
