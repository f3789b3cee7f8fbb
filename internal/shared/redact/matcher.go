package redact

import (
	"bytes"
	"encoding/binary"
	"slices"
)

const (
	// prefixLength is how many bytes of a pattern the filter goes by.
	prefixLength = 4
	// keyLength is how many the index goes by. It tells the dashes of PEM from those of any other text.
	keyLength = 8
)

// matcher finds any number of patterns in one pass. It looks past quotes, backslashes and a terminal's
// sequences, so it finds a secret however often a shell or JSON has quoted it.
type matcher struct {
	known map[string]bool
	// index holds the patterns without their quoting, by their starts. filter spares most positions the lookup.
	index  map[string][][]byte
	filter *[1 << 16]bool
	// beginnings holds all that is shorter than a key, and that a longer pattern starts with.
	beginnings map[string]bool
	// exact are the few patterns that are too short for the index, or that start or end with quoting.
	exact [][]byte
}

func (m *matcher) add(pattern string) {
	if pattern == "" || m.known[pattern] {
		return
	}
	if m.known == nil {
		m.known = map[string]bool{}
		m.index = map[string][][]byte{}
		m.filter = new([1 << 16]bool)
		m.beginnings = map[string]bool{}
	}
	m.known[pattern] = true
	bare := strip([]byte(pattern), false).text
	if len(bare) < prefixLength || isQuoting[pattern[0]] || isQuoting[pattern[len(pattern)-1]] {
		m.exact = append(m.exact, []byte(pattern))
	}
	if len(bare) < prefixLength {
		return
	}
	key := string(bare[:prefixLength])
	if len(bare) >= keyLength {
		key = string(bare[:keyLength])
	}
	m.index[key] = append(m.index[key], bare)
	m.filter[hash(bare)] = true
	for n := 1; n < min(len(bare), keyLength); n++ {
		m.beginnings[string(bare[:n])] = true
	}
}

func hash(text []byte) uint16 { return uint16(binary.LittleEndian.Uint32(text) * 2654435761 >> 16) }

// find returns all matches, and where one may have begun that runs past the end of the text.
func (m *matcher) find(text []byte) (found []span, unfinished int) {
	found, unfinished = m.findExact(text)
	if len(m.index) == 0 {
		return found, unfinished
	}
	views := []stripped{strip(text, false)}
	if bytes.IndexByte(text, escape) >= 0 {
		views = append(views, strip(text, true)) // beside the first, since a secret may stand inside a sequence
	}
	for _, view := range views {
		matches, cut := m.findIndexed(view.text)
		for _, match := range matches {
			found = append(found, span{view.offset(match.start), view.offset(match.end-1) + 1})
		}
		if cut < len(view.text) {
			unfinished = min(unfinished, view.offset(cut))
		}
	}
	return found, unfinished
}

func (m *matcher) findIndexed(text []byte) (found []span, unfinished int) {
	unfinished = len(text)
	for at := m.nextCandidate(text, 0); at < len(text); at = m.nextCandidate(text, at+1) {
		rest := text[at:]
		candidates := m.index[string(rest[:prefixLength])]
		if len(rest) >= keyLength {
			candidates = slices.Concat(candidates, m.index[string(rest[:keyLength])])
		}
		for _, pattern := range candidates {
			if bytes.HasPrefix(rest, pattern) {
				found = append(found, span{at, at + len(pattern)})
			} else if bytes.HasPrefix(pattern, rest) {
				unfinished = min(unfinished, at)
			}
		}
	}
	for at := max(0, len(text)-keyLength); at < unfinished; at++ {
		if m.beginnings[string(text[at:])] {
			unfinished = at
		}
	}
	return found, unfinished
}

// nextCandidate returns the first position from one on at which a pattern may start, or the end of the text.
func (m *matcher) nextCandidate(text []byte, from int) int {
	filter := m.filter
	for rest := text[from:]; len(rest) >= prefixLength; rest = rest[1:] {
		if filter[hash(rest)] {
			return len(text) - len(rest)
		}
	}
	return len(text)
}

func (m *matcher) findExact(text []byte) (found []span, unfinished int) {
	unfinished = len(text)
	for _, pattern := range m.exact {
		for at := 0; ; at++ {
			i := bytes.Index(text[at:], pattern)
			if i < 0 {
				break
			}
			at += i
			found = append(found, span{at, at + len(pattern)})
		}
		for at := max(0, len(text)-len(pattern)+1); at < unfinished; at++ {
			if bytes.HasPrefix(pattern, text[at:]) {
				unfinished = at
			}
		}
	}
	return found, unfinished
}
