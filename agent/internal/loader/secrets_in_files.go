package loader

import (
	"regexp"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
)

const (
	// mark stands for a secret in a file's content.
	mark = "\x00"
	// maxGrowth is how much larger than its content a file may be, and still be taken for ours.
	maxGrowth = 256 << 10
	// minLine spares lines such as a closing brace, as the redactor does for the lines of a secret.
	minLine = 8
	// minGuess spares a number or a flag that may only look like a secret.
	minGuess = 6
)

// secretsIn returns the text in a file that may be the secrets which its content refers to.
// A secret may have several lines, and a script may have edited the file, so it errs towards too much.
func secretsIn(written string, content config.Text) []string {
	template, _ := content.Reveal(func(string) (string, error) { return mark, nil })
	if len(written) > len(template)+maxGrowth {
		return nil
	}
	found := match("(?s)^"+patternOf(template, "(.+?)")+"$", written)
	found = append(found, secretsInLines(linesOf(written), linesOf(template))...)
	slices.Sort(found)
	return slices.Compact(found)
}

// linesOf returns the lines that are not blank, without their indents.
func linesOf(text string) []string {
	var lines []string
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}

// secretsInLines looks at each line that the template does not have. It returns nothing for a file that is another one.
func secretsInLines(written, template []string) []string {
	counts := map[string]int{}
	for _, line := range template {
		counts[line]++
	}
	newLines := slices.DeleteFunc(slices.Clone(written), func(line string) bool { return counts[line] > 0 })
	isOurs := len(newLines) < len(written)

	var found []string
	explained := map[string]bool{}
	for templateLine, count := range counts {
		if !strings.Contains(templateLine, mark) || strings.Trim(templateLine, mark+" \t") == "" {
			continue
		}
		matches := linesLike(templateLine, newLines)
		isOurs = isOurs || len(matches) > 0
		for _, m := range matches {
			// With more such lines than were written, some hold no secret.
			if len(matches) > count && slices.ContainsFunc(m.values, isTooShort) {
				continue
			}
			found = append(found, m.values...)
			found = append(found, withoutSyntax(m.values)...)
			explained[m.line] = explained[m.line] || m.isWhole
		}
	}
	if !isOurs {
		return nil
	}
	for _, line := range newLines {
		if !explained[line] && len(line) >= minLine {
			found = append(found, line)
		}
	}
	return found
}

// lineMatch is a line of a file that is like one of its template.
type lineMatch struct {
	line string
	// values stand where the secrets stood.
	values []string
	// isWhole says that the line has nothing before or after the match.
	isWhole bool
}

// linesLike returns the lines that start like a line of the template, or else those that have it further in.
func linesLike(templateLine string, lines []string) []lineMatch {
	pattern, err := regexp.Compile(patternOf(templateLine, "(.+)"))
	if err != nil {
		return nil // it is too large for a pattern
	}
	var atStart, furtherIn []lineMatch
	for _, line := range lines {
		groups := pattern.FindStringSubmatch(line)
		if groups == nil {
			continue
		}
		m := lineMatch{line: line, values: groups[1:], isWhole: groups[0] == line}
		if strings.HasPrefix(line, groups[0]) {
			atStart = append(atStart, m)
		} else {
			furtherIn = append(furtherIn, m)
		}
	}
	if len(atStart) > 0 {
		return atStart
	}
	return furtherIn
}

var trailingComment = regexp.MustCompile(`\s+(#|;|//).*$`)

// withoutSyntax returns values without the quotes, separators and comments that a script may have put around them.
func withoutSyntax(values []string) []string {
	var bare []string
	for _, value := range values {
		for _, form := range []string{value, trailingComment.ReplaceAllString(value, "")} {
			bare = append(bare, strings.Trim(form, `"',; `))
		}
	}
	return slices.DeleteFunc(bare, isTooShort)
}

func isTooShort(value string) bool { return len(strings.TrimSpace(value)) < minGuess }

func patternOf(template, secret string) string {
	return strings.ReplaceAll(regexp.QuoteMeta(template), mark, secret)
}

// match returns the groups of a pattern, or nil.
func match(pattern, text string) []string {
	compiled, err := regexp.Compile(pattern)
	if err != nil {
		return nil // it is too large for a pattern
	}
	groups := compiled.FindStringSubmatch(text)
	if groups == nil {
		return nil
	}
	return groups[1:]
}
