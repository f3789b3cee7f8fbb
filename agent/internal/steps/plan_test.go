package steps

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/loader"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

var update = flag.Bool("update", false, "add the lines of new kinds of step to the golden files")

func parse(t *testing.T, keys string) *config.Config {
	t.Helper()
	cfg, err := config.Merge([]config.Document{{Line: 1, Text: keys, HasOutputs: true}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func envOf(base, wanted *config.Config) *Env {
	snapshot := &loader.Snapshot{Config: base.UpdatedBy(wanted), Base: base, Wanted: wanted}
	snapshot.NotUpdatable = base.NotUpdatable(wanted)
	snapshot.Redactor = new(redact.Redactor)
	return &Env{Snapshot: snapshot, BootID: "this boot"}
}

func planOf(t *testing.T, keys string) Plan {
	t.Helper()
	cfg := parse(t, keys)
	return NewPlan(envOf(cfg, cfg))
}

func everyKind(t *testing.T) (all Plan) {
	text, err := os.ReadFile("testdata/every-kind.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for document := range strings.SplitSeq(string(text), "\n---\n") {
		all = append(all, planOf(t, document)...)
	}
	return all
}

// checkGolden compares lines with a file. A line of that may never change: nodes have it in their state.
func checkGolden(t *testing.T, name string, lines []string) {
	got := strings.Join(lines, "\n") + "\n"
	want, err := os.ReadFile("testdata/" + name)
	if *update {
		for line := range strings.Lines(string(want)) {
			if stored, _, _ := strings.Cut(line, " "); !strings.Contains(got, stored) {
				t.Fatalf("finished steps would run again, since this line has changed: %s", line)
			}
		}
		err = os.WriteFile("testdata/"+name, []byte(got), 0o644)
		want = []byte(got)
	}
	if diff := cmp.Diff(string(want), got); err != nil || diff != "" {
		t.Errorf("%s: %v\n%s", name, err, diff)
	}
}

// The first release wrote the lines of all kinds that it had.
func TestFingerprintsNeverChange(t *testing.T) {
	var lines []string
	for _, step := range everyKind(t) {
		lines = append(lines, fmt.Sprint(step.Fingerprint, " ", step.ID, " ", step.Name))
	}
	checkGolden(t, "fingerprints.txt", lines)
}

func TestValuesAndSettingsNeverChange(t *testing.T) {
	var lines []string
	for _, step := range everyKind(t) {
		if step.IsResource() {
			lines = append(lines, step.Value+" resource "+step.Key)
		}
		for _, name := range slices.Sorted(maps.Keys(step.Settings)) {
			lines = append(lines, step.Settings[name].Digest+" setting "+name)
		}
	}
	checkGolden(t, "values.txt", lines)
}

func TestTheGoldenConfigHasEveryKind(t *testing.T) {
	text, err := os.ReadFile("testdata/every-kind.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for i, k := range kinds {
		hasKind := func(document string) bool {
			cfg := parse(t, document)
			env := envOf(cfg, cfg)
			env.Undo = new(Undoing) // its step comes from the state, and not from a config
			return len(k.steps(env)) > 0
		}
		if !slices.ContainsFunc(strings.Split(string(text), "\n---\n"), hasKind) {
			t.Errorf("testdata/every-kind.yaml has no step of kinds[%d]", i)
		}
	}
}
