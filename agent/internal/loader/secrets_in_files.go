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
	// maxComments is how many places in one value are tried as the start of a comment.
	maxComments = 4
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
			isGuess := m.before != "" || len(matches) > count
			values := worthHiding(m.values, isGuess)
			found = append(found, values...)
			found = append(found, withoutSyntax(values)...)
			if m.before == "" && m.after == "" && len(values) == len(m.values) {
				explained[m.line] = true
			}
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

// worthHiding leaves out the values that a script has blanked, and short guesses.
func worthHiding(values []string, isGuess bool) []string {
	return slices.DeleteFunc(slices.Clone(values), func(value string) bool {
		isBlank := strings.Trim(value, `"'`) == ""
		return isBlank || isGuess && isTooShort(value)
	})
}

// lineMatch is a line of a file that is like one of its template.
type lineMatch struct {
	line string
	// values stand where the secrets stood.
	values []string
	// before and after are the parts of the line that the template's does not have.
	before string
	after  string
}

var endsInWord = regexp.MustCompile(`\w$`)

// linesLike returns the lines that hold a line of the template.
// One that has it as the end of a longer word counts only if there is no other.
func linesLike(templateLine string, lines []string) []lineMatch {
	pattern, err := regexp.Compile(patternOf(templateLine, "(.+)"))
	if err != nil {
		return nil // it is too large for a pattern
	}
	var matches, withinWords []lineMatch
	for _, line := range lines {
		groups := pattern.FindStringSubmatch(line)
		if groups == nil {
			continue
		}
		m := lineMatch{line: line, values: groups[1:]}
		m.before, m.after, _ = strings.Cut(line, groups[0])
		if endsInWord.MatchString(m.before) {
			withinWords = append(withinWords, m)
		} else {
			matches = append(matches, m)
		}
	}
	if len(matches) == 0 {
		return withinWords
	}
	return matches
}

var commentStart = regexp.MustCompile(`[\s"'](#|;|//)`)

// withoutSyntax returns values without the quotes, separators and comments that a script may have put around them.
func withoutSyntax(values []string) []string {
	const around = `"',; `
	var bare []string
	for _, value := range values {
		bare = append(bare, strings.Trim(value, around))
		for _, comment := range commentStart.FindAllStringIndex(value, maxComments) {
			bare = append(bare, strings.Trim(value[:comment[0]], around))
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
