package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"sync"

	"github.com/nodeboot/nodeboot/internal/controller/cluster"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/console"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

// display is the standard error of a command for a cluster.
type display struct {
	redactor redact.Redactor
	log      *slog.Logger

	mu      sync.Mutex
	handler slog.Handler
}

func newDisplay() *display {
	d := &display{handler: console.Plain(os.Stderr)}
	if console.IsTerminal(os.Stderr) {
		d.handler = console.Lines(os.Stderr)
	}
	d.log = d.redactor.Logger(slog.New(console.Func(func(record slog.Record) {
		d.mu.Lock()
		defer d.mu.Unlock()
		_ = d.handler.Handle(context.Background(), record) // there is nobody left to tell
	})))
	return d
}

// live draws the running steps while work runs, if the standard error is a terminal.
func (d *display) live(work func() error) error {
	if !console.IsTerminal(os.Stderr) {
		return work()
	}
	terminal := console.NewTerminal(os.Stderr)
	defer terminal.Close()
	before := d.setHandler(terminal.Handler())
	defer d.setHandler(before)
	return work()
}

func (d *display) setHandler(handler slog.Handler) (before slog.Handler) {
	d.mu.Lock()
	defer d.mu.Unlock()
	before = d.handler
	d.handler = handler
	return before
}

// list writes a heading and some lines, if there are any.
func (d *display) list(w io.Writer, heading string, lines []string) {
	if len(lines) > 0 {
		fmt.Fprintln(w, heading)
	}
	for _, line := range lines {
		fmt.Fprintln(w, "  "+printable.Line(d.redactor.String(line)))
	}
}

// fail shows an error with its reason and remedy, and returns only the exit code.
func (d *display) fail(ctx context.Context, err error) error {
	if _, wasShown := errors.AsType[cli.Exit](err); err == nil || wasShown || cli.CodeOf(err) == cli.WrongUsage {
		return err
	}
	if ctx.Err() != nil {
		fmt.Fprintln(os.Stderr, "Interrupted.")
		return cli.Unfinished
	}
	event := cluster.Describe(err)
	event.Message = d.redactor.String(event.Message)
	event.Detail.Error.Stderr = d.redactor.String(event.Detail.Error.Stderr)
	console.WriteFailure(os.Stderr, event)
	return cli.Failed
}

func (d *display) open(ctx context.Context, account *account, path string) (*cluster.Cluster, error) {
	options := cluster.Options{Machine: account.cloud(), Region: account.region, Redactor: &d.redactor, Log: d.log}
	return cluster.Open(ctx, path, options)
}
