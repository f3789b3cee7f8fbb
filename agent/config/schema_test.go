package config

import (
	"flag"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var updateGolden = flag.Bool("update", false, "rewrite the golden file of the JSON Schema")

// Editors depend on the schema, so every change to it must show in a review.
func TestSchemaMatchesTheGoldenFile(t *testing.T) {
	const golden = "testdata/schema.json"
	got := Schema()
	if *updateGolden {
		if err := os.WriteFile(golden, got, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(golden)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(want), string(got)); diff != "" {
		t.Errorf("the schema differs from %s; if that is intended, run make docs (-want +got):\n%s", golden, diff)
	}
}
