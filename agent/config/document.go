package config

import (
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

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
	note := func(what string) {
		if what != "" && len(others) < 10 && !slices.Contains(others, what) {
			others = append(others, what)
		}
	}
	for _, part := range parts {
		if kind := otherProgram(part.Text); kind != "" {
			note(kind)
			continue
		}
		for line, text := range yamlDocuments(part.Text) {
			doc := Document{Name: part.Name, Line: line, Location: location, Text: text}
			if !doc.isOurs() {
				note(describe(part, text))
			} else if ours = append(ours, doc); len(ours) > maxSteps {
				return nil, others, Findings{{File: name, Message: fmt.Sprintf("it has more documents than the limit of %d", maxSteps)}}
			}
		}
	}
	return ours, others, found.orNil()
}

// otherProgram recognises parts that are not YAML, and so may hold anything, a config of ours too.
func otherProgram(text string) string {
	for prefix, kind := range map[string]string{
		"#!": "a script", "<powershell>": "a script", "<script>": "a script",
		"#cloud-boothook": "a cloud-init boothook", "#part-handler": "a cloud-init part handler",
	} {
		if strings.HasPrefix(strings.TrimLeft(text, " \t\n"), prefix) {
			return kind
		}
	}
	if before, _, ok := strings.Cut(text, "nodeboot/"); ok && hereDocument().MatchString(before) {
		return "a script"
	}
	return ""
}

var (
	// hereDocument is a shell command at the margin. In YAML, scripts are indented or follow a key.
	hereDocument = lazyRegexp(`(?m)^[\w/]+ [^\n]*<<-? ?['"\\]?\w`)
	// claim is the line by which a document that does not parse shows that it was meant for us.
	claim        = lazyRegexp(`(?im)^[\pZ\t{]*["'“]?api[-_ ]?version["'”]?[\pZ\s]*[:=][\pZ\s]*["'“]?nodeboot/`)
	foreignClaim = lazyRegexp(`(?m)^apiVersion: *["']?([\w./-]{1,60})`)
)

func lazyRegexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

// yamlDocuments cuts a stream at its markers, so that a broken document spoils
// no other. It yields the number of each one's first line, and its text.
func yamlDocuments(stream string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		start, startLine, at, number := 0, 1, 0, 1
		for line := range strings.Lines(stream) {
			marker := strings.TrimPrefix(line, "\ufeff")
			if isMarker(marker, "---") || isMarker(marker, "...") {
				if !yield(startLine, stream[start:at]) {
					return
				}
				if start, startLine = at+len(line)-len(marker), number; marker[0] == '.' {
					start, startLine = at+len(line), number+1
				}
			}
			at, number = at+len(line), number+1
		}
		yield(startLine, stream[start:])
	}
}

func isMarker(line, marker string) bool {
	rest, ok := strings.CutPrefix(line, marker)
	return ok && (rest == "" || strings.ContainsAny(rest[:1], " \t\n"))
}

func (d *Document) isOurs() bool {
	if !strings.Contains(d.Text, "nodeboot") {
		return false
	}
	if root, found := d.parse(); len(found) == 0 && root.kind == mapping {
		// A misspelt key is a broken document of ours, not somebody else's.
		return slices.ContainsFunc(root.entries, func(e entry) bool {
			return claim().MatchString(e.key + ": " + e.value.text)
		})
	}
	if strings.HasPrefix(strings.TrimSpace(d.Text), "#cloud-config") || foreignClaim().MatchString(d.Text) {
		return ownsMargin(d.Text)
	}
	oneLineJSON := strings.HasPrefix(strings.TrimSpace(d.Text), "{") && strings.Contains(d.Text, `"nodeboot/`)
	return oneLineJSON || claim().MatchString(d.Text)
}

// ownsMargin reports whether the apiVersion at the margin, as against one in a nested text, is ours.
func ownsMargin(text string) bool {
	match := foreignClaim().FindStringSubmatch(text)
	return match != nil && strings.HasPrefix(match[1], "nodeboot/")
}

// describe names a document that is not ours, without quoting what may be secret.
func describe(part userdata.Part, text string) string {
	blank := true
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" && line != "---" && line[0] != '#' && line[0] != '%' {
			blank = false
			break
		}
	}
	switch start := strings.TrimSpace(text); {
	case strings.HasPrefix(start, "#cloud-config"), strings.HasPrefix(start, "## template:"):
		return "a cloud-config"
	case strings.HasPrefix(start, "#include"):
		return "a cloud-init include list"
	case blank:
		return ""
	case !utf8.ValidString(text):
		return "binary data"
	}
	if match := foreignClaim().FindStringSubmatch(text); match != nil {
		return "a document of " + match[1]
	}
	if part.ContentType != "" {
		return fmt.Sprintf("a part of type %.60s without apiVersion: %s", part.ContentType, APIVersion)
	}
	return "text without apiVersion: " + APIVersion
}
