package redact

import (
	"context"
	"log/slog"
)

// Logger returns a logger that redacts each message and attribute before log sees it.
func (r *Redactor) Logger(log *slog.Logger) *slog.Logger {
	return slog.New(handler{log.Handler(), r})
}

type handler struct {
	slog.Handler
	redactor *Redactor
}

func (h handler) Handle(ctx context.Context, record slog.Record) error {
	clean := slog.NewRecord(record.Time, record.Level, h.redactor.String(record.Message), record.PC)
	for attr := range record.Attrs {
		clean.AddAttrs(h.attr(attr))
	}
	return h.Handler.Handle(ctx, clean)
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	clean := make([]slog.Attr, len(attrs))
	for i, attr := range attrs {
		clean[i] = h.attr(attr)
	}
	return handler{h.Handler.WithAttrs(clean), h.redactor}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{h.Handler.WithGroup(name), h.redactor}
}

func (h handler) attr(attr slog.Attr) slog.Attr {
	return slog.String(attr.Key, h.redactor.String(attr.Value.Resolve().String()))
}
