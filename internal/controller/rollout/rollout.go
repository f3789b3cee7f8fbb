package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/controller/fleet"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/signature"
)

// pollPause is the time between two looks at the fleet. Each costs one LIST for every 1,000 objects.
const pollPause = 2 * time.Second

// ErrStopped says that a rollout has put the old config back.
var ErrStopped = errors.New("the rollout has stopped, and the channel has the old config again")

// ErrReplaced says that a rollout is no longer the channel's.
var ErrReplaced = errors.New("somebody else has replaced the channel, so this rollout is over")

// Rollout works on one channel.
type Rollout struct {
	Channel Channel
	// Fetcher reads the includes of a config.
	Fetcher *fetch.Client
	// Note is told what happens, and Show each look at the fleet.
	Note func(string)
	Show func(Report)
}

func (r *Rollout) census(prefix string) *census {
	return newCensus(fleet.Store{Client: r.Channel.Client, Prefix: prefix}, r.Note)
}

// Start rolls a config out, or goes on with that, and returns when all have it.
func (r *Rollout) Start(ctx context.Context, next Config, settings Settings) error {
	found, err := r.Channel.readVerified(ctx)
	if err != nil {
		return err
	}
	nodes := r.census(settings.Status)
	found, err = r.checkWithNodes(ctx, found, nodes)
	if err != nil {
		return err
	}
	last := found.record
	isRunning := last != nil && last.State == Running
	switch {
	case isRunning && last.New.SHA256 != sumOf(next.Text):
		return fmt.Errorf("%s has a rollout of %.12s that has been running since %s. "+
			"Start that config again to go on with it, or end it with: nodebootctl rollout undo",
			r.Channel.URL, last.New.SHA256, printable.Time(last.Started.Time))
	case isRunning:
		r.Note("going on with the rollout that began " + printable.Time(last.Started.Time))
		return r.follow(ctx, *last, settings, nodes)
	case last != nil && last.InForce().SHA256 == sumOf(next.Text):
		r.Note("the channel has this config already")
		return r.signAgain(ctx, found)
	}
	record, err := r.prepare(ctx, found, next, settings, nodes)
	if err != nil {
		return err
	}
	if err := r.Channel.write(ctx, found, record); err != nil {
		return err
	}
	if record.State == Done {
		r.Note(r.Channel.URL + " had no other config, so it has this one at once")
		return nil
	}
	r.Note(fmt.Sprintf("%s gives %.12s to the cohorts 0-%d", r.Channel.URL, record.New.SHA256, record.Exposed-1))
	return r.follow(ctx, record, settings, nodes)
}

// signAgain is how a channel gets a new key or a later expiry.
func (r *Rollout) signAgain(ctx context.Context, found version) error {
	if r.Channel.Signing == nil {
		return nil
	}
	err := r.Channel.write(ctx, found, *found.record)
	if err == nil {
		r.Note("it is now signed again")
	}
	return err
}

// prepare checks all that can be checked, uploads the configs, and returns the record of the first wave.
func (r *Rollout) prepare(
	ctx context.Context, found version, next Config, settings Settings, nodes *census,
) (record Record, err error) {
	cfg, err := r.checkNew(ctx, next)
	if err != nil {
		return record, err
	}
	record = Record{State: Done, Settings: settings, Started: bootstrap.Now(), Passed: allCohorts, Exposed: allCohorts}
	record.WaveStarted = record.Started
	all, err := nodes.take(ctx)
	if err != nil {
		return record, err
	}
	if found.etag == "" && len(all) > 0 {
		r.Note(fmt.Sprintf("warning: making the new channel %s, though %s has %s already. Is the name right?",
			r.Channel.URL, settings.Status, printable.Count(len(all), "node")))
	}
	if found.etag == "" || sumOf(found.text) == sumOf(next.Text) {
		record.New, err = r.Channel.upload(ctx, next.Text)
		return record, err
	}
	old, err := r.oldConfig(ctx, found)
	if err != nil {
		return record, err
	}
	err = errors.Join(
		checkFleet(all, r.Channel.URL, settings.Status, time.Now()),
		checkReturn(all, "sha256:"+sumOf(next.Text), time.Now()))
	if err != nil {
		return record, err
	}
	r.warnOfOverwrittenSources(old, cfg)
	record.NeedsNewNode = r.sectionsForNewNodes(ctx, old, cfg)
	if record.Old, err = r.Channel.upload(ctx, old.Text); err != nil {
		return record, err
	}
	if record.New, err = r.Channel.upload(ctx, next.Text); err != nil {
		return record, err
	}
	record.Excused, err = r.Channel.saveExcused(ctx, unwell(all))
	record.State = Running
	record.Exposed = 0
	return record.widened(bootstrap.Now()), err
}

