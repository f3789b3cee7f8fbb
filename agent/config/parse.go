package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/nodeboot/nodeboot/internal/shared/userdata"
)

// Aliases can make a small document stand for an enormous one.
const (
	maxValues   = 200_000
	maxExpanded = 16 << 20
	maxNesting  = 64
)

// parse reads a document. Where it is broken, the node holds the top-level
// keys that are valid on their own, so that the failure can still be reported.
func (d *Document) parse() (*node, Findings) {
	if len(d.Text) > maxDocument {
		whole := position{doc: d, line: d.Line, column: 1}
		return d.salvage(), Findings{whole.finding("the document is larger than the limit of 1 MiB")}
	}
	root, found := d.parseText(d.Text, d.Line)
	if root == nil {
		root = d.salvage()
	}
	if d.IsPolicy {
		root = cmp.Or(root.get("enforce"), &node{position: root.position, kind: mapping})
	}
	return root, found
}

// parseOnlyDocument reads a file that is one document and nothing else, as a policy or a cluster is.
func parseOnlyDocument(path string, data []byte) (*Document, *node, Findings) {
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(userdata.ToUTF8(data)))
	var docs []Document
	for line, text := range yamlDocuments(text) {
		if !isBlank(text) {
			docs = append(docs, Document{Name: path, Line: line, Location: Text(path), Text: text, HasOutputs: true})
		}
	}
	if len(docs) != 1 {
		return nil, nil, Findings{{File: path, Message: fmt.Sprintf("it must hold one document, and has %d", len(docs))}}
	}
	root, found := docs[0].parse()
	return &docs[0], root, found
}

func (d *Document) parseText(text string, firstLine int) (*node, Findings) {
	b := builder{doc: d, offset: firstLine - 1}
	if strings.Contains(text, "! ") {
		for line := range strings.Lines(text) {
			b.lines = append(b.lines, []rune(line))
		}
	}
	if at := strings.IndexFunc(text, isUnreadable); at >= 0 {
		line := text[strings.LastIndexByte(text[:at], '\n')+1 : at]
		place := b.at(strings.Count(text[:at], "\n")+1, utf8.RuneCountInString(line)+1)
		return nil, Findings{place.finding("byte 0x%02x is not text: save the file as UTF-8", text[at])}
	}
	if strings.Count(text, ",")+strings.Count(text, "- ") > maxValues {
		return nil, Findings{b.at(1, 1).finding("the document has more values than the limit of %d", maxValues)}
	}
	var doc yaml.Node
	if err := yaml.Unmarshal([]byte(jsonAsYAML(text)), &doc); err != nil {
		return nil, Findings{b.syntaxFinding(err, text)}
	}
	if len(doc.Content) == 0 {
		return &node{position: b.at(1, 1), kind: mapping}, nil
	}
	root := b.build(doc.Content[0], 0)
	if b.exhausted {
		return nil, Findings{b.at(1, 1).finding(
			"with its aliases, the document exceeds the limit of %d values, 16 MiB or %d levels", maxValues, maxNesting)}
	}
	return root, b.found
}

func isUnreadable(r rune) bool {
	isControl := r < ' ' && r != '\n' && r != '\t' || r == 0x7f
	return isControl || r == utf8.RuneError
}

var jsonEscape = lazyRegexp(`(?i)\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\.`)

// jsonAsYAML rewrites what JSON allows and YAML parsers do not: indentation
// with tabs, and characters escaped as surrogate pairs.
func jsonAsYAML(text string) string {
	if !json.Valid([]byte(text)) {
		return text
	}
	return jsonEscape().ReplaceAllStringFunc(strings.ReplaceAll(text, "\t", " "), func(escape string) string {
		var character string
		if len(escape) > 2 && json.Unmarshal([]byte(`"`+escape+`"`), &character) == nil {
			return character
		}
		return escape
	})
}

// salvage parses, each on its own, the keys that are needed to report the failure.
func (d *Document) salvage() *node {
	root := &node{position: position{doc: d, line: d.Line, column: 1}, kind: mapping}
	for _, key := range append([]string{"include"}, reportingKeys...) {
		text := topLevelBlock(d.Text, key)
		if text == "" || len(text) > maxDocument {
			continue
		}
		if block, found := d.parseText(text, d.Line); len(found) == 0 {
			root = merge(root, block, "")
		}
	}
	return root
}

