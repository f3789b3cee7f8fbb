package config

import (
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/userdata"
)

// This file lets a caller judge the text of an input before any of it is parsed.

// Content is what Split finds in one input.
type Content struct {
	Documents []Document
	// Sources are those that the Documents name. Only SplitVerified lists them.
	Sources []NamedSource
	// Others describes what else the input holds.
	Others []string
	// Invalid is the error of Split.
	Invalid error
}

// Part is one text of an input, out of its wrappings, with LF line ends.
type Part struct {
	Name string
	Text string
	// SeemsOurs is set if it looks like a document for nodeboot.
	SeemsOurs bool
}

// A Verifier returns the text of a part that may be parsed. It returns "" for one that is to be passed over.
type Verifier func(Part) (string, error)

// SplitVerified is Split, but parses only what verify returns. If that refuses any part, it parses none.
func SplitVerified(name string, location Text, data []byte, verify Verifier) (Content, error) {
	parts, unreadable := userdata.Parts(name, data)
	var verified []userdata.Part
	var others []string
	for _, part := range parts {
		text, err := verify(Part{Name: part.Name, Text: part.Text, SeemsOurs: seemsOurs(part.Text)})
		if err != nil {
			return Content{}, err
		}
		if text == "" {
			others = addDescription(others, describeUnparsed(part))
			continue
		}
		part.Text = text
		verified = append(verified, part)
	}
	s := splitter{location: location, listsSources: true}
	content := s.split(name, data, verified, unreadable)
	for _, other := range others {
		content.Others = addDescription(content.Others, other)
	}
	return content, nil
}

var ourVersionAnywhere = lazyRegexp(`(?i)api[-_ ]?version["'”]?[\pZ\s]*[:=][\pZ\s]*["'“]?nodeboot/`)

// seemsOurs is isOurs without a parser. In doubt it says yes, so that a document is refused and not ignored.
func seemsOurs(text string) bool {
	if _, body, _ := strings.Cut(strings.TrimLeft(text, " \t\n"), "\n"); startsWithOurVersion().MatchString(body) {
		return true // also below a line of #!
	}
	if otherProgram(text) != "" {
		return false
	}
	for _, doc := range yamlDocuments(text) {
		isCloudConfig := strings.HasPrefix(strings.TrimSpace(doc), "#cloud-config")
		mayNestOurs := isCloudConfig || topLevelVersion().MatchString(doc)
		if hasOurTopLevelVersion(doc) || !mayNestOurs && ourVersionAnywhere().MatchString(doc) {
			return true
		}
	}
	return false
}

func describeUnparsed(part userdata.Part) string {
	if kind := otherProgram(part.Text); kind != "" {
		return kind
	}
	return describe(part, part.Text)
}
