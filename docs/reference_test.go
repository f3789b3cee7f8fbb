package docs_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
)

// This file generates reference.md. It reads the config's structs, since the
// JSON Schema does not tell a size or a path from any other string.

// document mirrors the top level, which the config package does not export.
type document struct {
	APIVersion string           `key:"apiVersion,required"`
	Include    []config.Include `key:"include"`
	config.Config
}

// key is a key of the config, as the tags of its field declare it.
type key struct {
	name    string
	typ     reflect.Type
	options []string
	oneOf   []string
	doc     string
}

func (k key) has(option string) bool { return slices.Contains(k.options, option) }

// keysOf returns the keys of a struct, sorted by name.
func keysOf(t reflect.Type) []key {
	var keys []key
	for _, field := range reflect.VisibleFields(t) {
		tag := field.Tag.Get("key")
		if tag == "" {
			continue
		}
		words := strings.Split(tag, ",")
		keys = append(keys, key{
			name:    words[0],
			typ:     field.Type,
			options: words[1:],
			oneOf:   strings.Fields(field.Tag.Get("oneof")),
			doc:     field.Tag.Get("doc"),
		})
	}
	slices.SortFunc(keys, func(a, b key) int { return strings.Compare(a.name, b.name) })
	return keys
}

// topLevelKeys returns the keys of document with their descriptions, and checks them against the schema.
func topLevelKeys(t *testing.T) []key {
	var schema struct {
		Properties map[string]struct{ Description string }
	}
	if err := json.Unmarshal(config.Schema(), &schema); err != nil {
		t.Fatal(err)
	}
	keys := keysOf(reflect.TypeFor[document]())
	var names []string
	for i, k := range keys {
		names = append(names, k.name)
		keys[i].doc = schema.Properties[k.name].Description
	}
	if want := slices.Sorted(maps.Keys(schema.Properties)); !slices.Equal(names, want) {
		t.Fatalf("document has the keys %q, want those of the schema: %q", names, want)
	}
	return keys
}

// shortForm returns the key that a single value in place of a mapping sets.
func shortForm(t reflect.Type) (key, bool) {
	for _, k := range keysOf(t) {
		if k.has("short") {
			return k, true
		}
	}
	return key{}, false
}

// structIn returns the struct that a type is, points to or lists, or nil.
func structIn(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || len(keysOf(t)) == 0 {
		return nil
	}
	return t
}

// legend has ~ for each backquote, which a raw string cannot hold.
const legend = `
## Types

| Type | Value |
|---|---|
| string | Any single value, taken as it is written: ~1.10~ stays ~1.10~. |
| boolean | ~true~ or ~false~. Also ~yes~, ~no~, ~on~ and ~off~. |
| integer | A whole number, 0 or more. |
| ratio | A number above 0 and at most 100, such as ~0.5~. |
| duration | A number with a unit, such as ~90s~, ~10m~ or ~1h30m~. |
| size | A number with a unit, such as ~512Mi~: ~Ki~, ~Mi~, ~Gi~, ~Ti~, or ~K~, ~M~, ~G~, ~T~ for powers of 1000. |
| mode | File permissions in octal, such as ~0644~. |
| path | An absolute path on the node, without ~..~. |
| URL | A URL. The key's description says which kind. |
| location | An ~s3://~, ~gs://~, ~https://~, ~http://~ or ~git::~ URL, or a path. It may be relative to the document. |
| secret | Where a secret is stored: ~ssm:NAME~, ~secretsmanager:NAME~ or ~file:/PATH~, and ~#FIELD~ for one of JSON. |
| taint | ~KEY[=VALUE]:EFFECT~, with the effect ~NoSchedule~, ~PreferNoSchedule~ or ~NoExecute~. |
| unit | The name of a systemd unit. Without a suffix, it is a ~.service~. |
| condition | A mapping from facts to patterns. See [conditions](mixed-fleet.md#conditions). |
| KubeletConfiguration | A mapping with any of the [kubelet's settings](join.md#the-kubelets-settings). |
| list of X | A YAML list, each item an X. |
| map of X | A YAML mapping from names that you choose, each to an X. |
| mapping | A YAML mapping with the keys of the section that the key links to. |
| stage | A manifest, or a list of manifests that are applied together. |
`

