package lock

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/controller/signing"
)

// This file edits the text in place, since encoding the YAML anew would move its comments and change its quotes.

const digestKey = "sha256"

// edit replaces a range of bytes.
type edit struct {
	start, end int
	text       string
}

// writePins reads its result back. The error says what to write by hand, where the YAML is too unusual.
func writePins(draft signing.Draft, pins []pin) (string, error) {
	var edits []edit
	for _, doc := range draft.Documents {
		e := editor{text: draft.Text, doc: doc}
		root := e.parse()
		for _, p := range pins {
			edits = append(edits, e.editsFor(root, p)...)
		}
	}
	slices.SortFunc(edits, func(a, b edit) int { return cmp.Compare(b.start, a.start) })
	text := draft.Text
	for _, e := range slices.Compact(edits) {
		text = text[:e.start] + e.text + text[e.end:]
	}
	return text, checkWritten(draft, text, pins)
}

// checkWritten holds the sources of the new text against those of the draft, in their order.
func checkWritten(draft signing.Draft, text string, pins []pin) error {
	docs, _, _ := config.Split(draft.Name, draft.Documents[0].Location, []byte(text))
	before, after := config.SourcesOf(draft.Documents), config.SourcesOf(docs)
	var errs []error
	for i, source := range before {
		want := source
		if at := slices.IndexFunc(pins, func(p pin) bool { return p.source == source }); at >= 0 {
			want.SHA256 = pins[at].sha256
			want.Written = cmp.Or(pins[at].written, source.Written)
		}
		if len(after) == len(before) && after[i].SHA256 == want.SHA256 && after[i].Written == want.Written {
			continue
		}
		byHand := digestKey + ": " + want.SHA256
		if want.SHA256 == "" {
			_, ref, _ := strings.Cut(want.Written, "?")
			byHand = "?" + ref
		}
		finding := source.Finding("this YAML cannot be edited safely: write " + byHand + " yourself")
		errs = append(errs, config.Findings{finding})
	}
	return errors.Join(errs...)
}

// editor finds the nodes of one document in the whole text.
type editor struct {
	text string
	doc  config.Document
}

func (e editor) parse() *yaml.Node {
	text := e.doc.Text
	if json.Valid([]byte(text)) {
		text = strings.ReplaceAll(text, "\t", " ")
	}
	var root yaml.Node
	_ = yaml.Unmarshal([]byte(text), &root) // checkWritten finds that nothing has been edited
	return &root
}

// isAt reports whether a node, or the one that it is an alias of, is the value of a source.
func (e editor) isAt(n *yaml.Node, source config.NamedSource) bool {
	n = cmp.Or(n.Alias, n)
	return n.Kind == yaml.ScalarNode && e.doc.Line-1+n.Line == source.Line && e.doc.Indent+n.Column == source.Column
}

func (e editor) editsFor(root *yaml.Node, p pin) []edit {
	var inMappings, asShorthand []edit
	walk(root, func(n *yaml.Node) {
		if key, value := entryOf(n, p.source.Key); value != nil && e.isAt(value, p.source) {
			inMappings = append(inMappings, e.editMapping(n, key, value, p)...)
		}
		if n.Alias == nil && n.Anchor == "" && e.isAt(n, p.source) {
			asShorthand = e.editShorthand(n, p)
		}
	})
	if inMappings != nil {
		return inMappings
	}
	return asShorthand
}

func walk(n *yaml.Node, visit func(*yaml.Node)) {
	visit(n)
	for _, child := range n.Content {
		walk(child, visit)
	}
}

func entryOf(mapping *yaml.Node, name string) (key, value *yaml.Node) {
	for pair := range slices.Chunk(mapping.Content, 2) {
		if mapping.Kind == yaml.MappingNode && pair[0].Value == name {
			return pair[0], pair[1]
		}
	}
	return nil, nil
}

