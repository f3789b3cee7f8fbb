// Package tail keeps the end of an output, in constant memory.
package tail

import (
	"strings"
	"unicode/utf8"
)

// Size is how much a Buffer keeps.
const Size = 4 << 10

// Buffer is a writer that remembers its last Size bytes. Redact what goes into
// it, not what comes out: the cut could leave half of a secret.
type Buffer struct{ end []byte }

func (b *Buffer) Write(p []byte) (int, error) {
	b.end = append(b.end, p[max(0, len(p)-Size):]...)
	if extra := len(b.end) - Size; extra > 0 {
		b.end = append(b.end[:0], b.end[extra:]...)
	}
	return len(p), nil
}

// String returns what was kept, as valid UTF-8.
func (b *Buffer) String() string {
	end := b.end
	for i := 0; i < utf8.UTFMax-1 && len(end) > 0 && !utf8.RuneStart(end[0]); i++ {
		end = end[1:]
	}
	return strings.ToValidUTF8(string(end), "?")
}

// Of returns the end of text.
func Of(text string) string {
	var b Buffer
	_, _ = b.Write([]byte(text))
	return b.String()
}
