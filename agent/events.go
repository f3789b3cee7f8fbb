package agent

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/tail"
)

// maxMessage bounds an event's message, which may quote a server or list a hundred findings.
const maxMessage = 4 << 10

// event returns an event of the bootstrap as a whole. All text gets into events through this file, redacted.
func (n *node) event(what, message string) bootstrap.Event {
	cfg := n.config()
	if message = n.redactor.String(message); len(message) > maxMessage {
		message = strings.ToValidUTF8(message[:maxMessage], "") + " ..."
	}
	return bootstrap.Event{
		Datetime: bootstrap.Now(), Version: bootstrap.Version, Level: "INFO",
		Component: "bootstrap", EventType: "bootstrap-" + what, Message: message,
		Scheduler: cfg.Cluster.Scheduler, ClusterName: cfg.Cluster.Name, NodeRole: cfg.Node.Role, InstanceID: n.facts.ID,
		Compute: bootstrap.Compute{
			Name: cmp.Or(cfg.Node.Name, n.facts.Name), InstanceID: n.facts.ID, InstanceType: n.facts.Type,
			AvailabilityZone: n.facts.Zone, Address: n.facts.Address, Hostname: n.facts.Hostname, QueueName: cfg.Node.Pool,
		},
	}
}

// stepEvent returns an event of one step.
func (n *node) stepEvent(s *step, what, message string) bootstrap.Event {
	event := n.event("step-"+what, message)
	event.Detail = bootstrap.Detail{Phase: s.phase, StepID: s.id}
	if s.script {
		event.Component, event.EventType = "custom-action", "custom-action-"+what
		event.Detail.Action, event.Detail.Step = actions.Phase(s.phase).Action(), s.number
	}
	return event
}

// errorEvent says why the work ended, in the given phase unless a step is to blame.
func (n *node) errorEvent(err error, phase string) bootstrap.Event {
	failure := bootstrap.AsFailure(n.deadline.explain(err), bootstrap.StateUnusable)
	event := n.event("error", failure.Error())
	event.Detail.Phase = phase
	if failed, ok := errors.AsType[stepError](err); ok {
		event = n.stepEvent(failed.step, "error", failure.Error())
		event.Detail.Stage = failed.stage
		if !failed.step.script {
			event.EventType = "bootstrap-error"
		}
	}
	cause := failure.Cause
	cause.Stderr = tail.Of(n.redactor.String(cause.Stderr))
	cause.StatusReason, cause.Code = n.redactor.String(cause.StatusReason), n.redactor.String(cause.Code)
	event.Level = "ERROR"
	event.Detail.Reason, event.Detail.Hint, event.Detail.Error = failure.Reason, n.redactor.String(failure.Hint), cause
	return event
}

// warn tells of a fault that does not fail a step.
func (n *node) warn(s *step, message string) {
	event := n.stepEvent(s, "warning", message)
	event.Level = "WARNING"
	n.emit(event)
	n.log.Warn(message, "step", s.id)
}

// emit appends to the log of events. An event that a full disk has no room for is dropped whole.
func (n *node) emit(event bootstrap.Event) {
	n.eventsMu.Lock()
	defer n.eventsMu.Unlock()
	file, err := os.OpenFile(n.root.Path(layout.EventsFile), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return
	}
	defer file.Close()
	if written, err := file.Write(event.Line()); err != nil {
		if info, err := file.Stat(); err == nil {
			_ = file.Truncate(info.Size() - int64(written))
		}
	}
}

// announce tells everyone what is about to run.
func (n *node) announce(steps []*step) {
	digest := n.config().Digest()
	if last := n.journal.Run().Update.Last; last != nil && last.State == bootstrap.UpdateDone {
		digest = last.ConfigDigest
	}
	n.tracker.showPlan(steps, digest, n.isDone)
	left := len(n.unfinished(steps))
	message := fmt.Sprintf("bootstrapping %s: %d of %d steps to run", n.config().Node.Name, left, len(steps))
	n.log.Info(message)
	n.emit(n.event("started", message))
}
