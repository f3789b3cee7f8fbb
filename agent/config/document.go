package config

import (
	"fmt"
	"iter"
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
	// Location is the path or URL against which relative sources resolve. User data has none.
	Location Text   `json:"location,omitempty"`
	Text     string `json:"text"`
	// Unread stands for an include that was skipped, and which may supply what the others lack.
	Unread bool `json:"-"`
	// Branch is set for a document that only some nodes include, where it is not known whether this one does.
	// It starts with the Branch of the document that includes it.
	Branch string `json:"-"`
}

// Split finds nodeboot's documents in user data or a file, and describes what
// else it holds. With an error, it returns the documents that could be read.
func Split(name string, location Text, data []byte) (ours []Document, others []string, err error) {
	parts, err := userdata.Parts(name, data)
	var found Findings
	if err != nil {
		for line := range strings.Lines(err.Error()) {
			found = append(found, Finding{Message: strings.TrimSpace(line)})
		}
	}
	for _, part := range parts {
		if kind := otherProgram(part.Text); kind != "" {
			others = addDescription(others, kind)
			continue
		}
		for line, text := range yamlDocuments(part.Text) {
			doc := Document{Name: part.Name, Line: line, Location: location, Text: text}
			if !doc.isOurs() {
				others = addDescription(others, describe(part, text))
				continue
			}
			ours = append(ours, doc)
			if len(ours) > maxSteps {
				message := fmt.Sprintf("it has more documents than the limit of %d", maxSteps)
				return nil, others, Findings{{File: name, Message: message}}
			}
		}
	}
	return ours, others, found.orNil()
}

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
