package driver

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"reflect"
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/lifecycle"
	"github.com/nodeboot/nodeboot/agent/internal/loader"
	"github.com/nodeboot/nodeboot/agent/internal/queue"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/lock"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

const (
	// tickRetryTimeout is short, since the next tick is the retry.
	tickRetryTimeout = 5 * time.Second
	// tickTimeout bounds each thing that a tick finds out before it acts.
	tickTimeout = 45 * time.Second
)

// The errors of Tick that have been logged already, or that need no words.
var (
	ErrUpdateFailed = errors.New("the update failed")
	ErrUnfinished   = errors.New("the work is not finished")
)

// Tick sends the queued reports, and applies a changed config to a ready node.
// One that has nothing to do writes and logs nothing.
func Tick(ctx context.Context, sys System, flags Flags) error {
	if names, err := sys.Disk.List(sys.Root.Path(layout.StateDir)); err == nil && len(names) == 0 {
		return nil
	}
	unlock, lockErr := sys.Host.TryLock()
	if errors.Is(lockErr, lock.ErrLocked) {
		return ErrUnfinished
	}
	if errors.Is(lockErr, ErrNotRoot) {
		return lockErr
	}
	opening, cancel := context.WithTimeout(ctx, tickTimeout)
	defer cancel()
	s, err := openSession(opening, sys, flags, lockErr)
	defer s.close(ctx, unlock)
	logOnce(sys, err)
	if err != nil {
		return ErrUpdateFailed
	}
	return (&tick{session: s}).run(ctx)
}

// logOnce logs why a tick cannot work, unless the one before has. A nil error ends that.
func logOnce(sys System, cause error) {
	mark := sys.Root.Path(layout.TickMark)
	_, err := sys.Disk.Read(mark)
	logged := !errors.Is(err, fs.ErrNotExist)
	switch {
	case cause == nil && logged:
		_ = sys.Disk.Remove(mark) // at worst the next error is not logged
	case cause != nil && !logged:
		_ = sys.Disk.Write(mark, nil, 0o600) // at worst this one is logged again
		sys.Log.Error(fmt.Sprintf("cannot look for an update: %v", cause))
	}
}

// tick is one call of nodeboot update.
type tick struct {
	*session
	inForce *loader.Snapshot
	// hasNews is set once there is a new Status to report.
	hasNews bool
}

func (t *tick) run(ctx context.Context) error {
	decision := t.decide(t.request(ctx))
	if decision == lifecycle.Resume { // an instance that was kept running or hibernated has not booted again
		status, _ := newJob(t.session, decision).drive(ctx) // only a fresh start has errors
		return errorFor(status.State == bootstrap.Ready, status.State == bootstrap.Failed)
	}
	restoring, cancel := context.WithTimeout(ctx, tickTimeout)
	defer cancel()
	var err error
	if t.inForce, err = t.restore(restoring, nil); err != nil { // its reporters may work all the same
		t.sys.Log.Debug(fmt.Sprintf("the saved config: %v", err))
	}
	t.use(t.inForce)
	t.reconcile()

	var next *change
	err = nil
	if decision == lifecycle.Update {
		next, err = t.lookForChange(ctx)
	} else if t.isAsked() {
		t.sys.Log.Warn("only a node that is ready takes an update; see nodeboot status")
	}
	if next != nil {
		return t.apply(ctx, *next)
	}
	ready := decision == lifecycle.Update
	_, systemdIsBehind := t.unitMark()
	t.report(ctx, ready && systemdIsBehind, queue.FlushOptions{Quiet: !t.hasNews, Reoffer: ready})
	syncBeforeExit(t.session, false)
	return err
}

func errorFor(succeeded, failed bool) error {
	switch {
	case succeeded:
		return nil
	case failed:
		return ErrUpdateFailed
	}
	return ErrUnfinished
}

// isAsked reports whether a person has asked for this update.
func (t *tick) isAsked() bool { return t.flags.Force || len(t.flags.Sources) > 0 }

func (t *tick) request(ctx context.Context) lifecycle.Request {
	if t.store.Record().State != bootstrap.Warm {
		return lifecycle.Tick
	}
	ctx, cancel := context.WithTimeout(ctx, tickTimeout)
	defer cancel()
	if target, _ := t.sys.Metadata.LifecycleTarget(ctx); target == "InService" { // else the next tick asks again
		return lifecycle.TickInService
	}
	return lifecycle.Tick
}

func (t *tick) apply(ctx context.Context, next change) error {
	status, _ := newUpdate(t.session, next).drive(ctx) // only a fresh start has errors
	if status.Update == nil {
		return ErrUnfinished
	}
	return errorFor(status.Update.State == bootstrap.UpdateDone, status.Update.State == bootstrap.UpdateFailed)
}

