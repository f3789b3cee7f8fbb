package main

import (
	"log/slog"
	"os"

	"github.com/nodeboot/nodeboot/agent"
	"github.com/nodeboot/nodeboot/internal/shared/console"
	"github.com/nodeboot/nodeboot/systemd"
)

// logging returns options that log in the way that suits where stderr goes. Call done at the end.
func logging(options agent.Options) (_ agent.Options, done func()) {
	if console.IsTerminal(os.Stderr) {
		terminal := console.NewTerminal(os.Stderr)
		options.Log, options.Progress = slog.New(terminal.Handler()), terminal.Progress
		return options, terminal.Close
	}
	options.Log = slog.New(console.Plain(os.Stderr))
	if journal := systemd.JournalHandler(); journal != nil {
		options.Log = slog.New(journal)
	}
	return options, func() {}
}
