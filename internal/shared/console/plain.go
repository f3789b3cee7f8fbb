// Package console shows nodeboot's log to people: as plain lines, or live on a terminal.
//
// Both read the attribute "kind" of a record (step-started, step-done, step-warned,
// step-ended, output, failure, ready) and let no control character of a message through.
package console

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync"

	"golang.org/x/term"

	"github.com/nodeboot/nodeboot/internal/shared/blocking"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// IsTerminal reports whether w is a terminal that can move its cursor.
func IsTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

// Attr returns an attribute of a record as text, or "".
func Attr(record slog.Record, key string) string {
	for attr := range record.Attrs {
		if attr.Key == key {
			return attr.Value.String()
		}
	}
	return ""
}

// Func is a handler for all records from level Info up. Messages stand on
// their own, so attributes that are bound to a logger are dropped.
type Func func(slog.Record)

// Enabled implements slog.Handler.
func (Func) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

// Handle implements slog.Handler.
func (f Func) Handle(_ context.Context, record slog.Record) error {
	f(record)
	return nil
}

// WithAttrs implements slog.Handler.
func (f Func) WithAttrs([]slog.Attr) slog.Handler { return f }

// WithGroup implements slog.Handler.
func (f Func) WithGroup(string) slog.Handler { return f }

// Verbose returns a handler that passes on the records of level Debug too.
func Verbose(handler slog.Handler) slog.Handler { return verbose{handler} }

type verbose struct{ slog.Handler }

func (verbose) Enabled(context.Context, slog.Level) bool { return true }

// Queued returns a handler that is called from a queue, so that a reader that stalls cannot stall its caller.
func Queued(handler slog.Handler, queue *blocking.Queue) slog.Handler {
	return Func(func(record slog.Record) {
		queue.Add(func() { _ = handler.Handle(context.Background(), record) }) // there is nobody left to tell
	})
}

// Message returns a record's message for a log that is read line by line.
func Message(record slog.Record) string {
	message := printable.Text(record.Message)
	switch Attr(record, "kind") {
	case "output":
		return Attr(record, "step") + " | " + message
	case "step-started":
		return message + ": started"
	}
	return message
}

// Plain returns a handler that writes lines with the time and the level.
func Plain(w io.Writer) slog.Handler {
	var mu sync.Mutex
	return Func(func(record slog.Record) {
		prefix := fmt.Sprintf("%s %-5s ", record.Time.UTC().Format("2006-01-02T15:04:05.000Z"), record.Level)
		mu.Lock()
		defer mu.Unlock()
		fmt.Fprintln(w, prefix+strings.ReplaceAll(Message(record), "\n", "\n"+prefix))
	})
}
