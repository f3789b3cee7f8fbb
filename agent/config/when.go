package config

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/suggest"
)

// When is a condition. Each key names a fact, and one of its patterns must match.
type When map[string][]string

// Conditional is embedded in the entries that may have a condition.
// When is a pointer, like all maps and lists that released structs have gained, so that those stay comparable.
type Conditional struct {
	When    *When `key:"when,single,verbatim" doc:"The condition under which this entry applies."`
	verdict verdict
}

func (c *Conditional) setVerdict(v verdict) { c.verdict = v }

// Skipped reports whether the entry does not apply to this node. Its values may then be placeholders.
func (c Conditional) Skipped() bool { return c.verdict == mismatch }

// Applying returns the entries of a list that are not skipped.
func Applying[T interface{ Skipped() bool }](entries []T) []T {
	return slices.DeleteFunc(slices.Clone(entries), T.Skipped)
}

// verdict is what a condition comes to on one node.
type verdict int

const (
	match verdict = iota
	// undecided needs a fact that is not known, as when there is no instance.
	undecided
	mismatch
)

// evaluate returns the verdict on an entry. checkWhen reports the mistakes in its condition.
func (x *expander) evaluate(entry *node) verdict {
	when := entry.get("when")
	if when == nil {
		return match
	}
	result := match
	for _, condition := range when.entries {
		if condition.value.null {
			continue
		}
		value, known, err := x.factOrEmpty(condition.key)
		matches := func(pattern *node) bool { return matchPattern(condition.key, pattern.text, value) }
		switch {
		case err != nil || !known:
			result = undecided
		case !slices.ContainsFunc(condition.value.asList(), matches):
			return mismatch
		}
	}
	return result
}

func matchPattern(fact, pattern, value string) bool {
	pattern, negated := strings.CutPrefix(pattern, "!")
	if fact == "instance.cohort" {
		first, last, _ := parseCohorts(pattern)
		cohort, err := strconv.Atoi(value)
		return negated != (err == nil && first <= cohort && cohort <= last)
	}
	matches, _ := matchGlob(pattern, value)
	return negated != matches
}

// matchGlob is path.Match, except that * and ? match a slash too.
func matchGlob(pattern, value string) (bool, error) {
	const standIn = "\x00" // no config can hold it
	return path.Match(strings.ReplaceAll(pattern, "/", standIn), strings.ReplaceAll(value, "/", standIn))
}

// parseCohorts reads a range such as 0-4, or one number.
func parseCohorts(text string) (first, last int, ok bool) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, badFirst := strconv.Atoi(from)
	last, badLast := strconv.Atoi(to)
	return first, last, badFirst == nil && badLast == nil && first <= last && last < cohorts
}

// checkWhen reports the mistakes in the condition of a mapping.
func checkWhen(at place) {
	when := at.node.get("when")
	if when == nil {
		return
	}
	facts := slices.Sorted(maps.Keys(new(expander).defaultFacts()))
	for _, condition := range when.entries {
		name := condition.key
		isTag := strings.HasPrefix(name, "tag.") && name != "tag."
		switch {
		case strings.HasPrefix(name, "$("):
			at.failEntry("when", name, "write the name of a fact without $(...), as in instance.type")
		case !isTag && !slices.Contains(facts, name):
			at.failEntry("when", name, "%.60q is not a fact: %s", name, adviseFact(name, facts))
		case !isTag && at.name == "include" && !strings.HasPrefix(name, "instance."):
			at.failEntry("when", name, "an include takes only instance.* and tag.*, since it may set %s itself", name)
		case !condition.value.null:
			checkPatterns(at.decoder, name, condition.value)
		}
	}
}

func adviseFact(name string, facts []string) string {
	if meant := suggest.Nearest(name, facts); meant != "" {
		return "did you mean " + meant + "?"
	}
	return "use tag.KEY or one of " + strings.Join(facts, ", ")
}

func checkPatterns(d *decoder, fact string, value *node) {
	patterns := value.asList()
	if len(patterns) == 0 {
		d.fail(value, "when: the list for %s is empty, so it never matches", fact)
	}
	negations := 0
	for _, pattern := range patterns {
		text, negated := strings.CutPrefix(pattern.text, "!")
		if negated {
			negations++
		}
		if err := checkPattern(fact, text); err != nil && pattern.kind == scalar {
			d.fail(pattern, "when: %v", err)
		}
		if pattern.lostBang {
			d.fail(pattern, `when: YAML drops this !: put the pattern in quotes, as in "!%.60s"`, text)
		}
		if alternation().MatchString(text) {
			d.warn(pattern, `when: a glob has no alternatives: write a list, as in ["g*", "p*"]`)
		}
	}
	if negations > 0 && len(patterns) > 1 {
		d.warn(value, "when: one match in a list is enough, so a pattern with ! excludes nothing that another matches")
	}
}

// alternation matches that of a regular expression or a shell, and globs with commas between them.
var alternation = lazyRegexp(`\||\{.*,.*\}|\*,`)

func checkPattern(fact, pattern string) error {
	if fact == "instance.cohort" {
		if _, _, ok := parseCohorts(pattern); !ok {
			return fmt.Errorf("%.60q is not a cohort from 0 to 99, or a range such as 0-4", pattern)
		}
		return nil
	}
	if strings.HasPrefix(pattern, " ") {
		return errors.New("a pattern cannot start with a space, nor have one after its ! sign")
	}
	if _, err := matchGlob(pattern, ""); err != nil {
		return fmt.Errorf("%.60q is not a valid glob", pattern)
	}
	if reference().MatchString(pattern) {
		return errors.New("$(...) is not expanded in a condition")
	}
	values, hasFew := factValues[fact]
	matches := func(value string) bool { return matchPattern(fact, pattern, value) }
	if hasFew && !slices.ContainsFunc(values, matches) {
		return fmt.Errorf("%s is %s, and never %.60q", fact, strings.Join(values, " or "), pattern)
	}
	return nil
}

// assumeOtherNode has the values of an entry that may not apply checked as far as any node can: the tags,
// secrets and steps that it names may exist only where it does apply. It returns the way back.
func (x *expander) assumeOtherNode(v verdict) (restore func()) {
	instance, partial := x.instance, x.partial
	x.instance = nil
	x.partial = partial || v == mismatch
	return func() { x.instance, x.partial = instance, partial }
}