// editShorthand turns a bare URL into a mapping.
func (e editor) editShorthand(value *yaml.Node, p pin) []edit {
	if p.written != "" {
		return e.replace(value, strconv.Quote(p.written))
	}
	start, end, ok := e.span(value)
	if !ok {
		return nil
	}
	source := e.text[start:end]
	if value.Style == 0 && strings.ContainsAny(source, ",[]{}?") {
		source = strconv.Quote(source)
	}
	if json.Valid([]byte(e.doc.Text)) {
		return e.replace(value, fmt.Sprintf(`{%q: %s, %q: %q}`, p.source.Key, source, digestKey, p.sha256))
	}
	return e.replace(value, fmt.Sprintf("{%s: %s, %s: %s}", p.source.Key, source, digestKey, p.sha256))
}

func (e editor) editMapping(mapping, key, value *yaml.Node, p pin) []edit {
	if p.written != "" {
		return e.replace(value, strconv.Quote(p.written))
	}
	name, digest := digestKey, p.sha256
	if key.Style == yaml.DoubleQuotedStyle { // as in JSON
		name, digest = strconv.Quote(name), strconv.Quote(digest)
	}
	oldKey, old := entryOf(mapping, digestKey)
	if old != nil && old.Value == "" && old.Style == 0 { // a key that waits for its value
		at := e.offset(oldKey) + len(name+":")
		return []edit{{at, at, " " + digest}}
	}
	if old != nil {
		return e.replace(old, digest)
	}
	before := e.text[e.lineStart(key):e.offset(key)]
	if mapping.Style&yaml.FlowStyle == 0 {
		indent := utf8.RuneCountInString(before)
		at := e.endOfEntry(key, indent)
		return []edit{{at, at, "\n" + strings.Repeat(" ", indent) + name + ": " + digest}}
	}
	_, at, ok := e.span(value)
	switch {
	case !ok:
		return nil
	case strings.TrimSpace(before) == "": // one key to a line
		return []edit{{at, at, ",\n" + before + name + ": " + digest}}
	}
	return []edit{{at, at, ", " + name + ": " + digest}}
}

func (e editor) replace(value *yaml.Node, text string) []edit {
	start, end, ok := e.span(value)
	if !ok {
		return nil
	}
	return []edit{{start, end, text}}
}

var quoted = regexp.MustCompile(`^("(\\.|[^"\\])*"|'(''|[^'])*')`)

// span returns the bytes of an alias, or of a scalar that is quoted or stands on one line.
func (e editor) span(value *yaml.Node) (start, end int, ok bool) {
	start = e.offset(value)
	written := value.Value
	switch {
	case value.Kind == yaml.AliasNode:
		written = "*" + value.Value
	case value.Style != 0:
		written = quoted.FindString(e.text[start:])
	}
	return start, start + len(written), written != "" && strings.HasPrefix(e.text[start:], written)
}

// endOfEntry returns the end of the last line of a key's value, in a block whose keys have some indent.
func (e editor) endOfEntry(key *yaml.Node, indent int) int {
	start := e.lineStart(key)
	at, end := start, start
	for line := range strings.Lines(e.text[start:]) {
		content := strings.TrimSpace(line)
		isDeeper := strings.HasPrefix(line, strings.Repeat(" ", indent+1))
		switch {
		case at == start || isDeeper && content != "":
			end = at + len(strings.TrimSuffix(line, "\n"))
		case content != "":
			return end
		}
		at += len(line)
	}
	return end
}

func (e editor) lineStart(n *yaml.Node) int {
	start := 0
	for range e.doc.Line - 1 + n.Line - 1 {
		start += strings.IndexByte(e.text[start:], '\n') + 1
	}
	return start
}

// offset counts characters, as the parser does for a column.
func (e editor) offset(n *yaml.Node) int {
	at := e.lineStart(n)
	for range e.doc.Indent + n.Column - 1 {
		_, size := utf8.DecodeRuneInString(e.text[at:])
		at += size
	}
	return at
}
