package driver

import (
	"context"
	"fmt"
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/lifecycle"
	"github.com/nodeboot/nodeboot/agent/internal/loader"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/agent/internal/steps"
	"github.com/nodeboot/nodeboot/bootstrap"
)

// job is one run, update or teardown. Each stage of drive fills in its own fields.
type job struct {
	session  *session
	decision lifecycle.Decision
	deadline *deadline
	// before is the record that the job found.
	before state.Record
	// record, records and configs are the state that begin writes.
	record  state.Record
	records state.Steps
	configs state.Configs
	// change is set for an update.
	change *change
	// keepsConfig marks a retry that goes by the config in force, as a later boot does.
	keepsConfig bool

	// Set by load.
	env *steps.Env
	// Set by plan.
	steps     steps.Plan
	selection steps.Selection
	// Set by the first save.
	stopPublishing func()
	// Set by begin.
	execution *execution
}

// change is a config that an update is to apply. A rollback is an update to the config in force.
type change struct {
	found lifecycle.Found
	// saved is nil for a rollback to the bootstrap's config.
	saved      *state.Config
	inForce    *loader.Snapshot
	isRollback bool
}

// newJob prepares a run. It writes nothing.
func newJob(s *session, decision lifecycle.Decision) *job {
	before := s.journal.Record()
	j := &job{
		session:  s,
		decision: decision,
		deadline: &deadline{since: s.born, log: s.sys.Log, onTimeout: s.sys.OnTimeout},
		before:   before,
		record:   lifecycle.Begin(before, decision, s.boot, bootstrap.Now()),
		records:  lifecycle.BeginSteps(s.journal.Steps(), before, decision, s.boot),
		configs:  s.store.Configs(),
	}
	if lifecycle.WasCutOff(before.Update) {
		j.record.Update = s.cutOffUpdate() // a later tick may try it again
	}
	if !lifecycle.StartsOver(decision) {
		j.deadline.spent = s.journal.Spent()
	}
	if last := s.journal.Status(); last != nil && last.BootID != s.sys.Host.BootID() {
		j.record.EarlierBoot = last.Updated
	}
	return j
}

// newUpdate prepares an update. It writes nothing.
func newUpdate(s *session, c change) *job {
	j := newJob(s, lifecycle.Update)
	j.record = lifecycle.BeginUpdate(j.before, c.found, bootstrap.Now())
	j.change = &c
	return j
}

// newRollback prepares to undo the last update, with a timeout of its own. It writes nothing.
func newRollback(s *session, inForce *loader.Snapshot) *job {
	j := newJob(s, lifecycle.Update)
	j.deadline.since = time.Now()
	j.record = lifecycle.BeginRollback(j.before)
	j.change = &change{saved: j.configs.Find(j.record.Applied), inForce: inForce, isRollback: true}
	return j
}

func (j *job) isRollback() bool { return j.change != nil && j.change.isRollback }

// hasBegun reports whether the journal and the Status show this job.
func (j *job) hasBegun() bool { return j.stopPublishing != nil }

// load gets the config and sets env. With an error, it still sets env to as much as could be read.
func (j *job) load(ctx context.Context) error {
	snapshot, err := loadConfig(ctx, j)
	j.env = &steps.Env{
		Snapshot:    snapshot,
		Effects:     j.session.sys.Effects,
		BootID:      j.session.sys.Host.BootID(),
		EverReady:   j.record.EverReady,
		JoinStarted: j.record.JoinStarted,
		JustLoaded:  lifecycle.JustLoaded(j.record, j.decision),
		Retried:     j.decision == lifecycle.Fresh && j.session.flags.Retry || j.keepsConfig,
		IsUpdate:    j.decision == lifecycle.Update,
		EarlierBoot: j.record.EarlierBoot.Time,
		Ledger:      j.session.ledger,
	}
	if j.record.Termination != nil {
		j.env.Termination = j.record.Termination.Reason
	}
	setUndo(j.env, j.record, j.decision)
	return err
}

// updateNumber is how the ledger knows the update that would bring the next config into force.
func updateNumber(record state.Record) int { return record.Generation + 1 }

// setUndo has an update keep what it replaces, or has the files of the last one put back.
// A later boot does that too, since it may not get ready with them. record is the one with which the work begins.
func setUndo(env *steps.Env, record state.Record, decision lifecycle.Decision) {
	update := record.Update
	if !lifecycle.MayUndo(update) || decision == lifecycle.Fresh || lifecycle.IsTeardown(decision) {
		return
	}
	if update.Last.State == bootstrap.UpdateRunning {
		env.UpdateNumber = updateNumber(record)
		return
	}
	env.Undo = &steps.Undoing{
		Update:   updateNumber(record),
		Attempt:  fmt.Sprint(update.Last.Started.UnixMilli(), " ", update.Rollbacks),
		IsFinal:  decision == lifecycle.Update,
		IsEnough: !update.OverLeftovers,
	}
}

// plan makes the steps, chooses those that run, and checks --from. It writes nothing.
func (j *job) plan(ctx context.Context) (err error) {
	j.finishMigration(ctx)
	j.env.Has = j.record.Settings
	j.env.OnDisk = j.record.OnDisk
	j.steps = steps.NewPlan(j.env)
	if j.selection, err = j.steps.Select(j.records, j.scope()); err != nil {
		return Usage(err)
	}
	return nil
}

func (j *job) scope() steps.Scope {
	last := j.record.Update.Last
	scope := steps.Scope{Work: steps.SameConfig, Boot: j.session.boot, Marked: j.record.MarkedOn(j.session.boot)}
	scope.Retry = j.keepsConfig
	switch {
	case j.decision == lifecycle.Fresh:
		scope.Work = steps.NewConfig
		scope.From = j.session.flags.From
	case j.decision == lifecycle.Update:
		scope.Work = steps.Update
		scope.Force = j.session.flags.Force && !j.isRollback()
	case lifecycle.IsTeardown(j.decision):
		scope.Work = steps.Teardown
	case j.record.Complete:
		scope.Work = steps.Maintenance
		scope.Updated = last != nil && lifecycle.IsSettled(last)
	}
	return scope
}

// finishMigration finds the resources among the steps of format 1, by the config that this had in force.
func (j *job) finishMigration(ctx context.Context) {
	if j.record.Format1 == nil {
		return
	}
	stored := loader.Stored{Base: j.configs.Saved[j.before.Config], Update: j.configs.Find(j.record.Format1.Updated)}
	snapshot, err := j.session.loader.Restore(ctx, stored)
	if err != nil { // the steps that can be planned are still found
		j.session.sys.Log.Debug(fmt.Sprintf("the config of format 1: %v", err))
	}
	plan := steps.NewPlan(&steps.Env{Snapshot: snapshot, BootID: j.env.BootID})
	j.records, j.record.Settings = plan.Rekey(j.records)
	j.record.Format1 = nil
}
