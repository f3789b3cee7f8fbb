package console

import (
	"io"
	"os"
)

// Style colours text where its output is a terminal, unless NO_COLOR is set.
type Style struct{ on bool }

// StyleFor returns the Style for an output.
func StyleFor(w io.Writer) Style { return Style{IsTerminal(w) && os.Getenv("NO_COLOR") == ""} }

func (s Style) paint(code, text string) string {
	if !s.on {
		return text
	}
	return "\x1b[" + code + "m" + text + "\x1b[0m"
}

// Good is for what succeeded.
func (s Style) Good(text string) string { return s.paint("32", text) }

// Bad is for what failed.
func (s Style) Bad(text string) string { return s.paint("1;31", text) }

// Notice is for what needs attention.
func (s Style) Notice(text string) string { return s.paint("33", text) }

// Faint is for what may be skipped.
func (s Style) Faint(text string) string { return s.paint("2", text) }
