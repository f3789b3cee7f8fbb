package main

import (
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/agent"
	"github.com/nodeboot/nodeboot/internal/shared/blocking"
	"github.com/nodeboot/nodeboot/internal/shared/console"
	"github.com/nodeboot/nodeboot/systemd"
)

// withLog returns options that log in the way that suits where stderr goes. Call done at the end.
func withLog(cmd *cobra.Command, options agent.Options) (_ agent.Options, done func()) {
	var handler slog.Handler
	if console.IsTerminal(os.Stderr) {
		terminal := console.NewTerminal(os.Stderr)
		handler = terminal.Handler()
		options.Progress = terminal.Progress
		done = terminal.Close
	} else {
		queue := blocking.NewQueue()
		handler = console.Queued(lineHandler(), queue)
		done = queue.Close
	}
	if isVerbose(cmd) {
		handler = console.Verbose(handler)
	}
	options.Log = slog.New(handler)
	return options, done
}

// withDebugLog is withLog for a command that logs nothing unless it is asked to.
func withDebugLog(cmd *cobra.Command, options agent.Options) (_ agent.Options, done func()) {
	if !isVerbose(cmd) {
		return options, func() {}
	}
	return withLog(cmd, options)
}

func isVerbose(cmd *cobra.Command) bool {
	verbose, _ := cmd.Flags().GetBool("verbose") // every command has the flag
	return verbose
}

func lineHandler() slog.Handler {
	if journal := systemd.JournalHandler(); journal != nil {
		return journal
	}
	return console.Plain(os.Stderr)
}
