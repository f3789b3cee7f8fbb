package status

import (
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// Announcer writes the events and log lines that are about the work as a whole, and not about one step.
type Announcer struct {
	files    *Files
	log      *slog.Logger
	identity *atomic.Pointer[identity]
}

// Event logs an event of the bootstrap as a whole, such as "started", and adds it to the log of events.
func (a Announcer) Event(what, message string) {
	a.files.appendEvent(a.identity.Load().event(what, message))
	a.log.Info(message)
}

// Interruption is Event for work that was told to stop.
func (a Announcer) Interruption() {
	a.files.appendEvent(a.identity.Load().event("interrupted", "interrupted"))
	a.log.Warn("interrupted; the next run goes on from here")
}

// Success is Event for "ready" or "updated".
func (a Announcer) Success(what, message string, took time.Duration) {
	event := a.identity.Load().event(what, message)
	event.Detail.DurationMS = took.Milliseconds()
	a.files.appendEvent(event)
	a.log.Info(message, "kind", "ready")
}

// Failure adds a failure to the log of events, and logs it. One that fails the node also goes to the console.
func (a Announcer) Failure(event bootstrap.Event, failsNode bool) {
	a.files.appendEvent(event)
	if failsNode {
		a.files.writeConsole(event)
	}
	a.logFailure(event)
}

// Replay logs an outcome that an earlier process has announced.
func (a Announcer) Replay(status bootstrap.Status) {
	if status.State.IsTornDown() {
		a.log.Info("this node has been torn down; to bring it back: nodeboot run --retry")
		return
	}
	if status.Error == nil {
		a.log.Info("this node is ready; nothing to do", "kind", "ready")
		return
	}
	a.logFailure(*status.Error)
	if status.WillRetry() {
		a.Retry(status.RetryAt)
		return
	}
	a.log.Info("that was the outcome of this boot; to try again: nodeboot run --retry")
}

// Retry logs when a node that has failed is tried again.
func (a Announcer) Retry(at bootstrap.Time) {
	a.log.Info("the timer tries again after " + printable.Time(at.Time) + "; to try now: nodeboot run --retry")
}

func (a Announcer) logFailure(event bootstrap.Event) {
	detail := event.Detail
	a.log.Error(fmt.Sprintf("%s: %s\n%s", detail.Reason, event.Message, detail.Hint),
		"kind", "failure",
		"reason", detail.Reason,
		"phase", detail.Phase,
		"step", detail.StepID,
		"stderr", detail.Error.Output())
}