// lookForChange loads the present config, and returns it if it is to be applied now.
func (t *tick) lookForChange(ctx context.Context) (*change, error) {
	if !t.inForce.Config.Update.On() && !t.flags.Force {
		return nil, t.failIfCutOff()
	}
	loaded, err := t.loadPresent(ctx)
	switch {
	case ctx.Err() != nil:
		return nil, ErrUnfinished
	case err != nil && t.hasNewSources():
		return nil, unchanged(err)
	case err != nil:
		return nil, t.reject(loaded, err)
	}
	found := lifecycle.Found{
		InForce: t.inForce.Digest(),
		Digest:  loaded.Digest(),
		Enabled: loaded.Config.Update.On(),
		Delay:   shareOf(loaded.Config.Update.Spread, t.facts.ID),
		Force:   t.flags.Force,
	}
	decision := lifecycle.DecideUpdate(t.store.Record().Update, found, bootstrap.Now())
	t.sys.Log.Debug(fmt.Sprintf("the config in force is %s, and the present one %s: %s",
		found.InForce, found.Digest, decision))
	if err := t.remember(loaded); err != nil {
		return nil, err
	}
	if decision == lifecycle.Apply {
		return &change{found, state.Config{Documents: loaded.Saved.Documents}, t.inForce}, nil
	}
	t.hold(decision, found)
	return nil, t.failIfCutOff()
}

// loadPresent makes conditional requests, and leaves the config in force alone.
func (t *tick) loadPresent(ctx context.Context) (loader.Loaded, error) {
	ctx, cancel := context.WithTimeout(ctx, tickTimeout)
	defer cancel()
	return t.loader.Load(ctx, loader.Request{
		Sources:      t.sources(),
		Remote:       t.store.Configs().Remote,
		Trust:        t.inForce.Saved.Trust,
		RetryTimeout: tickRetryTimeout,
	})
}

// shareOf returns an instance's own fixed share of update.spread.
func shareOf(spread time.Duration, instanceID string) time.Duration {
	if spread == 0 {
		return 0
	}
	sum := sha256.Sum256([]byte(instanceID))
	return time.Duration(binary.BigEndian.Uint64(sum[:]) % uint64(spread))
}

// remember keeps the sources, the tags and the versions of the documents for the next tick, if they are new.
func (t *tick) remember(loaded loader.Loaded) error {
	before := t.store.Record()
	record := before
	record.Tags = t.loader.Tags()
	configs := t.store.Configs()
	configs.Remote = loaded.Remote
	if t.hasNewSources() {
		record.Sources = configs.AddSources(t.sources())
	}
	if err := t.store.SaveConfigs(configs, record); err != nil {
		return stateFailure(err)
	}
	if record.Sources == before.Sources && maps.Equal(record.Tags, before.Tags) {
		return nil
	}
	return stateFailure(t.store.Append(state.Change{Record: &record}))
}

// hold records that a change is waiting, or that none is.
func (t *tick) hold(decision lifecycle.UpdateDecision, found lifecycle.Found) {
	before := t.store.Record().Update
	update := lifecycle.Hold(before, decision, found, bootstrap.Now())
	if update.Waiting != nil && update.Waiting != before.Waiting {
		t.sys.Log.Info("the config has changed; this instance applies it in " + printable.Duration(found.Delay))
	}
	if !reflect.DeepEqual(update, before) {
		t.commitUpdate(update)
	}
}

// reject reports a config that cannot be used: once, unless somebody has asked for this update.
func (t *tick) reject(loaded loader.Loaded, cause error) error {
	_ = t.remember(loaded) // at worst the next tick's requests are not conditional
	_ = t.failIfCutOff()   // this tick fails anyway
	update := t.store.Record().Update
	event := t.observer.Fail(unchanged(bootstrap.AsFailure(cause, bootstrap.ConfigInvalid)))
	if t.isAsked() || lifecycle.IsNewRejection(update, event) {
		t.commitUpdate(lifecycle.Reject(update, event))
		t.observer.AnnounceFailure(event, false)
	}
	return ErrUpdateFailed
}

// failIfCutOff marks as failed an update that never ended, and that this tick does not take up again.
func (t *tick) failIfCutOff() error {
	if !lifecycle.WasCutOff(t.store.Record().Update) {
		return nil
	}
	update := t.cutOffUpdate()
	t.commitUpdate(update)
	t.observer.AnnounceFailure(*update.Last.Error, false)
	return ErrUpdateFailed
}

// cutOffUpdate returns the updates with the last one, which never ended, marked as failed.
func (s *session) cutOffUpdate() state.Update {
	record := s.store.Record()
	const message = "the update was cut off in attempt %d of %d"
	cause := bootstrap.Failf(bootstrap.TooManyRestarts, message, record.Update.Last.Attempts, lifecycle.MaxUpdateAttempts).
		WithHint("Find out what ended nodeboot or rebooted the machine. Ticks make the attempts that are left.")
	outcome := lifecycle.Outcome{State: bootstrap.Failed, Error: new(s.observer.Fail(cause))}
	return lifecycle.Finish(record, lifecycle.Update, outcome).Update
}

// commitUpdate records and queues news of updates. The node stays ready whatever they are.
func (t *tick) commitUpdate(update state.Update) {
	record := t.store.Record()
	record.Update = update
	_ = t.commit(record, t.observer.Restamp(t.lastStatus(), record), false) // it is logged
	t.hasNews = true
}
