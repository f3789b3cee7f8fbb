package redact

import (
	"bytes"
	"sort"
)

const escape = '\x1b'

// isQuoting has the bytes that quoting, or a terminal, puts between those of a text.
var isQuoting = [256]bool{'\\': true, '\'': true, '"': true, '\r': true}

// stripped is a text without its quoting.
type stripped struct {
	text []byte
	gaps []gap
}

// gap says how many bytes in all were left out before a position of the stripped text.
type gap struct{ at, total int }

// strip also leaves out a terminal's escape sequences, if it is told to.
func strip(text []byte, sequences bool) stripped {
	var s stripped
	copied := 0
	for at := 0; at < len(text); {
		length := 1
		if b := text[at]; sequences && b == escape {
			length = sequenceLength(text[at:])
		} else if !isQuoting[b] {
			at++
			continue
		}
		if s.text == nil {
			s.text = make([]byte, 0, len(text))
		}
		s.text = append(s.text, text[copied:at]...)
		at += length
		copied = at
		s.gaps = append(s.gaps, gap{at: len(s.text), total: at - len(s.text)})
	}
	if s.text == nil {
		return stripped{text: text}
	}
	s.text = append(s.text, text[copied:]...)
	return s
}

// sequenceLength measures the escape sequence that a text starts with, or as much of it as is there.
func sequenceLength(text []byte) int {
	if bytes.HasPrefix(text, []byte("\x1b]")) { // as for a title or a link
		end := bytes.IndexAny(text[2:], "\a\x1b\n")
		if end < 0 {
			return len(text)
		}
		if text[2+end] == '\a' {
			end++
		}
		return 2 + end
	}
	at, lastParameter := 1, byte('/')
	if bytes.HasPrefix(text, []byte("\x1b[")) {
		at, lastParameter = 2, '?'
	}
	for at < len(text) && ' ' <= text[at] && text[at] <= lastParameter {
		at++
	}
	return min(at+1, len(text))
}

// offset returns where a byte of the stripped text is in the original.
func (s stripped) offset(at int) int {
	before := sort.Search(len(s.gaps), func(i int) bool { return s.gaps[i].at > at })
	if before == 0 {
		return at
	}
	return at + s.gaps[before-1].total
}
