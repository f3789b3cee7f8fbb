package config

import (
	"crypto/sha256"
	"fmt"
	"iter"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/nodeboot/nodeboot/internal/shared/userdata"
)

const (
	// APIVersion is the version of the config that this release reads.
	APIVersion = "nodeboot/v1"
	// MaxUserData bounds the bytes that Split takes.
	MaxUserData = userdata.MaxSize

	maxDocument = 1 << 20
)

// Document is one YAML or JSON document that is meant for nodeboot. It may still be broken.
type Document struct {
	// Name and Line say where the document starts, for messages.
	Name string `json:"name"`
	Line int    `json:"line"`
	// Indent is how many columns its lines have lost.
	Indent int `json:"indent,omitempty"`
	// Location is the path or URL against which relative sources resolve. User data has none.
	Location Text   `json:"location,omitempty"`
	Text     string `json:"text"`
	// SHA256 is that of the whole input that it was found in. The first release has saved none.
	SHA256 string `json:"sha256,omitempty"`
	// HasOutputs says that $(steps...) is a reference in it. It is text in the documents that the first release has saved.
	HasOutputs bool `json:"has-outputs,omitempty"`
	// Unread stands for an include that was skipped, and which may supply what the others lack.
	Unread bool `json:"-"`
	// Branch is set for a document that only some nodes include, where it is not known whether this one does.
	// It starts with the Branch of the document that includes it.
	Branch string `json:"-"`
	// IsPolicy marks a Policy, of which only the key enforce is a layer.
	IsPolicy bool `json:"-"`
}

// Split finds nodeboot's documents in user data or a file, and describes what
// else it holds. With an error, it returns the documents that could be read.
func Split(name string, location Text, data []byte) (ours []Document, others []string, err error) {
	parts, unreadable := userdata.Parts(name, data)
	s := splitter{location: location}
	content := s.split(name, data, parts, unreadable)
	return content.Documents, content.Others, content.Invalid
}

// split sorts some parts of data. unreadable says why there may be more.
func (s *splitter) split(name string, data []byte, parts []userdata.Part, unreadable error) Content {
	if unreadable != nil {
		for line := range strings.Lines(unreadable.Error()) {
			s.found = append(s.found, Finding{Message: strings.TrimSpace(line)})
		}
	}
	s.sha256 = fmt.Sprintf("%x", sha256.Sum256(data))
	for _, part := range parts {
		s.add(part)
		if len(s.ours) > maxSteps {
			message := fmt.Sprintf("it has more documents than the limit of %d", maxSteps)
			return Content{Others: s.others, Invalid: Findings{{File: name, Message: message}}}
		}
	}
	if len(s.ours) > 0 {
		s.found.add(s.strays...)
	}
	return Content{Documents: s.ours, Sources: s.sources, Others: s.others, Invalid: s.found.orNil()}
}

// splitter sorts the documents of one input.
type splitter struct {
	location Text
	sha256   string
	ours     []Document
	others   []string
	found    Findings
	// strays are about documents that have our keys and no apiVersion. They count only beside one that has it.
	strays Findings
	// sources are those of ours, if listsSources is set. That spares a second parse.
	listsSources bool
	sources      []NamedSource
}

func (s *splitter) add(part userdata.Part) {
	text, width := withoutShebang(part.Text)
	part.Indent += width
	if kind := otherProgram(text); kind != "" {
		if ourVersionLine().MatchString(text) && !hereDocument().MatchString(text) {
			kind += ", in which a line with apiVersion: " + APIVersion + " is only text"
		}
		s.others = addDescription(s.others, kind)
		return
	}
	for line, text := range yamlDocuments(withoutJSONComments(text)) {
		doc := Document{Name: part.Name, Line: line, Indent: part.Indent, Location: s.location, Text: text}
		doc.SHA256 = s.sha256
		doc.HasOutputs = true
		if len(s.ours) > maxSteps {
			return
		}
		root := doc.ourRoot()
		if root == nil {
			s.others = addDescription(s.others, describe(part, text))
			s.checkStray(part, &doc)
			continue
		}
		s.ours = append(s.ours, doc)
		s.found.add(unrenderedJinja(part, &doc)...)
		if s.listsSources {
			s.sources = append(s.sources, sourcesIn(root)...)
		}
	}
}

