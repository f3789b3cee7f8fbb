// Package docs_test keeps the manual true: it generates the tables that come
// from the code, and checks every example and link.
package docs_test

import (
	"bytes"
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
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
	for page, table := range map[string]string{
		"reference.md": reference(t),
		"reasons.md":   reasons(),
		"cluster.md":   clusterKeys(t),
	} {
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

func configSchema(t *testing.T) *jsonschema.Schema {
	t.Helper()
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(config.Schema()))
	if err != nil {
		t.Fatal("the schema is not JSON: ", err)
	}
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("schema.json", document); err != nil {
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

var (
	yamlBlock   = regexp.MustCompile("(?s)```yaml\n(.*?)```")
	localLink   = regexp.MustCompile(`\]\(([^):#]*)(#[^)]*)?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	notInAnchor = regexp.MustCompile(`[^\w -]`)
)

// examples returns the example files and the YAML blocks of the pages, by name.
func examples(t *testing.T) map[string]string {
	found := map[string]string{}
	files, _ := filepath.Glob("../examples/*.yaml")
	for _, file := range files {
		found[file] = read(t, file)
	}
	for _, page := range pages() {
		for i, block := range yamlBlock.FindAllStringSubmatch(read(t, page), -1) {
			text := block[1]
			if !strings.Contains(text, "apiVersion:") {
				text = "apiVersion: nodeboot/v1\n" + text
			}
			found[fmt.Sprint(page, " block ", i+1)] = text
		}
	}
	return found
}

func skipInclude(context.Context, *config.Config, config.Source) ([]byte, error) {
	return nil, config.ErrSkip
}

// isOtherKind checks an example that is no node's config.
func isOtherKind(t *testing.T, name, text string) bool {
	var err error
	switch {
	case strings.Contains(text, "\nkind: Policy\n"):
		_, err = config.ParsePolicy(name, []byte(text))
	case strings.Contains(text, "\nkind: Cluster\n"):
		_, err = config.ParseCluster(name, []byte(text), func(string) (string, bool) { return "/value", true })
	default:
		return false
	}
	if err != nil {
		t.Error(err)
	}
	return true
}

func TestEveryExampleIsValid(t *testing.T) {
	schema := configSchema(t)
	checked := 0
	for name, text := range examples(t) {
		if isOtherKind(t, name, text) {
			continue
		}
		docs, _, err := config.Split(name, "", []byte(text))
		if len(docs) == 0 && err == nil {
			continue // for another program
		}
		checked++
		if err := matchSchema(schema, docs[0].Text); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		docs, _ = config.WithIncludes(t.Context(), docs, nil, skipInclude)
		if _, err := config.Merge(docs, nil); err != nil {
			t.Error(err)
		}
	}
	if checked < 3 {
		t.Errorf("checked %d examples, want at least 3", checked)
	}
}

func TestTheSchemaRejectsAnUnknownKey(t *testing.T) {
	const text = "apiVersion: nodeboot/v1\nactions: {preinstall: [{skript: a}]}"
	if err := matchSchema(configSchema(t), text); err == nil {
		t.Errorf("got no error, want one for:\n%s", text)
	}
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	for _, page := range pages() {
		for _, link := range localLink.FindAllStringSubmatch(read(t, page), -1) {
			target := filepath.Join(filepath.Dir(page), cmp.Or(link[1], filepath.Base(page)))
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if anchor := link[2]; anchor != "" && !slices.Contains(anchors(read(t, target)), anchor) {
				t.Errorf("%s: %s has no %s", page, target, anchor)
			}
		}
	}
}

// anchors returns those that GitHub gives the headings of a page.
func anchors(page string) []string {
	var found []string
	for _, match := range heading.FindAllStringSubmatch(page, -1) {
		words := notInAnchor.ReplaceAllString(strings.ToLower(match[1]), "")
		found = append(found, "#"+strings.ReplaceAll(words, " ", "-"))
	}
	return found
}
