package agent

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/node/state"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

const (
	// maxUpdateAttempts is one attempt at a config, and the next two ticks.
	maxUpdateAttempts = 3
	// tickPatience is short, since the next tick is the retry.
	tickPatience = 5 * time.Second
	tickTimeout  = 45 * time.Second
)

// The errors of Update that have been logged already, or that need no words.
var (
	ErrUpdateFailed = errors.New("the update failed")
	ErrUnfinished   = errors.New("the work is not finished")
)

// Update is one tick of the timer: it sends the reports that are owed, and
// applies a changed config to a ready node. With force it applies the config
// at once, changed or not. A tick that has nothing to do logs nothing.
func Update(ctx context.Context, options Options, force bool) error {
	n, err := newNode(options)
	if err != nil {
		return err
	}
	defer n.close()
	if _, err := os.Stat(n.root.Path(layout.SavedConfig)); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err := n.tryLock(); errors.Is(err, state.ErrLocked) {
		return ErrUnfinished
	} else if err != nil {
		return err
	}
	if err := n.openForTick(ctx); err != nil {
		n.sayOnce("state", fmt.Sprintf("cannot look for an update: %v", err))
		return ErrUpdateFailed
	}
	n.sayOnce("state", "")
	run := n.journal.Run()
	if run.State == bootstrap.Warm && n.inService(ctx) {
		return n.leaveWarmPool(ctx)
	}
	defer n.queue.Flush(ctx)
	if run.State != bootstrap.Ready || run.Boot != n.boot() {
		if force || len(n.given) > 0 {
			n.log.Warn("only a node that is ready takes an update; see nodeboot status")
		}
		return nil
	}
	if n.queue.Remind(*run.Final); !n.config().Update.On() && !force {
		return nil
	}
	return n.update(ctx, force)
}

func (n *node) inService(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, tickTimeout)
	defer cancel()
	target, _ := n.machine.LifecycleTarget(ctx) // the next tick asks again
	return target == "InService"
}

// leaveWarmPool goes on with the bootstrap of an instance that was kept running or hibernated, and so has not booted again.
func (n *node) leaveWarmPool(ctx context.Context) error {
	n.queue.Quiet = false
	work, stop := n.withDeadline(ctx)
	defer stop()
	switch n.finish(ctx, n.bootstrap(work, resume)).State {
	case bootstrap.Ready:
		return nil
	case bootstrap.Failed:
		return ErrUpdateFailed
	default:
		return ErrUnfinished
	}
}

func (n *node) openForTick(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, tickTimeout)
	defer cancel()
	if n.facts, err = n.machine.Facts(ctx); err != nil {
		return err
	}
	if err := n.openState(); err != nil {
		return err
	}
	n.queue.Quiet = true
	if err := n.useSavedConfig(ctx); n.journal.Run().State == bootstrap.Ready {
		return err
	}
	return nil // the config of a failed node may be invalid, and its reporters are still owed that
}

// sayOnce logs a complaint unless one on that subject stands since this boot began. An empty one withdraws it.
func (n *node) sayOnce(subject, complaint string) {
	mark := n.root.Path(layout.RunDir, "said-"+subject)
	if complaint == "" {
		_ = os.Remove(mark)
	} else if err := os.Mkdir(mark, 0o700); !errors.Is(err, os.ErrExist) {
		n.log.Error(complaint)
	}
}

func (n *node) update(ctx context.Context, force bool) error {
	docs, next, err := n.lookForChange(ctx)
	if ctx.Err() != nil {
		return ErrUnfinished
	} else if err != nil {
		n.rejectUpdate(err, force || len(n.given) > 0)
		return ErrUpdateFailed
	}
	record := n.journal.Run().Update
	changed := next.Digest() != cmp.Or(record.Attempted, n.config().Digest())
	unfinished := record.Last != nil && record.Last.State != bootstrap.UpdateDone && record.Last.Attempts < maxUpdateAttempts
	switch {
	case force:
	case !changed && !unfinished && record.Last != nil && record.Last.State == bootstrap.UpdateRunning:
		n.tracker.status = *n.journal.Run().Final
		return n.finishUpdate(ctx, *record.Last, bootstrap.Failf(bootstrap.TooManyRestarts, "the update was started %d times and never finished", record.Last.Attempts))
	case !changed && !unfinished, !next.Update.On():
		if record.Pending = nil; n.journal.Run().Update.Pending != nil {
			n.commitUpdate(record, *n.journal.Run().Final)
		}
		return nil
	case changed && !n.spreadHasPassed(next):
		return nil
	}
	return n.applyUpdate(ctx, docs, next, changed || force)
}

// lookForChange reads the present config, with conditional requests, and leaves the one in use in force.
func (n *node) lookForChange(ctx context.Context) ([]config.Document, *config.Config, error) {
	ctx, cancel := context.WithTimeout(ctx, tickTimeout)
	defer cancel()
	inUse, patient, known := n.config(), n.fetcher, n.saved.Remote
	n.fetcher, n.known = n.newFetcher(tickPatience), known
	sources := n.saved.Sources
	otherSources := n.rememberSources()
	docs, err := n.loadConfig(ctx)
	next := n.config()
	n.fetcher = patient
	n.adopt(inUse)
	err = cmp.Or(err, n.connect(ctx))
	same := func(a, b fetch.Document) bool { return a.ETag == b.ETag && a.Modified == b.Modified }
	if err != nil { // sources that do not load are not remembered
		n.saved.Sources = sources
	}
	if otherSources || !maps.EqualFunc(known, n.saved.Remote, same) {
		err = cmp.Or(err, stateFailure(n.savedFile().Save(n.saved)))
	}
	return docs, next, configFailure(err)
}

