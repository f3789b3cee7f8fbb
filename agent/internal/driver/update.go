package driver

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/lifecycle"
	"github.com/nodeboot/nodeboot/agent/internal/loader"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/policy"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// lookForChange loads the present config, and returns it if it is to be applied now.
func (t *tick) lookForChange(ctx context.Context) (*change, error) {
	if !t.inForce.Config.Update.On() && !t.session.flags.Force {
		if t.session.flags.isAsked() {
			t.session.sys.Log.Warn("updates are disabled in the config in force; --force applies one all the same")
		}
		return nil, t.failIfCutOff()
	}
	loaded, err := t.loadPresent(ctx, t.inForce.Saved.Trust)
	switch {
	case ctx.Err() != nil:
		return nil, ErrUnfinished
	case err != nil && t.session.hasNewSources():
		return nil, unchanged(err)
	case err != nil:
		_ = t.remember(loaded, false) // at worst the next tick's requests are not conditional
		return nil, t.reject(loaded.Documents, err)
	}
	found := lifecycle.Found{
		InForce:   t.inForce.Digest(),
		Digest:    loaded.Digest(),
		Documents: loaded.Documents,
		Enabled:   loaded.Config.Update.On(),
		Delay:     shareOf(loaded.Config.Update.Spread, t.session.facts.ID),
		Force:     t.session.flags.Force,
	}
	found.RollsBack = loaded.Config.Update.RollsBack(t.inForce.Config.Update)
	if lifecycle.IsReturn(t.session.journal.Record(), found.InForce, found.Digest) {
		found.Delay = 0
	}
	decision := lifecycle.DecideUpdate(t.session.journal.Record().Update, found, bootstrap.Now())
	t.session.sys.Log.Debug(fmt.Sprintf("the config in force is %s, and the present one %s: %s",
		found.InForce, found.Digest, decision))
	if err := t.remember(loaded, true); err != nil {
		return nil, err
	}
	if decision == lifecycle.Apply {
		return &change{found: found, saved: new(savedAsUpdate(loaded)), inForce: t.inForce}, nil
	}
	t.hold(decision, found)
	return nil, t.failIfCutOff()
}