const notesLegend = `
| Note | Meaning |
|---|---|
| required | The mapping must have this key, once all layers are merged. |
| short form | A single value in place of the whole mapping sets this key. |
| updatable | An [update](updates.md) applies changes to this key and to all keys under it. It applies no others. |
`

// typeNames has the name of every scalar type, and of the mappings that are items of a list.
var typeNames = map[reflect.Type]string{
	reflect.TypeFor[string]():        "string",
	reflect.TypeFor[config.Text]():   "string",
	reflect.TypeFor[bool]():          "boolean",
	reflect.TypeFor[int]():           "integer",
	reflect.TypeFor[float64]():       "ratio",
	reflect.TypeFor[time.Duration](): "duration",
	reflect.TypeFor[config.Size]():   "size",
	reflect.TypeFor[config.Mode]():   "mode",
	reflect.TypeFor[config.Path]():   "path",
	reflect.TypeFor[config.Secret](): "secret",
	reflect.TypeFor[config.Taint]():  "taint",
	reflect.TypeFor[config.Unit]():   "unit",
	reflect.TypeFor[config.CIDR]():   "CIDR block",
	reflect.TypeFor[config.Extra]():  "mapping",
	reflect.TypeFor[*config.When]():  "condition",

	reflect.TypeFor[[]config.Manifest]():    "stage",
	reflect.TypeFor[config.Certificate]():   "certificate",
	reflect.TypeFor[config.Check]():         "check",
	reflect.TypeFor[config.File]():          "file",
	reflect.TypeFor[config.HostEntry]():     "host entry",
	reflect.TypeFor[config.Image]():         "image",
	reflect.TypeFor[config.Manifest]():      "manifest",
	reflect.TypeFor[config.Registry]():      "registry",
	reflect.TypeFor[config.Reporter]():      "reporter",
	reflect.TypeFor[config.KubeletConfig](): "KubeletConfiguration",
	reflect.TypeFor[config.Module]():        "module",
	reflect.TypeFor[config.Mount]():         "mount",
	reflect.TypeFor[config.Include]():       "include",
	reflect.TypeFor[config.Step]():          "script",
	reflect.TypeFor[config.Storage]():       "volume",
}

func plural(name string) string {
	if stem, ok := strings.CutSuffix(name, "y"); ok {
		return stem + "ies"
	}
	return name + "s"
}

const topLevel = "Top level"

// referencePage collects the sections of the reference, one for each mapping.
type referencePage struct {
	t *testing.T
	// level starts each heading.
	level    string
	sections strings.Builder
	// sectionOf holds the heading under which the keys of each struct are listed.
	sectionOf map[reflect.Type]string
	updatable []string
	// shared are left out of every section.
	shared []key
}

func reference(t *testing.T) string {
	page := &referencePage{t: t, level: "##", sectionOf: map[reflect.Type]string{}}
	page.updatable = config.UpdatableKeys()
	page.addSection(topLevel, topLevelKeys(t))
	return strings.ReplaceAll(legend, "~", "`") + page.namedMappings() + notesLegend + page.sections.String()
}

// clusterKeys is the end of cluster.md. The keys that the three clouds share have one table.
func clusterKeys(t *testing.T) string {
	page := &referencePage{t: t, level: "###", sectionOf: map[reflect.Type]string{}}
	page.shared = keysOf(reflect.TypeFor[config.CloudSettings]())
	page.addSection(topLevel, keysOf(reflect.TypeFor[config.ClusterFile]()))
	shared := page.shared
	page.shared = nil
	page.addSection("Under eks, gke and aks alike", shared)
	return page.sections.String()
}