// checkStray looks at a document that is not ours, and may have been meant to be.
func (s *splitter) checkStray(part userdata.Part, doc *Document) {
	key := firstOwnKey().FindStringIndex(doc.Text)
	isCloudInits := strings.HasPrefix(part.ContentType, "text/cloud-") || strings.Contains(doc.Text, "#cloud-config")
	if key == nil || isCloudInits || anyVersion().MatchString(doc.Text) {
		return
	}
	line := doc.Line + strings.Count(doc.Text[:key[0]], "\n")
	finding := position{doc, line, 1 + doc.Indent}.finding(
		"this document has keys of nodeboot's, and would be ignored: start it with apiVersion: %s", APIVersion)
	if strings.Contains(part.ContentType, "nodeboot") {
		s.found.add(finding)
	} else if hasOurShape(doc) {
		s.strays.add(finding)
	}
}

// hasOurShape goes by the keys of the first two levels, since netplan has a network too, and Compose has services.
func hasOurShape(doc *Document) bool {
	root, found := doc.parse()
	if len(found) > 0 || root == nil {
		return false
	}
	return slices.ContainsFunc(fieldsOf(reflect.TypeFor[document]()), func(top field) bool {
		value := root.get(top.key)
		return value != nil && fitsSection(value, top.typ)
	})
}

func fitsSection(value *node, section reflect.Type) bool {
	switch section.Kind() {
	case reflect.Pointer:
		return fitsSection(value, section.Elem())
	case reflect.Slice:
		return value.kind == list
	case reflect.Map:
		return value.kind == mapping
	case reflect.Struct:
		isInValue := func(inner field) bool { return value.get(inner.key) != nil }
		return value.kind == mapping && (len(value.entries) == 0 || slices.ContainsFunc(fieldsOf(section), isInValue))
	default:
		return value.kind == scalar
	}
}

var (
	anyVersion  = lazyRegexp(`(?m)(^|[{,]\s*)["']?apiVersion["']?:`)
	firstOwnKey = sync.OnceValue(func() *regexp.Regexp {
		var keys []string
		for _, f := range fieldsOf(reflect.TypeFor[document]()) {
			keys = append(keys, f.key)
		}
		return regexp.MustCompile(`(?m)^(\{\s*)?["']?(` + strings.Join(keys, "|") + `)["']?:`)
	})
)

// addDescription adds to a short list without duplicates.
func addDescription(descriptions []string, description string) []string {
	const limit = 10
	if description == "" || len(descriptions) >= limit || slices.Contains(descriptions, description) {
		return descriptions
	}
	return append(descriptions, description)
}

func lazyRegexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

// yamlDocuments splits a stream at its markers, so that a broken document affects
// no other. It yields the number of each one's first line, and its text.
func yamlDocuments(stream string) iter.Seq2[int, string] {
	// cursor is a byte offset in the stream, and the number of its line.
	type cursor struct{ offset, line int }
	return func(yield func(int, string) bool) {
		start := cursor{line: 1}
		current := start
		for line := range strings.Lines(stream) {
			next := cursor{offset: current.offset + len(line), line: current.line + 1}
			withoutBOM := strings.TrimPrefix(line, "\ufeff")
			opens, closes := isMarker(withoutBOM, "---"), isMarker(withoutBOM, "...")
			if opens || closes {
				if !yield(start.line, stream[start.offset:current.offset]) {
					return
				}
				start = next
			}
			if opens { // the marker is part of the document that it opens
				start = cursor{offset: next.offset - len(withoutBOM), line: current.line}
			}
			current = next
		}
		yield(start.line, stream[start.offset:])
	}
}

func isMarker(line, marker string) bool {
	rest, ok := strings.CutPrefix(line, marker)
	return ok && (rest == "" || strings.ContainsAny(rest[:1], " \t\n"))
}
