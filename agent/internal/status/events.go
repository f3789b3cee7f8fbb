package status

import (
	"cmp"
	"errors"
	"strings"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
	"github.com/nodeboot/nodeboot/internal/shared/tail"
)

// maxMessage bounds an event's message, which may quote a server or list a hundred findings.
const maxMessage = 4 << 10

// identity is who a Status or an event is about. All text gets into events through it, redacted.
type identity struct {
	facts       cloud.Facts
	cluster     config.Cluster
	node        config.Node
	documents   []bootstrap.Document
	updatesOff  bool
	kubeletName string
	redactor    *redact.Redactor
}

func (id identity) nodeName() string { return cmp.Or(id.kubeletName, id.node.Name, id.facts.Name) }

// event returns an event of the bootstrap as a whole.
func (id identity) event(what, message string) bootstrap.Event {
	message = id.redactor.String(message)
	if len(message) > maxMessage {
		message = strings.ToValidUTF8(message[:maxMessage], "") + " ..."
	}
	return bootstrap.Event{
		Datetime:    bootstrap.Now(),
		Version:     bootstrap.Version,
		Level:       "INFO",
		Component:   "bootstrap",
		EventType:   "bootstrap-" + what,
		Message:     message,
		Scheduler:   id.cluster.Scheduler,
		ClusterName: id.cluster.Name,
		NodeRole:    id.node.Role,
		InstanceID:  id.facts.ID,
		Compute: bootstrap.Compute{
			Name:             id.nodeName(),
			InstanceID:       id.facts.ID,
			InstanceType:     id.facts.Type,
			AvailabilityZone: id.facts.Zone,
			Address:          id.facts.Address,
			Hostname:         id.facts.Hostname,
			QueueName:        id.node.Pool,
		},
	}
}

// stepEvent returns an event of one step. That of a script is one of ParallelCluster's custom actions.
func (id identity) stepEvent(step engine.Label, what, message string) bootstrap.Event {
	event := id.event("step-"+what, message)
	event.Detail = bootstrap.Detail{Phase: step.Phase, StepID: step.ID}
	if step.Script {
		event.Component = "custom-action"
		event.EventType = "custom-action-" + what
		event.Detail.Action = actions.Phase(step.Phase).Action()
		event.Detail.Step = step.Number
	}
	return event
}

// errorEvent says why the work ended, in the given phase unless a step is to blame.
func (id identity) errorEvent(err error, phase string) bootstrap.Event {
	failure := bootstrap.AsFailure(err, bootstrap.StateUnusable)
	event := id.event("error", failure.Error())
	event.Detail.Phase = phase
	if failed, ok := errors.AsType[*engine.StepError](err); ok {
		event = id.stepEvent(failed.Step, "error", failure.Error())
		event.Detail.Stage = string(failed.Stage)
		if !failed.Step.Script {
			event.EventType = "bootstrap-error"
		}
	}
	event.Level = "ERROR"
	event.Detail.Reason = failure.Reason
	event.Detail.Hint = id.redactor.String(failure.Hint)
	event.Detail.Error = failure.Cause
	event.Detail.Error.Stderr = tail.Of(id.redactor.String(failure.Cause.Stderr))
	event.Detail.Error.Stdout = tail.Of(id.redactor.String(failure.Cause.Stdout))
	event.Detail.Error.StatusReason = id.redactor.String(failure.Cause.StatusReason)
	event.Detail.Error.Code = id.redactor.String(failure.Cause.Code)
	return event
}

// warningEvent is the error event of a step that was allowed to fail.
func (id identity) warningEvent(failed *engine.StepError) bootstrap.Event {
	event := id.errorEvent(failed, failed.Step.Phase)
	event.Level = "WARNING"
	event.EventType = id.stepEvent(failed.Step, "warning", "").EventType
	return event
}
