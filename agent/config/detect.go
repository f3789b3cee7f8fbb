package config

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/nodeboot/nodeboot/internal/shared/userdata"
)

// This file tells nodeboot's documents from those of other programs.

// otherProgram recognises parts that are not YAML, and so may hold anything, a config of ours too.
func otherProgram(text string) string {
	for prefix, kind := range map[string]string{
		"#!":              "a script",
		"<powershell>":    "a script",
		"<script>":        "a script",
		"#cloud-boothook": "a cloud-init boothook",
		"#part-handler":   "a cloud-init part handler",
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
	// hereDocument is a shell command that is not indented. In YAML, scripts are indented or follow a key.
	hereDocument = lazyRegexp(`(?m)^[\w/]+ [^\n]*<<-? ?['"\\]?\w`)
	// ourVersionLine shows that a document is meant for nodeboot, even if it does not parse.
	ourVersionLine = lazyRegexp(`(?im)^[\pZ\t{]*["'“]?api[-_ ]?version["'”]?[\pZ\s]*[:=][\pZ\s]*["'“]?nodeboot/`)
	// topLevelVersion captures the apiVersion of any program.
	topLevelVersion = lazyRegexp(`(?m)^apiVersion: *["']?([\w./-]{1,60})`)
)

// ourRoot returns the tree of a document that is meant for nodeboot, and nil for any other.
func (d *Document) ourRoot() *node {
	if !strings.Contains(d.Text, "nodeboot") {
		return nil
	}
	root, found := d.parse()
	if !d.isOurs(root, found) {
		return nil
	}
	return root
}

// isOurs takes the results of parse.
func (d *Document) isOurs(root *node, found Findings) bool {
	if len(found) == 0 && root.kind == mapping {
		// A misspelt key is a broken document of ours, not somebody else's.
		return slices.ContainsFunc(root.entries, func(e entry) bool {
			return ourVersionLine().MatchString(e.key + ": " + e.value.text)
		})
	}
	trimmed := strings.TrimSpace(d.Text)
	if strings.HasPrefix(trimmed, "#cloud-config") || topLevelVersion().MatchString(d.Text) {
		return hasOurTopLevelVersion(d.Text)
	}
	oneLineJSON := strings.HasPrefix(trimmed, "{") && strings.Contains(d.Text, `"nodeboot/`)
	return oneLineJSON || ourVersionLine().MatchString(d.Text)
}

// hasOurTopLevelVersion ignores an indented apiVersion, which belongs to a nested text.
func hasOurTopLevelVersion(text string) bool {
	match := topLevelVersion().FindStringSubmatch(text)
	return match != nil && strings.HasPrefix(match[1], "nodeboot/")
}

// isBlank reports whether YAML has nothing but comments, directives and markers.
func isBlank(text string) bool {
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if line != "" && line != "---" && line[0] != '#' && line[0] != '%' {
			return false
		}
	}
	return true
}

const withoutVersion = "without apiVersion: " + APIVersion

// describe names a document that is not ours, without quoting what may be secret.
func describe(part userdata.Part, text string) string {
	start := strings.TrimSpace(text)
	switch {
	case strings.HasPrefix(start, "#cloud-config"), strings.HasPrefix(start, "## template:"):
		return "a cloud-config"
	case strings.HasPrefix(start, "#include"):
		return "a cloud-init include list"
	case isBlank(text):
		return ""
	case !utf8.ValidString(text):
		return "binary data"
	}
	if match := topLevelVersion().FindStringSubmatch(text); match != nil {
		return "a document of " + match[1]
	}
	if part.ContentType != "" {
		return fmt.Sprintf("a part of type %.60s %s", part.ContentType, withoutVersion)
	}
	return "text " + withoutVersion
}