// loadPresent makes conditional requests, and leaves the config in force alone.
func (t *tick) loadPresent(ctx context.Context, trust map[string][]string) (loader.Loaded, error) {
	ctx, cancel := context.WithTimeout(ctx, tickTimeout)
	defer cancel()
	return t.session.loader.Load(ctx, loader.Request{
		Sources:      t.session.sources(),
		Remote:       t.session.store.Configs().Remote,
		Trust:        trust,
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

// remember keeps the sources, the tags, and the versions and signatures of the documents, if they are new.
func (t *tick) remember(loaded loader.Loaded, isValid bool) error {
	before := t.session.journal.Record()
	record := before
	record.Tags = t.session.loader.Tags()
	record.Signed = t.session.loader.Signed()
	configs := t.session.store.Configs()
	configs.Remote = loaded.Remote
	if t.session.hasNewSources() {
		record.Sources = configs.AddSources(t.session.sources())
	}
	if isValid && t.isSignedAgain(loaded) {
		t.saveInPlace(loaded, &record, &configs)
	}
	if err := t.session.store.SaveConfigs(configs, record); err != nil {
		return state.Failure(err)
	}
	hasSameIDs := record.Sources == before.Sources && record.Config == before.Config && record.Applied == before.Applied
	hasSameSignatures := maps.EqualFunc(record.Signed, before.Signed, policy.History.Equal)
	if hasSameIDs && maps.Equal(record.Tags, before.Tags) && hasSameSignatures {
		return nil
	}
	return state.Failure(t.session.journal.Append(state.Change{Record: &record}))
}

// savedAsUpdate leaves out the CAs, which only the bootstrap's config keeps.
func savedAsUpdate(loaded loader.Loaded) state.Config {
	return state.Config{Documents: loaded.Saved.Documents, Inputs: loaded.Saved.Inputs}
}

// isSignedAgain reports whether other documents come to the config in force, under a policy with signers.
func (t *tick) isSignedAgain(loaded loader.Loaded) bool {
	hasNewText := loaded.Digest() == t.inForce.Digest() && !slices.Equal(loaded.Documents, t.inForce.Documents)
	return hasNewText && loaded.Policy.NeedsSignatures()
}

// saveInPlace puts them in the place of the saved ones, so that a later boot names the signer that the last tick has.
func (t *tick) saveInPlace(loaded loader.Loaded, record *state.Record, configs *state.Configs) {
	saved := savedAsUpdate(loaded)
	if record.Applied != "" {
		record.Applied = configs.AddConfig(saved)
	}
	if loaded.Digest() == t.inForce.Base.Digest() {
		saved.Trust = t.inForce.Saved.Trust
		record.Config = configs.AddConfig(saved)
	}
}

// hold records that a change is waiting, or that none is.
func (t *tick) hold(decision lifecycle.UpdateDecision, found lifecycle.Found) {
	before := t.session.journal.Record().Update
	update := lifecycle.Hold(before, decision, found, bootstrap.Now())
	beginsToWait := update.Waiting != nil && (before.Waiting == nil || before.Waiting.ConfigDigest != found.Digest)
	if beginsToWait {
		t.session.sys.Log.Info("the config has changed; this instance applies it in " + printable.Duration(found.Delay))
	}
	status := t.session.lastStatus()
	// A rollout goes by the documents, and a new text may come to the config that is in force.
	hasNewText := found.Digest == found.InForce && !slices.Equal(status.Documents, found.Documents)
	if hasNewText {
		status = t.session.observer.Describe(status)
		status.Documents = found.Documents
	}
	if hasNewText || !reflect.DeepEqual(update, before) {
		t.commitUpdate(update, status)
	}
}

// reject reports a config that cannot be used: once, unless somebody has asked for this update.
func (t *tick) reject(read []bootstrap.Document, cause error) error {
	_ = t.failIfCutOff() // this tick fails anyway
	update := t.session.journal.Record().Update
	event := t.session.observer.Fail(unchanged(bootstrap.AsFailure(cause, bootstrap.ConfigInvalid)))
	if t.session.flags.isAsked() || lifecycle.IsNewRejection(update, event) {
		t.commitUpdate(lifecycle.Reject(update, event, read), t.session.lastStatus())
		t.session.announcer.Failure(event, false)
	}
	return ErrUpdateFailed
}

// failIfCutOff marks as failed an update that never ended, and that this tick does not take up again.
func (t *tick) failIfCutOff() error {
	if !lifecycle.WasCutOff(t.session.journal.Record().Update) {
		return nil
	}
	EndLeftovers(t.session.sys.Host, t.session.journal)
	update := t.session.cutOffUpdate()
	t.commitUpdate(update, t.session.lastStatus())
	t.session.announcer.Failure(*cmp.Or(update.Last.RollbackError, update.Last.Error), false)
	return ErrUpdateFailed
}

// cutOffUpdate returns the updates with the last one, which never ended, marked as failed.
func (s *session) cutOffUpdate() state.Update {
	record := s.journal.Record()
	what := "the update"
	attempts := record.Update.Last.Attempts
	if record.Update.Rollbacks > 0 {
		what = "the rollback"
		attempts = record.Update.Rollbacks
	}
	cause := bootstrap.Failf(bootstrap.UpdateInterrupted, "%s was cut off", what)
	if attempts >= lifecycle.MaxUpdateAttempts {
		cause = bootstrap.Failf(bootstrap.TooManyRestarts, "%s was started %d times and never finished", what, attempts)
	}
	outcome := lifecycle.Outcome{State: bootstrap.Failed, Error: new(s.observer.Fail(cause))}
	return lifecycle.Finish(record, lifecycle.Update, outcome).Update
}

// commitUpdate records and queues news of updates. The node stays ready whatever they are.
func (t *tick) commitUpdate(update state.Update, status bootstrap.Status) {
	record := t.session.journal.Record()
	record.Update = update
	_ = t.session.commit(record, t.session.observer.Restamp(status, record), false) // it is logged
	t.hasNews = true
}
