package config

import (
	"fmt"
	"slices"
	"strings"
)

// maxFindings keeps a badly broken document from flooding a log.
const maxFindings = 100

// Finding is one mistake in a config. Line and Column count from 1, and are 0 where they do not apply.
type Finding struct {
	File         string
	Line, Column int
	Message      string
}

func (f Finding) String() string {
	switch {
	case f.File == "":
		return f.Message
	case f.Line == 0:
		return f.File + ": " + f.Message
	}
	return fmt.Sprintf("%s:%d:%d: %s", f.File, f.Line, f.Column, f.Message)
}

// Findings is the error for an invalid config: every mistake that was found, a line each.
type Findings []Finding

func (fs Findings) Error() string {
	lines := make([]string, len(fs))
	for i, f := range fs {
		lines[i] = f.String()
	}
	return strings.Join(lines, "\n")
}

func (fs *Findings) add(found ...Finding) {
	for _, f := range found {
		if len(*fs) < maxFindings && !slices.Contains(*fs, f) {
			*fs = append(*fs, f)
		}
	}
}

func (fs Findings) orNil() error {
	if len(fs) == 0 {
		return nil
	}
	return fs
}

// position is a place in a document.
type position struct {
	doc          *Document
	line, column int
}

func (p position) finding(format string, args ...any) Finding {
	f := Finding{Line: p.line, Column: p.column, Message: fmt.Sprintf(format, args...)}
	if p.doc != nil {
		f.File = p.doc.Name
	}
	return f
}
