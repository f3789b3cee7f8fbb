package driver

import (
	"context"
	"fmt"
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/lifecycle"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/agent/internal/steps"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// recallTimeout bounds the wait for secrets that are read only in order to hide them.
const recallTimeout = 5 * time.Second

// execution runs the steps of a job that has begun.
type execution struct {
	session  *session
	decision lifecycle.Decision
	env      *steps.Env
	plan     steps.Plan
	scope    steps.Scope
	files    *workFiles
	// knownSecrets are those that earlier processes may have left on the machine.
	knownSecrets state.Secrets

	engine engine.Engine
	syncer *syncer
}

func newExecution(j *job) *execution {
	return &execution{
		session:      j.session,
		decision:     j.decision,
		env:          j.env,
		plan:         j.steps,
		scope:        j.scope(),
		files:        &workFiles{session: j.session, plan: j.steps, selection: j.selection},
		knownSecrets: j.configs.Secrets,
	}
}

// run runs the steps that are due.
func (e *execution) run(ctx context.Context, selection steps.Selection) (engine.Result, error) {
	if e.decision == lifecycle.Reboot {
		return engine.Reboot, nil
	}
	e.announce(selection)
	fetcher := e.files.fetcher(e.env.Snapshot, e.decision == lifecycle.Fresh)
	if e.decision == lifecycle.Fresh {
		rebootsFirst := e.session.journal.Record().RebootDue
		fetcher.refreshUnused(ctx, rebootsFirst)
		if rebootsFirst {
			return engine.Reboot, nil
		}
	}
	if len(selection.Due) > 0 {
		e.env.RecallSecrets(ctx, e.knownSecrets, recallTimeout)
	}
	e.syncer = startSyncer(e.session)
	recorder := newRecorder(e)
	e.env.KeepSettings = recorder.keepSettings
	e.env.KeepOnDisk = recorder.keepOnDisk
	e.env.KubeletName = func() string { return e.session.journal.Record().KubeletName }
	e.env.KeepKubeletName = recorder.keepKubeletName
	e.env.Invalidate = recorder.invalidate
	e.env.Unapply = recorder.unapply
	e.env.Reinstate = recorder.reinstate
	e.env.Mark = recorder.mark
	e.env.IsMarked = func(key string) bool { return e.session.journal.Record().Marked[key] == e.session.boot }
	e.env.Outputs = e.plan.Outputs(e.session.journal.Step)
	e.engine.Journal = recorder
	e.engine.Observer = e.session.observer
	for {
		result, err := e.engine.Run(ctx, e.plan.Runnable(e.env, selection, fetcher.fetch))
		if result != engine.Replan {
			return result, err
		}
		e.engine.Wait()
		if e.env.Undo != nil { // the files that are back may hold earlier values
			e.env.RecallSecrets(ctx, e.knownSecrets, recallTimeout)
		}
		selection = e.selectAgain()
		e.session.observer.SetPlan(shownPlan(e.plan, selection), e.env.Digest())
	}
}

// selectAgain goes on with what the journal says now.
func (e *execution) selectAgain() steps.Selection {
	scope := e.scope
	if scope.Work == steps.NewConfig {
		scope = steps.Scope{Work: steps.SameConfig, Boot: scope.Boot}
	}
	scope.Marked = e.session.journal.Record().MarkedOn(scope.Boot)
	selection, _ := e.plan.Select(e.session.journal.Steps(), scope) // only --from has errors
	return selection
}

func (e *execution) announce(selection steps.Selection) {
	due := len(selection.Due)
	if e.decision == lifecycle.Update && e.env.Undo != nil {
		e.session.sys.Log.Info("rolling back to the config in force")
		return
	}
	if e.decision == lifecycle.Update {
		e.session.sys.Log.Info("applying the config: " + printable.Count(due, "step") + " to run")
		return
	}
	if e.env.Termination != "" {
		message := fmt.Sprintf("tearing down for %s: %s to run", e.env.Termination, printable.Count(due, "script"))
		e.session.announcer.Event("terminating", message)
		return
	}
	all := printable.Count(len(e.plan.Shown(selection)), "step")
	message := fmt.Sprintf("bootstrapping %s: %d of %s to run", e.env.Config.Node.Name, due, all)
	e.session.announcer.Event("started", message)
	for _, step := range selection.WithStaleOutputs(e.plan) {
		const format = "%s has used outputs of a script that runs again; to run it again too: nodeboot run --from %s"
		e.session.sys.Log.Warn(fmt.Sprintf(format, step.Title, step.ID))
	}
}

// cleanUp comes after the report: it waits for background work and for the disk, and removes what is of no more use.
func (e *execution) cleanUp(reached bootstrap.State, result bootstrap.Status) {
	e.engine.Wait()
	e.syncer.stop()
	goesOn := !lifecycle.IsReadyOrFailed(reached)
	if !goesOn {
		e.files.prune(false)
	}
	if !syncBeforeExit(e.session, goesOn) {
		return
	}
	if goesOn {
		e.files.promoteDownloads()
	}
	if reached == bootstrap.Ready {
		e.tidy()
	}
	updateIsOpen := result.Update != nil && result.Update.State != bootstrap.UpdateDone
	if reached == bootstrap.Ready && result.State == bootstrap.Ready && !updateIsOpen {
		e.forgetOverwrittenSecrets()
	}
}

// tidy removes what was kept for an earlier config.
func (e *execution) tidy() {
	record := e.session.journal.Record()
	if last := record.Update.Last; lifecycle.IsSettled(last) {
		steps.SettleKeptScripts(e.env, e.plan, last != nil && last.State == bootstrap.UpdateRolledBack)
	}
	if err := e.env.Ledger.Tidy(updateNumber(record)); err != nil {
		e.session.sys.Log.Warn(fmt.Sprintf("backups that are of no more use may stay: %v", err))
	}
}

// forgetOverwrittenSecrets is for when every file of the config is on disk.
func (e *execution) forgetOverwrittenSecrets() {
	s := e.session
	configs := s.store.Configs()
	configs.Secrets = configs.Secrets.Overwritten(e.env.Config)
	if err := s.store.SaveConfigs(configs, s.journal.Record()); err != nil {
		s.sys.Log.Debug(fmt.Sprintf("cannot forget the files that hold no secret any more: %v", err))
	}
}
