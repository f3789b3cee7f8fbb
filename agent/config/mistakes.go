package config

import (
	"encoding/json"
	"regexp"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/indent"
	"github.com/nodeboot/nodeboot/internal/shared/userdata"
)

// This file knows what tools and habits add to a document of ours.

// withoutShebang blanks the "#!" line that the CDK puts above any user data, if all that follows is meant for us.
// It then takes off the indent of that too, and returns its width. A script stays as it is.
func withoutShebang(whole string) (text string, width int) {
	start := strings.TrimLeft(whole, " \t\n")
	if !strings.HasPrefix(start, "#!") || !strings.Contains(whole, "nodeboot/") {
		return whole, 0
	}
	_, body, _ := strings.Cut(start, "\n")
	blanks := strings.Repeat("\n", strings.Count(whole[:len(whole)-len(body)], "\n"))
	body, width = indent.Remove(body)
	rest := blanks + body
	if startsWithOurVersion().MatchString(body) {
		return rest, width // if it is broken, the controller must hear of that
	}
	hasOurs := false
	for _, text := range yamlDocuments(rest) {
		doc := Document{Text: text}
		root, found := doc.parse()
		if len(found) > 0 || !isBlank(text) && root.get("apiVersion") == nil {
			return whole, 0
		}
		hasOurs = hasOurs || doc.ourRoot() != nil
	}
	if hasOurs {
		return rest, width
	}
	return whole, 0
}

var startsWithOurVersion = lazyRegexp(`^(\s*(#.*|---)\n)*[\s{]*["']?apiVersion["']?: *["']?nodeboot/`)

// jsonToken is a string or a comment. A comment follows a blank or punctuation, unlike the // of a URL.
var jsonToken = lazyRegexp(`"(\\.|[^"\\])*"|'[^'\n]*'|(^|[\s,{\[\]}])(//.*|/\*(?s:.*?)\*/)`)

// withoutJSONComments blanks the comments that editors allow in JSON. What remains keeps its place.
func withoutJSONComments(text string) string {
	start := strings.TrimSpace(text)
	mayBeJSON := strings.HasPrefix(start, "{") || strings.HasPrefix(start, "//") || strings.HasPrefix(start, "/*")
	if !mayBeJSON || len(text) > maxDocument || json.Valid([]byte(text)) {
		return text
	}
	blanked := []byte(text)
	for _, match := range jsonToken().FindAllStringSubmatchIndex(text, -1) {
		for i := max(0, match[6]); i < match[7]; i++ {
			if blanked[i] != '\n' {
				blanked[i] = ' '
			}
		}
	}
	// YAML in braces may hold // as text, so only what is then JSON is taken. Editors allow a last comma too.
	if !json.Valid(lastComma().ReplaceAll(blanked, []byte("$1"))) {
		return text
	}
	return string(blanked)
}

var (
	lastComma   = lazyRegexp(`,(\s*[}\]])`)
	jinjaHeader = lazyRegexp(`(?i)^\s*## *template: *jinja`)
	// jinjaFact is a variable of cloud-init's. Other braces may be Docker's or Helm's.
	jinjaFact = lazyRegexp(`\{\{-?\s*(v1|ds)\.`)
)

const jinjaAdvice = "nodeboot does not render Jinja: write $(instance.hostname), $(instance.id) or another reference"

// unrenderedJinja finds the templates in a part that asks cloud-init to render it, which it does only for itself.
func unrenderedJinja(part userdata.Part, doc *Document) Findings {
	if part.ContentType != "text/jinja2" && !jinjaHeader().MatchString(part.Text) {
		return nil
	}
	var found Findings
	number := doc.Line
	for line := range strings.Lines(doc.Text) {
		column := max(strings.Index(line, "{{"), strings.Index(line, "{%"))
		if column >= 0 && !strings.HasPrefix(strings.TrimSpace(line), "#") {
			found.add(position{doc, number, column + 1 + doc.Indent}.finding(jinjaAdvice))
		}
		number++
	}
	return found
}

// foreignKeys has ours for those of cloud-init and cfn-init.
var foreignKeys = map[string]string{
	"permissions":  "mode",
	"defer":        "phase",
	"ignoreErrors": "onFailure",
	"command":      "run",
}

// warnOfLostValues finds the values that are not what their author will think.
func warnOfLostValues(at place) {
	at.node.walk("", func(_ string, n *node) {
		if strings.Contains(n.text, "{{") && jinjaFact().MatchString(n.text) {
			at.decoder.warn(n, jinjaAdvice)
		}
		if n.lostBang {
			at.decoder.warn(n, "YAML drops the ! at the start of this value: put it in quotes")
		}
		if n.onlyAnchor {
			at.decoder.warn(n, "this value is empty, since YAML takes a word after & for an anchor: put it in quotes")
		}
	})
}

// explainSyntax returns the parser's message with its likely cause, and without any of the document's text.
func explainSyntax(message, text string) string {
	if strings.HasPrefix(message, "unknown anchor") {
		return "a value that starts with * is an alias, and no anchor has that name: put it in quotes"
	}
	for _, cause := range []struct {
		sign   func() *regexp.Regexp
		advice string
	}{
		{tabIndent, "the document indents with tabs, where YAML needs spaces"},
		{noBreakSpace, "the document has no-break spaces, as from a web page"},
		{markdownFence, "the document has a Markdown fence: keep only what is inside it"},
		{slashComment, "a comment starts with #, and not with //"},
	} {
		if cause.sign().MatchString(text) {
			return message + "; " + cause.advice
		}
	}
	return message
}

var (
	tabIndent     = lazyRegexp(`\n\t`)
	noBreakSpace  = lazyRegexp("\u00a0")
	markdownFence = lazyRegexp("(?m)^```")
	slashComment  = lazyRegexp(`(?m)(^|[\s,{])// `)
	// templateTag is one of CloudFormation's. Any other may be a password that starts with !.
	templateTag = lazyRegexp(`^!(Ref|Sub|GetAtt|Join|If|Select|Split|ImportValue|FindInMap|Base64)$`)
)

func explainTag(tag string) string {
	if templateTag().MatchString(tag) {
		return "the tag " + tag + " is not supported: was a template left unrendered?"
	}
	return "YAML takes a value that starts with ! for a tag, which is not supported: put it in quotes"
}