// rejectUpdate tells of a config that cannot be used: once, unless somebody has asked for this update.
func (n *node) rejectUpdate(err error, asked bool) {
	event, record := n.errorEvent(fmt.Errorf("the node stays as it is: %w", err), "config"), n.journal.Run().Update
	if said := record.Pending; !asked && said != nil && said.Error != nil && said.Error.Detail.Reason == event.Detail.Reason &&
		(event.Detail.Reason != bootstrap.ConfigInvalid || said.Error.Message == event.Message) {
		return
	}
	record.Pending = &bootstrap.Update{State: bootstrap.UpdateFailed, Started: bootstrap.Now(), Error: &event}
	n.commitUpdate(record, *n.journal.Run().Final)
	n.emit(event)
	n.logFailure(event)
}

// spreadHasPassed holds a change back for this instance's own share of update.spread.
func (n *node) spreadHasPassed(next *config.Config) bool {
	if next.Update.Spread == 0 {
		return true
	}
	sum := sha256.Sum256([]byte(n.facts.ID))
	delay := time.Duration(binary.BigEndian.Uint64(sum[:]) % uint64(next.Update.Spread))
	record := n.journal.Run().Update
	if record.Pending == nil || record.Pending.ConfigDigest != next.Digest() {
		record.Pending = &bootstrap.Update{State: bootstrap.UpdateWaiting, Started: bootstrap.Now(), ConfigDigest: next.Digest()}
		n.commitUpdate(record, *n.journal.Run().Final)
		n.log.Info("the config has changed; this instance applies it in " + printable.Duration(delay))
	}
	return time.Since(record.Pending.Started.Time).Abs() >= delay
}

// applyUpdate makes next the config in use, as far as an update can, and runs the steps of an update.
func (n *node) applyUpdate(ctx context.Context, docs []config.Document, next *config.Config, first bool) error {
	run, before := n.journal.Run(), n.plan()
	attempt := &bootstrap.Update{State: bootstrap.UpdateRunning, Started: bootstrap.Now(), ConfigDigest: next.Digest(), Attempts: 1}
	if !first {
		attempt.Attempts += run.Update.Last.Attempts
	}
	work, stop := n.withDeadline(ctx)
	defer stop()
	n.saved.Updated = docs
	err := n.useSavedConfig(work)
	all, todo, forgotten := n.planUpdate(before)
	attempt.NotApplied = n.config().NotUpdatable(next)
	run.Update = state.Update{Attempted: next.Digest(), Last: attempt}
	change := state.Change{Run: &run, Steps: append(n.endLeftovers(), forgotten...)}
	err = cmp.Or(err, stateFailure(errors.Join(n.journal.Commit(change), n.savedFile().Save(n.saved))))

	n.log.Info(fmt.Sprintf("applying a changed config: %d steps to run", len(todo)))
	if len(attempt.NotApplied) > 0 {
		n.log.Warn("only a new instance takes the changes to: " + strings.Join(attempt.NotApplied, ", "))
	}
	n.tracker.status.State = bootstrap.Ready
	n.tracker.showPlan(all, run.Final.ConfigDigest, func(s *step) bool { return !slices.Contains(todo, s) })
	n.tracker.start(work, run)
	if err == nil {
		n.recallSecrets(work)
		err = n.execute(work, todo)
	}
	n.tracker.stop()
	return n.finishUpdate(ctx, *attempt, err)
}

// planUpdate returns the steps to show and those to run, and the records that
// must go so that these run, and so that a rollback finds its steps undone.
func (n *node) planUpdate(before []*step) (all, todo []*step, forgotten []state.Step) {
	all = n.plan()
	kept := map[string]bool{}
	for _, s := range all {
		if kept[s.fingerprint] = true; s.updatable && !n.journal.Step(s.fingerprint).Done {
			todo = append(todo, s)
		}
	}
	scripts := n.phase("postupdate", n.scriptSteps(actions.Postupdate))
	all, todo = append(all, scripts...), append(todo, scripts...)
	for _, s := range slices.Concat(todo, slices.DeleteFunc(before, func(s *step) bool { return kept[s.fingerprint] })) {
		n.dropDownloads(s)
		forgotten = append(forgotten, state.Step{Fingerprint: s.fingerprint})
	}
	return all, todo, forgotten
}

func (n *node) finishUpdate(ctx context.Context, attempt bootstrap.Update, err error) error {
	if err != nil && ctx.Err() != nil {
		n.interrupted(ctx)
		return ErrUnfinished
	}
	n.tracker.showFailure(err)
	final, record := n.tracker.snapshot(), n.journal.Run().Update
	record.Last = &attempt
	if err != nil {
		event := n.errorEvent(err, final.Phase)
		attempt.State, attempt.Error = bootstrap.UpdateFailed, &event
		n.commitUpdate(record, final)
		n.emit(event)
		n.logFailure(event)
		return ErrUpdateFailed
	}
	attempt.State, final.ConfigDigest = bootstrap.UpdateDone, attempt.ConfigDigest
	n.commitUpdate(record, final)
	n.emit(n.event("updated", "the changed config is applied"))
	n.log.Info("the changed config is applied", "kind", "ready")
	return nil
}

// commitUpdate records how far updates are. The node stays ready whatever they do.
func (n *node) commitUpdate(record state.Update, status bootstrap.Status) {
	run := n.journal.Run()
	run.Update = record
	status.Phase, status.Update, n.queue.Quiet = "ready", record.Shown(), false
	_ = n.commit(run, n.restamp(status))
}