// oldConfig takes a channel that a person has written for the config itself.
func (r *Rollout) oldConfig(ctx context.Context, found version) (old Config, err error) {
	old = Config{Name: r.Channel.URL, Text: found.text}
	if found.record != nil {
		old.Text, err = r.Channel.download(ctx, found.record.InForce())
	} else {
		_, err = old.split(r.Channel.URL)
	}
	return old, err
}

func unwell(nodes []node) []string {
	var instanceIDs []string
	for _, n := range nodes {
		if n.isUnwell() {
			instanceIDs = append(instanceIDs, n.InstanceID)
		}
	}
	slices.Sort(instanceIDs)
	return instanceIDs
}

// follow reads the channel anew for each move, since another process may be following the same rollout.
func (r *Rollout) follow(ctx context.Context, ours Record, settings Settings, nodes *census) error {
	excused, err := r.Channel.loadExcused(ctx, ours.Excused)
	if err != nil {
		return err
	}
	var timer soakTimer
	for {
		found, err := r.Channel.readVerified(ctx)
		if err != nil {
			return err
		}
		if found.record == nil || !found.record.isSameRollout(ours) {
			return ErrReplaced
		}
		if found.record.State == Running {
			found.record.Settings = settings
		}
		report, err := r.look(ctx, found, nodes, excused)
		if unread, isPartial := errors.AsType[unreadError](err); isPartial {
			report.evidence.unread = unread
		} else if err != nil {
			return err
		}
		if err := r.move(ctx, found, &report, &timer); err != nil && !errors.Is(err, errCrossed) {
			return err
		}
		if report.State != Running {
			return outcomeOf(report.Record)
		}
	}
}

// move makes the next move, or waits a moment. One that ends the rollout shows in the report.
func (r *Rollout) move(ctx context.Context, found version, report *Report, timer *soakTimer) error {
	next, changes := timer.advance(report, bootstrap.Now())
	r.Show(*report)
	switch {
	case report.State != Running:
		return nil
	case !changes:
		return retry.Sleep(ctx, pollPause)
	}
	if err := r.Channel.write(ctx, found, next); err != nil || next.State != Stopped {
		return err
	}
	report.Record = next // with the failures as they were, since the nodes now return
	r.Show(*report)
	return nil
}

func outcomeOf(ended Record) error {
	switch ended.State {
	case Stopped:
		return fmt.Errorf("%w: %s", ErrStopped, ended.Why)
	case Undone:
		return fmt.Errorf("%w: somebody has undone it", ErrStopped)
	default:
		return nil
	}
}

func (r *Rollout) look(ctx context.Context, found version, nodes *census, excused map[string]bool) (Report, error) {
	all, err := nodes.take(ctx)
	j := judge{*found.record, r.Channel.URL, excused, time.Now()}
	return j.report(all), err
}

// Status returns the channel's last rollout, and changes nothing. prefix may be empty, for that of the rollout.
func (r *Rollout) Status(ctx context.Context, prefix string) (Report, error) {
	found, err := r.Channel.read(ctx)
	if err == nil {
		err = r.Channel.checkHasRollout(found)
	}
	if err != nil {
		return Report{}, err
	}
	if prefix == "" {
		prefix = found.record.Status
	}
	excused, err := r.Channel.loadExcused(ctx, found.record.Excused)
	if err != nil {
		return Report{}, err
	}
	report, err := r.look(ctx, found, r.census(prefix), excused)
	report.Expires.Time = signature.Unverified(signedText(found.text)).Expires
	if err != nil || report.State != Running {
		return report, err
	}
	next, why := decide(report.Record, report.evidence, time.Now())
	switch next {
	case wait:
		report.Waiting = why
	case stop:
		report.Waiting = "rollout start to stop it, since " + why
	default:
		report.Waiting = "rollout start to move it on"
	}
	return report, nil
}

// Undo gives all nodes the config before the last rollout, at once, and returns that.
func (r *Rollout) Undo(ctx context.Context) (Pinned, error) {
	for {
		found, err := r.readToUndo(ctx)
		if err != nil {
			return Pinned{}, err
		}
		record := *found.record
		if record.Old == (Pinned{}) {
			return Pinned{}, fmt.Errorf("%s has had no earlier config", r.Channel.URL)
		}
		if record.State == Stopped || record.State == Undone {
			r.Note("the last rollout has been taken back already")
			return record.Old, nil
		}
		if _, err := r.Channel.download(ctx, record.Old); err != nil {
			return Pinned{}, err
		}
		record.State = Undone
		err = r.Channel.write(ctx, found, record)
		if !errors.Is(err, errCrossed) {
			return record.Old, err
		}
		if now, _ := r.Channel.read(ctx); now.record == nil || !now.record.isSameRollout(record) {
			return Pinned{}, err // a wave that has just passed is no reason to give up, but another rollout is
		}
	}
}
