package config

import (
	"bytes"
	"encoding/json"
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/nodeboot/nodeboot/internal/shared/printable"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

// Rendering is a config as one node gets it, for people to read: merged, expanded, and without what does not apply.
// Secrets, outputs and facts that are not known stay references. Credentials in the config itself are hidden.
type Rendering struct{ tree *node }

// Render returns the Rendering of a valid config.
func Render(c *Config) Rendering {
	d := newDecoder(nil)
	d.scope = c.scope
	d.scope.partial = true // what a step is after may not apply
	d.shown = map[*node]shownScalar{}
	d.shownFrom = c.top
	d.decode(c.applying, reflect.ValueOf(new(document)).Elem(), wholeDocument)
	return Rendering{rendered(c.applying, "", d.shown)}
}

type shownScalar struct {
	text     string
	isString bool
}

func showScalar(d *decoder, n *node, f field, decoded reflect.Value) shownScalar {
	isTyped := decoded.CanFloat() || decoded.Kind() == reflect.Bool || decoded.Kind() == reflect.Int
	if isTyped && !d.unknown[n] {
		return shownScalar{text: fmt.Sprint(decoded.Interface())}
	}
	if f.has(verbatim) {
		return shownScalar{n.text, true}
	}
	var text strings.Builder
	copied := 0
	for _, p := range findPlaceholders(n.text) {
		value, known, err := d.scope.valueOf(p, n.text, f.has(isURL) || f.has(isSource))
		if known && err == nil && p.prefix != "secret" {
			text.WriteString(n.text[copied:p.start] + strings.ReplaceAll(value, "$(", "$$("))
			copied = p.end
		}
	}
	shown := text.String() + n.text[copied:]
	if f.has(isSource) {
		shown, _ = resolve(shown, Text(shownLocation(n.doc.Location, d.shownFrom)))
	}
	return shownScalar{shown, true}
}

// shownLocation keeps a local document relative to the top one, or two checkouts of one config would differ.
func shownLocation(document, top Text) string {
	if !document.IsLocal() || !top.IsLocal() {
		return document.String()
	}
	relative, err := filepath.Rel(filepath.Dir(string(top)), string(document))
	if err != nil {
		return document.String()
	}
	return relative
}

// rendered returns a copy of a tree in which quoted marks the strings. It is nil where nothing is left to say.
func rendered(n *node, path string, shown map[*node]shownScalar) *node {
	value, isShown := shown[n]
	if saysNothing(n, path) && !isShown || isDisabled(n, shown) || path == ".include" {
		return nil
	}
	copied := &node{kind: n.kind, text: n.text, null: n.isUnset(), quoted: true}
	if isShown {
		copied = &node{text: value.text, quoted: value.isString}
	}
	for _, e := range n.entries {
		isUnsetAtTop := path == ".env" && e.value.isUnset()
		if value := rendered(e.value, path+"."+e.key, shown); value != nil && !isUnsetAtTop {
			copied.entries = append(copied.entries, entry{key: e.key, value: value})
		}
	}
	for _, item := range n.items {
		if value := rendered(item, path, shown); value != nil {
			copied.items = append(copied.items, value)
		}
	}
	if n.kind != scalar && len(copied.entries)+len(copied.items) == 0 && !mattersWhenEmpty(path) {
		return nil
	}
	return copied
}

// saysNothing is true of a null, but for that in a script's env, which takes a variable away.
func saysNothing(n *node, path string) bool {
	return n.null && !strings.Contains(path, ".env.")
}

func mattersWhenEmpty(path string) bool {
	return path == ".join.eks" || path == ".host.cfnconfig" || strings.HasSuffix(path, ".after")
}

func isDisabled(step *node, shown map[*node]shownScalar) bool {
	return shown[step.get("disabled")] == shownScalar{text: "true"}
}

// visible returns the text of a scalar without the credentials that it may hold.
func visible(n *node, path string) string {
	if n.quoted && !n.null && isLiteralCredential(path, n) {
		return "REDACTED"
	}
	return redact.Credentials(n.text)
}

// JSON returns the Rendering as one indented object.
func (r Rendering) JSON() []byte {
	var text bytes.Buffer
	_ = json.Indent(&text, renderJSON(r.tree, ""), "", "  ") // the input is valid JSON
	return append(text.Bytes(), '\n')
}

func renderJSON(n *node, path string) []byte {
	var members [][]byte
	for _, e := range n.entries {
		members = append(members, slices.Concat(marshal(e.key), []byte(": "), renderJSON(e.value, path+"."+e.key)))
	}
	for _, item := range n.items {
		members = append(members, renderJSON(item, path))
	}
	joined := bytes.Join(members, []byte(", "))
	switch {
	case n.kind == mapping:
		return fmt.Appendf(nil, "{%s}", joined)
	case n.kind == list:
		return fmt.Appendf(nil, "[%s]", joined)
	case n.null:
		return []byte("null")
	case n.quoted:
		return printable.JSON(marshal(visible(n, path)))
	}
	return []byte(n.text)
}

// YAML returns the Rendering as one document.
func (r Rendering) YAML() []byte {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	_ = encoder.Encode(renderYAML(r.tree, "")) // text always encodes
	_ = encoder.Close()
	return text.Bytes()
}

func renderYAML(n *node, path string) *yaml.Node {
	kinds := map[kind]yaml.Kind{scalar: yaml.ScalarNode, mapping: yaml.MappingNode, list: yaml.SequenceNode}
	out := &yaml.Node{Kind: kinds[n.kind]}
	for _, e := range n.entries {
		out.Content = append(out.Content, yamlString(e.key), renderYAML(e.value, path+"."+e.key))
	}
	for _, item := range n.items {
		out.Content = append(out.Content, renderYAML(item, path))
	}
	if n.kind == scalar && n.quoted && !n.null {
		return yamlString(visible(n, path))
	}
	out.Value = n.text
	return out
}

func yamlString(text string) *yaml.Node {
	out := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text}
	if printable.Text(text) != text {
		out.Style = yaml.DoubleQuotedStyle // which has escapes
	}
	return out
}