// topLevelBlock cuts one key and its value out of YAML or JSON that does not parse as a whole.
func topLevelBlock(text, key string) string {
	if _, rest, ok := strings.Cut("\n"+text, "\n"+key+":"); ok {
		if end := nextKey().FindStringIndex(rest); end != nil {
			rest = rest[:end[0]]
		}
		return key + ":" + rest
	}
	var value json.RawMessage
	_, rest, _ := strings.Cut(text, `"`+key+`"`)
	rest, ok := strings.CutPrefix(strings.TrimSpace(rest), ":")
	if !ok || json.NewDecoder(strings.NewReader(rest)).Decode(&value) != nil {
		return ""
	}
	return fmt.Sprintf(`{%q: %s}`, key, value)
}

var nextKey = lazyRegexp(`\n[^\s#-]`)

// builder turns the parser's nodes into ours.
type builder struct {
	// lines is set only for a text that may have an empty tag, of which the parser keeps no trace.
	lines         [][]rune
	doc           *Document
	offset        int
	found         Findings
	values, bytes int
	exhausted     bool
}

func (b *builder) at(line, column int) position {
	return position{doc: b.doc, line: b.offset + max(line, 1), column: max(column, 1) + b.doc.Indent}
}

func (b *builder) syntaxFinding(err error, text string) Finding {
	syntax, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return b.at(1, 1).finding("not valid YAML: %v", err)
	}
	message := syntax.Message
	if start := syntax.ContextMark.Line; start != 0 && start != syntax.Mark.Line {
		message += fmt.Sprintf(" (%s that starts on line %d)", syntax.ContextMsg, b.offset+start)
	}
	return b.at(syntax.Mark.Line, syntax.Mark.Column).finding("not valid YAML: %s", explainSyntax(message, text))
}

var supportedTags = []string{"!!str", "!!int", "!!bool", "!!float", "!!map", "!!seq"}

func (b *builder) build(from *yaml.Node, depth int) *node {
	n := &node{position: b.at(from.Line, from.Column)}
	b.values++
	b.bytes += len(from.Value)
	if b.values > maxValues || b.bytes > maxExpanded || depth > maxNesting {
		b.exhausted = true
	}
	if b.exhausted {
		return n
	}
	if from.Style&yaml.TaggedStyle != 0 && !slices.Contains(supportedTags, from.Tag) {
		b.found.add(n.finding("%s", explainTag(from.Tag)))
	}
	switch from.Kind {
	case yaml.AliasNode:
		return b.build(from.Alias, depth+1)
	case yaml.SequenceNode:
		n.kind = list
		for _, item := range from.Content {
			n.items = append(n.items, b.build(item, depth+1))
		}
	case yaml.MappingNode:
		n.kind = mapping
		n.entries = b.entries(from, depth+1)
	default:
		n.text = from.Value
		n.quoted = from.Style != 0
		n.onlyAnchor = from.Anchor != "" && from.Value == "" && from.Style == 0
		n.null = from.ShortTag() == "!!null"
		n.lostBang = b.startsWithEmptyTag(from)
	}
	return n
}

func (b *builder) startsWithEmptyTag(value *yaml.Node) bool {
	if value.Line < 1 || value.Line > len(b.lines) || value.Column < 1 {
		return false
	}
	line := b.lines[value.Line-1]
	return value.Column < len(line) && line[value.Column-1] == '!' && line[value.Column] == ' '
}

func (b *builder) entries(from *yaml.Node, depth int) []entry {
	var own, inherited []entry
	seen := map[string]position{}
	for pair := range slices.Chunk(from.Content, 2) {
		key, value := b.build(pair[0], depth), b.build(pair[1], depth)
		first, duplicate := seen[key.text]
		switch {
		case key.kind != scalar:
			b.found.add(key.finding("a key must be text: was a template left unrendered?"))
		case pair[0].ShortTag() == "!!merge":
			inherited = append(inherited, b.inheritedEntries(value)...)
		case duplicate:
			b.found.add(key.finding("the key %q is already set on line %d", key.text, first.line))
		default:
			seen[key.text] = key.position
			own = append(own, entry{position: key.position, key: key.text, value: value})
		}
	}
	for _, e := range inherited {
		if _, overridden := seen[e.key]; !overridden {
			seen[e.key] = e.position
			own = append(own, e)
		}
	}
	return own
}

// inheritedEntries returns the entries that the value of a << key brings in.
func (b *builder) inheritedEntries(value *node) []entry {
	var entries []entry
	for _, source := range append(value.items, value) {
		if source.kind == scalar {
			b.found.add(source.finding("<< takes a mapping, or a list of them"))
		}
		entries = append(entries, source.entries...)
	}
	return entries
}
