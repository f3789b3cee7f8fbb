package status

import (
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
	"github.com/nodeboot/nodeboot/internal/shared/version"
)

const teardownPhase = "preterminate"

// Options are what an Observer needs.
type Options struct {
	Files    *Files
	Journal  *state.Journal
	Facts    cloud.Facts
	BootID   string
	Redactor *redact.Redactor
	// Log's records get the attributes kind, step and others, which the terminal and systemd's journal show.
	Log *slog.Logger
	// Progress, if set, is told how far the download for a step is.
	Progress func(step string, done, total int64)
}

// Observer follows one run or update.
type Observer struct {
	options  Options
	board    *board
	identity atomic.Pointer[identity]
}

// New returns an Observer in the config phase.
func New(options Options) *Observer {
	o := &Observer{options: options, board: newBoard()}
	o.identity.Store(&identity{
		facts:       options.Facts,
		kubeletName: options.Journal.Record().KubeletName,
		redactor:    options.Redactor,
	})
	return o
}

// SetConfig takes what a Status says of the config in force.
func (o *Observer) SetConfig(cfg *config.Config, documents []bootstrap.Document) {
	id := *o.identity.Load()
	id.cluster = cfg.Cluster
	id.node = cfg.Node
	id.documents = documents
	id.updatesOff = !cfg.Update.On()
	o.identity.Store(&id)
}

// SetKubeletName calls the node what its Node is called, or with "" what the config does.
func (o *Observer) SetKubeletName(name string) {
	id := *o.identity.Load()
	id.kubeletName = name
	o.identity.Store(&id)
}

// SetPlan lists the steps, and names the config that is in force.
func (o *Observer) SetPlan(plan Plan, digest string) { o.board.setPlan(plan, digest) }

// Observe implements engine.Observer.
func (o *Observer) Observe(event engine.Event) {
	log := o.options.Log
	switch event := event.(type) {
	case engine.PhaseEntered:
		o.board.setPhase(event.Phase)
		log.Debug("entering the phase " + event.Phase)
	case engine.StepStarted:
		o.board.setStep(event.Step, event.Progress, bootstrap.StepRunning)
		log.Info(event.Step.ID+" "+event.Step.Name, "kind", "step-started", "step", event.Step.ID)
	case engine.StepEnded:
		o.stepEnded(event)
	case engine.Waited:
		waited := o.identity.Load().stepEvent(event.Step, "waited", "waited for "+event.For)
		waited.Detail.DurationMS = event.Duration.Milliseconds()
		o.options.Files.appendEvent(waited)
	case engine.Retrying:
		o.retrying(event)
	case engine.Warning:
		o.warn(event)
	case engine.Output:
		log.Info(event.Line, "kind", "output", "step", event.Step.ID)
	case engine.OutputCut:
		log.Warn("the rest of this output is only in "+event.Path, "step", event.Step.ID)
	case engine.DownloadProgress:
		if o.options.Progress != nil {
			o.options.Progress(event.Step.ID, event.Done, event.Total)
		}
	case engine.Downloaded:
		o.downloaded(event)
	}
}

func (o *Observer) stepEnded(ended engine.StepEnded) {
	step := ended.Step
	ended.Progress.Warning.Message = Brief(o.options.Redactor, ended.Progress.Warning.Message)
	o.board.setStep(step, ended.Progress, bootstrap.StepPending)
	millis := ended.Progress.Duration.Milliseconds()
	if !ended.Progress.Done {
		o.options.Log.Info(step.ID+" "+step.Name+": not finished", "kind", "step-ended", "step", step.ID)
		return
	}
	if ended.Err != nil {
		event := o.identity.Load().warningEvent(ended.Err)
		event.Detail.DurationMS = millis
		o.options.Files.appendEvent(event)
		message := fmt.Sprintf("%s: %s; going on", event.Detail.Reason, event.Message)
		if step.Phase != teardownPhase {
			message += ", since it has onFailure: warn"
		}
		o.options.Log.Warn(message, "kind", "step-warned", "step", step.ID)
		return
	}
	message := fmt.Sprintf("%s %s: done in %s", step.ID, step.Name, printable.Millis(millis))
	o.options.Log.Info(message, "kind", "step-done", "step", step.ID, "duration_ms", millis)
	event := o.identity.Load().stepEvent(step, "finished", step.Title+" finished")
	event.Detail.DurationMS = millis
	o.options.Files.appendEvent(event)
}

