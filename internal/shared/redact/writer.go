package redact

import (
	"bytes"
	"io"
)

// maxHeld bounds what a Writer holds back while it waits for the end of a URL.
const maxHeld = 128 << 10

// Writer redacts a stream. It holds back only what may be the start of a
// secret, so that one split across writes is still found.
type Writer struct {
	redactor *Redactor
	to       io.Writer
	held     []byte
	out      []byte
}

// Writer returns a Writer that passes redacted text on. Close it to get the end.
func (r *Redactor) Writer(to io.Writer) *Writer {
	return &Writer{redactor: r, to: to}
}

func (w *Writer) Write(p []byte) (int, error) {
	w.held = append(w.held, p...)
	spans, cut := w.redactor.spans(w.held)
	for before := -1; cut != before; { // until it splits neither a URL nor a secret
		before = cut
		cut = unfinishedURL(w.held[:cut])
		for last := len(spans) - 1; last >= 0 && spans[last].end > cut; last-- {
			cut = min(cut, spans[last].start)
			spans = spans[:last]
		}
	}
	if len(w.held)-cut > maxHeld {
		return len(p), w.Close()
	}
	return len(p), w.emit(cut, spans)
}

// Close passes on what was held back. It does not close the underlying writer.
func (w *Writer) Close() error {
	spans, _ := w.redactor.spans(w.held)
	return w.emit(len(w.held), spans)
}

func (w *Writer) emit(n int, spans []span) error {
	if n == 0 {
		return nil
	}
	w.out = replace(w.out[:0], w.held[:n], spans)
	w.held = append(w.held[:0], w.held[n:]...)
	_, err := w.to.Write(w.out)
	return err
}

// unfinishedURL returns where a URL may have begun that runs past the end of text.
func unfinishedURL(text []byte) int {
	word := bytes.LastIndexAny(text, urlEnd) + 1
	if i := bytes.Index(text[word:], urlStart); i >= 0 {
		return word + i
	}
	for n := len(urlStart) - 1; n > 0; n-- {
		if bytes.HasSuffix(text, urlStart[:n]) {
			return len(text) - n
		}
	}
	return len(text)
}
