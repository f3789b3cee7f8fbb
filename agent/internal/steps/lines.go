package steps

import (
	"bytes"
	"io"

	"github.com/nodeboot/nodeboot/internal/shared/engine"
)

const (
	// maxLinesShown bounds the lines of one attempt that become events. The step's own log has the rest.
	maxLinesShown = 10_000
	maxLineLength = 4 << 10
)

// lineWriter turns an output into events, line by line.
type lineWriter struct {
	attempt *attempt
	line    []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	rest := p
	for len(rest) > 0 && w.attempt.linesShown.Load() <= maxLinesShown {
		piece := rest[:min(len(rest), maxLineLength-len(w.line))]
		if end := bytes.IndexAny(piece, "\r\n"); end >= 0 {
			w.line = append(w.line, piece[:end]...)
			rest = rest[end+1:]
			w.flush()
			continue
		}
		w.line = append(w.line, piece...)
		rest = rest[len(piece):]
		if len(w.line) == maxLineLength {
			w.flush()
		}
	}
	return len(p), nil
}

func (w *lineWriter) flush() {
	if len(w.line) == 0 {
		return
	}
	a := w.attempt
	shown := a.linesShown.Add(1)
	if shown <= maxLinesShown {
		a.Emit(engine.Output{Step: a.step.Label, Line: string(w.line)})
	}
	if shown == maxLinesShown+1 {
		a.Emit(engine.OutputCut{Step: a.step.Label, Path: a.log.Path})
	}
	w.line = w.line[:0]
}

// ignoringErrors keeps a full disk from cutting off the other readers of an output.
type ignoringErrors struct{ io.Writer }

func (w ignoringErrors) Write(p []byte) (int, error) {
	_, _ = w.Writer.Write(p)
	return len(p), nil
}
