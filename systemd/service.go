package systemd

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/coreos/go-systemd/v22/journal"

	"github.com/nodeboot/nodeboot/internal/shared/console"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// JournalHandler returns a handler for a process whose stderr is the journal, and nil for any other.
// Each attribute becomes a field NODEBOOT_NAME, and the current step shows in systemctl status.
func JournalHandler() slog.Handler {
	if ours, err := journal.StderrIsJournalStream(); err != nil || !ours {
		return nil
	}
	return console.Func(func(record slog.Record) {
		fields := map[string]string{"SYSLOG_IDENTIFIER": "nodeboot"}
		for attr := range record.Attrs {
			if value := printable.Text(attr.Value.String()); value != "" {
				fields["NODEBOOT_"+strings.ToUpper(attr.Key)] = value
			}
		}
		_ = journal.Send(console.Message(record), priority(record.Level), fields) // there is nobody left to tell
		kind := fields["NODEBOOT_KIND"]
		if kind == "step-started" || kind == "ready" || kind == "failure" {
			summary, _, _ := strings.Cut(record.Message, "\n")
			summary = summary[:min(len(summary), 500)]
			_, _ = daemon.SdNotify(false, "STATUS="+printable.Line(summary))
		}
	})
}

func priority(level slog.Level) journal.Priority {
	switch {
	case level >= slog.LevelError:
		return journal.PriErr
	case level >= slog.LevelWarn:
		return journal.PriWarning
	}
	return journal.PriNotice // the unit for updates drops info, to silence systemd itself
}

// Watchdog tells systemd that this process lives until ctx ends, if its unit asks for that.
func Watchdog(ctx context.Context) {
	limit, _ := daemon.SdWatchdogEnabled(false)
	for limit > 0 && ctx.Err() == nil {
		_, _ = daemon.SdNotify(false, daemon.SdNotifyWatchdog)
		select {
		case <-time.After(limit / 4):
		case <-ctx.Done():
		}
	}
}