// namedMappings returns the legend's rows for the mappings that have a name.
func (p *referencePage) namedMappings() string {
	var rows []string
	for t, heading := range p.sectionOf {
		name, named := typeNames[t]
		if !named {
			continue
		}
		value := "A mapping with the keys of " + link(heading, heading)
		if short, ok := shortForm(t); ok {
			value += ", or only the value of `" + short.name + "`"
		}
		rows = append(rows, fmt.Sprintf("| %s | %s. |\n", name, value))
	}
	slices.Sort(rows)
	return strings.Join(rows, "")
}

func link(text, heading string) string {
	anchor := strings.ToLower(strings.ReplaceAll(heading, ".", ""))
	return fmt.Sprintf("[`%s`](#%s)", text, anchor)
}

func pathOf(heading string, k key) string {
	if heading == topLevel {
		return k.name
	}
	return heading + "." + k.name
}

// addSection adds the table of a mapping, and then the sections of the mappings in it.
func (p *referencePage) addSection(heading string, keys []key) {
	fmt.Fprintf(&p.sections, "\n%s %s\n\n| Key | Type | Notes | Meaning |\n|---|---|---|---|\n", p.level, heading)
	keys = slices.DeleteFunc(keys, func(k key) bool {
		return slices.ContainsFunc(p.shared, func(shared key) bool { return shared.doc == k.doc })
	})
	for _, k := range keys {
		p.addRow(pathOf(heading, k), k)
	}
	for _, k := range keys {
		inner := structIn(k.typ)
		if inner == nil {
			continue
		}
		path := pathOf(heading, k)
		if first, listed := p.sectionOf[inner]; listed {
			fmt.Fprintf(&p.sections, "\n%s %s\n\nThe same keys as %s.\n", p.level, path, link(first, first))
			continue
		}
		p.sectionOf[inner] = path
		p.addSection(path, keysOf(inner))
	}
}

func (p *referencePage) addRow(path string, k key) {
	name := "`" + k.name + "`"
	if structIn(k.typ) != nil {
		name = link(k.name, path)
	}
	var notes []string
	if k.has("required") {
		notes = append(notes, "required")
	}
	if k.has("short") {
		notes = append(notes, "short form")
	}
	if slices.Contains(p.updatable, path) {
		notes = append(notes, "updatable")
	}
	meaning := strings.ReplaceAll(k.doc, "$(", `\$(`)
	fmt.Fprintf(&p.sections, "| %s | %s | %s | %s |\n", name, p.typeOf(k), strings.Join(notes, ", "), meaning)
}

// typeOf names the type of a key in the words of the legend.
func (p *referencePage) typeOf(k key) string {
	switch {
	case len(k.oneOf) > 0:
		return "one of `" + strings.Join(k.oneOf, "`, `") + "`"
	case k.has("source"):
		return "location"
	case k.has("url"):
		return "URL"
	case k.has("single") && k.name != "when":
		item := k.typ
		for item.Kind() == reflect.Slice || item.Kind() == reflect.Pointer {
			item = item.Elem()
		}
		return p.nameOf(item) + " or " + p.nameOf(k.typ)
	default:
		return p.nameOf(k.typ)
	}
}

func (p *referencePage) nameOf(t reflect.Type) string {
	if name, ok := typeNames[t]; ok {
		return name
	}
	switch t.Kind() {
	case reflect.Pointer:
		return p.nameOf(t.Elem())
	case reflect.Slice:
		return "list of " + plural(p.nameOf(t.Elem()))
	case reflect.Map:
		return "map of " + plural(p.nameOf(t.Elem()))
	case reflect.Struct:
		if short, ok := shortForm(t); ok {
			return p.typeOf(short) + " or mapping"
		}
		return "mapping"
	default:
		p.t.Fatalf("%s has no name in the reference: add it to typeNames and to the legend", t)
		return ""
	}
}
