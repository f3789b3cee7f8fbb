package nodeadm

import (
	"bytes"
	"io"
	"strings"
)

// nodeadm logs the config that it has loaded, and quotes what it cannot read. Both may hold secrets that
// nodeboot does not know of: those of other parts of the user data, a registry's in containerd's config, or a variable.

// quoteStarts are the words after which a line goes on with such text.
var quoteStarts = []string{
	`{"config":`, " is missing in ", "malformed MIME", "failed to merge node configs", "multipart: unexpected line",
	"Set nodeadm environment variable", "All envOpts",
}

// WithoutUserData cuts each line of nodeadm's log where it goes on to quote its input.
func WithoutUserData(log string) string {
	var kept strings.Builder
	for line := range strings.Lines(log) {
		for _, words := range quoteStarts {
			if start, _, quotes := strings.Cut(line, words); quotes {
				line = start + strings.TrimRight(words, " ") + " ...\n"
			}
		}
		kept.WriteString(line)
	}
	return kept.String()
}

// LogWriter passes nodeadm's log on as WithoutUserData has it. Close passes on a last line that has no end.
func LogWriter(to io.Writer) io.WriteCloser { return &logWriter{to: to} }

type logWriter struct {
	to      io.Writer
	pending []byte
}

func (w *logWriter) Write(p []byte) (int, error) {
	w.pending = append(w.pending, p...)
	end := bytes.LastIndexByte(w.pending, '\n') + 1
	_, err := io.WriteString(w.to, WithoutUserData(string(w.pending[:end])))
	w.pending = w.pending[end:]
	return len(p), err
}

func (w *logWriter) Close() error {
	_, err := io.WriteString(w.to, WithoutUserData(string(w.pending)))
	w.pending = nil
	return err
}
