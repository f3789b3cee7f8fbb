// Package docs_test keeps the manual true: it generates the tables that come
// from the code, and checks every example and link.
package docs_test

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v4"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
)

var update = flag.Bool("update", false, "rewrite the generated tables")

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func pages() []string {
	found, _ := filepath.Glob("*.md")
	return append(found, "../README.md")
}

func TestGeneratedTablesAreCurrent(t *testing.T) {
	const marker = "<!-- Generated from the code by make docs. -->\n"
	for page, table := range map[string]string{"reference.md": reference(t), "reasons.md": reasons()} {
		before, old, _ := strings.Cut(read(t, page), marker)
		if *update {
			if err := os.WriteFile(page, []byte(before+marker+table), 0o644); err != nil {
				t.Fatal(err)
			}
		} else if old != table {
			t.Errorf("%s is out of date: run make docs", page)
		}
	}
}

func reasons() string {
	table := "\n| Reason | Meaning | Remedy |\n|---|---|---|\n"
	for _, r := range bootstrap.Reasons() {
		table += fmt.Sprintf("| `%s` | %s | %s |\n", r, r.Meaning(), r.Remedy())
	}
	return table
}

type schema struct {
	Description string
	Type, Enum  []string
	Required    []string
	Pattern     string
	AnyOf       []*schema
	Items       *schema
	Properties  map[string]*schema
}

// kind names a value's type for people, and returns the mapping that it is or holds.
func (s *schema) kind() (string, *schema) {
	switch {
	case len(s.AnyOf) > 0 && s.AnyOf[0].Enum != nil:
		return "`" + strings.Join(s.AnyOf[0].Enum, "`, `") + "`", nil
	case len(s.AnyOf) > 0:
		short, _ := s.AnyOf[0].kind()
		long, inner := s.AnyOf[1].kind()
		return short + " or " + long, inner
	case s.Items != nil:
		item, inner := s.Items.kind()
		return "list of " + item, inner
	case s.Properties != nil:
		return "mapping", s
	case strings.Contains(s.Pattern, "ms|s"):
		return "duration", nil
	}
	return map[string]string{"object": "names to text", "boolean": "boolean", "number": "number", "string": "text"}[s.Type[0]], nil
}

func reference(t *testing.T) string {
	var root schema
	if err := json.Unmarshal(config.Schema(), &root); err != nil {
		t.Fatal(err)
	}
	var (
		out     strings.Builder
		section func(path string, s *schema)
	)
	listed := map[string]string{} // the path under which each set of keys was first listed
	section = func(path string, s *schema) {
		var rows string
		inner := map[string]*schema{}
		for _, key := range slices.Sorted(maps.Keys(s.Properties)) {
			kind, mapping := s.Properties[key].kind()
			if inner[key] = mapping; slices.Contains(s.Required, key) {
				kind += ", required"
			}
			rows += fmt.Sprintf("| `%s` | %s | %s |\n", key, kind, strings.ReplaceAll(s.Properties[key].Description, "$(", `\$(`))
		}
		if first, again := listed[rows]; again {
			fmt.Fprintf(&out, "\n## %s\n\nAs `%s`.\n", path, first)
			return
		}
		listed[rows] = path
		fmt.Fprintf(&out, "\n## %s\n\n| Key | Type | Meaning |\n|---|---|---|\n%s", path, rows)
		for _, key := range slices.Sorted(maps.Keys(inner)) {
			if inner[key] != nil {
				section(strings.TrimPrefix(path+"."+key, "Top level."), inner[key])
			}
		}
	}
	section("Top level", &root)
	return out.String()
}

func configSchema(t *testing.T) *jsonschema.Schema {
	t.Helper()
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(config.Schema()))
	compiler := jsonschema.NewCompiler()
	if err != nil || compiler.AddResource("schema.json", document) != nil {
		t.Fatal("the schema does not load: ", err)
	}
	return compiler.MustCompile("schema.json")
}

func matchSchema(schema *jsonschema.Schema, text string) error {
	var value any // as the validator takes it
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		return err
	}
	return schema.Validate(value)
}

func TestEveryExampleIsValid(t *testing.T) {
	examples := map[string]string{}
	files, _ := filepath.Glob("../examples/*.yaml")
	for _, file := range files {
		examples[file] = read(t, file)
	}
	for _, page := range pages() {
		for i, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(read(t, page), -1) {
			if examples[fmt.Sprint(page, " block ", i+1)] = block[1]; !strings.Contains(block[1], "apiVersion:") {
				examples[fmt.Sprint(page, " block ", i+1)] = "apiVersion: nodeboot/v1\n" + block[1]
			}
		}
	}
	schema, checked := configSchema(t), 0
	for name, text := range examples {
		docs, _, err := config.Split(name, "", []byte(text))
		if len(docs) == 0 && err == nil {
			continue // for another program
		}
		checked++
		if err := matchSchema(schema, docs[0].Text); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		docs, _ = config.Gather(t.Context(), docs, nil, func(context.Context, *config.Config, config.Source) ([]byte, error) {
			return nil, config.ErrSkip
		})
		if _, err := config.Merge(docs, nil); err != nil {
			t.Error(err)
		}
	}
	if checked < 3 || matchSchema(schema, "apiVersion: nodeboot/v1\nactions: {preinstall: [{skript: a}]}") == nil {
		t.Errorf("%d examples were checked, or the schema takes anything", checked)
	}
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	for _, page := range pages() {
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)(#[^)]*)?\)`).FindAllStringSubmatch(read(t, page), -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), link[1])); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
}

// The rules of architecture.md.
func TestImportsFlowOneWay(t *testing.T) {
	const module = "github.com/nodeboot/nodeboot/"
	for pkg, forbidden := range map[string][]string{
		"bootstrap":    {module + "agent", module + "fetch", module + "actions", module + "systemd"},
		"agent/config": {module + "fetch", module + "actions", module + "internal/shared/cloud", "net/http\n", "k8s.io"},
		"fetch":        {module + "agent"},
		"actions":      {module + "agent"},
		"internal/...": {module + "agent\n"},
		"cmd/nodeboot": {module + "internal/testing/world", "gofakes3", "service/ec2", "k8s.io/client-go/kubernetes"},
	} {
		deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", module+pkg).Output()
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range forbidden {
			if strings.Contains(string(deps), name) {
				t.Errorf("%s depends on %s", pkg, name)
			}
		}
	}
}
