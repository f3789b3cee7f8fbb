// Package printable keeps text from scripts, servers and nodes from driving a terminal.
package printable

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/width"
)

// escapes matches the sequences that set colours, move the cursor and set titles.
var escapes = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\x1b(\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(\a|\x1b\\))`)
})

// Text drops escape sequences, and replaces every other control character but tab and newline.
func Text(s string) string {
	if strings.Contains(s, "\x1b") {
		s = escapes().ReplaceAllString(s, "")
	}
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\n' || r == '\t':
			return r
		case r == '\r':
			return '\n'
		case isUnsafe(r):
			return unicode.ReplacementChar
		}
		return r
	}, strings.ReplaceAll(s, "\r\n", "\n"))
}

// isUnsafe reports whether a terminal would act on a character, or XML refuses it.
func isUnsafe(r rune) bool {
	return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) || r == '\ufffe' || r == '\uffff'
}

// Width returns the columns that a line takes in a terminal.
func Width(line string) (columns int) {
	for _, r := range line {
		switch kind := width.LookupRune(r).Kind(); {
		case kind == width.EastAsianWide || kind == width.EastAsianFullwidth:
			columns += 2
		case !unicode.Is(unicode.Mn, r):
			columns++
		}
	}
	return columns
}

// Cut shortens a line to some columns, and shows that it has.
func Cut(line string, columns int) string {
	if Width(line) <= columns {
		return line
	}
	used := 0
	for i, r := range line {
		used += Width(string(r))
		if used >= columns {
			return line[:i] + "…"
		}
	}
	return line
}

// Line is Text on one line.
func Line(s string) string {
	return strings.Join(strings.Fields(Text(s)), " ")
}

// Indent is Text with a prefix on each line, and without a final newline.
func Indent(s, prefix string) string {
	return prefix + strings.ReplaceAll(strings.TrimRight(Text(s), "\n"), "\n", "\n"+prefix)
}

// Duration rounds d to what a person wants to read.
func Duration(d time.Duration) string {
	switch {
	case d < time.Millisecond:
		return "0ms"
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

// Time shows a time in UTC, to the second.
func Time(t time.Time) string { return t.UTC().Format(time.DateTime + " UTC") }

// Millis is Duration for a count of milliseconds.
func Millis(ms int64) string { return Duration(time.Duration(ms) * time.Millisecond) }

// Count returns a number with its noun, as in "1 step" and "2 steps".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// JSON escapes the characters in encoded JSON that a terminal would act on, and that JSON allows as they are.
func JSON(encoded []byte) []byte {
	var out []byte
	for _, r := range string(encoded) {
		if r > '~' && isUnsafe(r) {
			out = fmt.Appendf(out, `\u%04x`, r)
		} else {
			out = utf8.AppendRune(out, r)
		}
	}
	return out
}