func (o *Observer) retrying(retrying engine.Retrying) {
	what := "retrying"
	if retrying.Source != "" {
		what += " " + retrying.Source
	}
	if retrying.Pause > 0 {
		what += " in " + printable.Duration(retrying.Pause)
	}
	o.options.Log.Warn(fmt.Sprintf("%s: %v", what, retrying.Err), "step", retrying.Step.ID)
}

func (o *Observer) warn(warning engine.Warning) {
	event := o.identity.Load().stepEvent(warning.Step, "warning", warning.Message)
	event.Level = "WARNING"
	o.options.Files.appendEvent(event)
	o.options.Log.Warn(warning.Message, "step", warning.Step.ID)
}

func (o *Observer) downloaded(download engine.Downloaded) {
	event := o.identity.Load().stepEvent(download.Step, "downloaded", "downloaded "+download.Source)
	event.Detail.Stage = string(engine.Downloading)
	event.Detail.DurationMS = download.Duration.Milliseconds()
	o.options.Files.appendEvent(event)
	o.options.Log.Debug(event.Message, "step", download.Step.ID)
}

// Announcer returns what speaks of the work as a whole.
func (o *Observer) Announcer() Announcer {
	return Announcer{o.options.Files, o.options.Log, &o.identity}
}

// Fail marks the step that an error blames, if it blames one, and returns the event for the error.
func (o *Observer) Fail(err error) bootstrap.Event {
	if failed, ok := errors.AsType[*engine.StepError](err); ok {
		o.board.editStep(failed.Step.ID, func(row *bootstrap.Step) { row.State = bootstrap.StepFailed })
		o.board.setPhase(failed.Step.Phase) // a later one may have begun beside it
	}
	return o.identity.Load().errorEvent(err, o.board.status().Phase)
}

// Status returns the Status that goes with a record, with the next sequence.
func (o *Observer) Status(record state.Record) bootstrap.Status {
	id := o.identity.Load()
	status := o.board.status()
	status.Version = bootstrap.Version
	status.BootID = o.options.BootID
	status.InstanceID = id.facts.ID
	status.Address = id.facts.Address
	status.NodeName = id.nodeName()
	status.ClusterName = id.cluster.Name
	return o.Restamp(o.Describe(status), record)
}

// Describe gives a Status the fields by which a controller sorts a fleet.
func (o *Observer) Describe(status bootstrap.Status) bootstrap.Status {
	id := o.identity.Load()
	status.Pool = id.node.Pool
	status.Type = id.facts.Type
	status.Zone = id.facts.Zone
	status.Documents = id.documents
	status.UpdatesOff = id.updatesOff
	if id.facts.ID != "" {
		status.Cohort = new(config.CohortOf(id.facts.ID))
	}
	return status
}

// Restamp makes an earlier Status the newest, with the states of a record.
func (o *Observer) Restamp(status bootstrap.Status, record state.Record) bootstrap.Status {
	status.State = record.State
	status.ConfigLoaded = record.LoadedAt
	status.Started = record.Started
	status.Finished = record.Finished
	status.RetryAt = record.Recovery.RetryAt
	status.Update = record.Update.Shown()
	if record.State == bootstrap.Ready && !record.Busy {
		status.Phase = "ready"
	}
	status.Termination = record.Termination
	if record.Termination != nil {
		status.Phase = teardownPhase
	}
	if record.State != bootstrap.Failed {
		status.Error = nil
	}
	status.AgentVersion = version.String()
	status.Sequence = o.options.Journal.NextSequence()
	status.Updated = bootstrap.Now()
	return status
}
