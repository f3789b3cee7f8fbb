package driver

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/doctor"
	"github.com/nodeboot/nodeboot/agent/internal/lifecycle"
	"github.com/nodeboot/nodeboot/agent/internal/loader"
	"github.com/nodeboot/nodeboot/agent/internal/queue"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/agent/internal/status"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/ledger"
	"github.com/nodeboot/nodeboot/internal/node/report"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// lostSequences is more than a power cut can have taken from the journal, which a run syncs every 20 s.
// In milliseconds it is less than a reboot takes, so the sequence does not run ahead of the clock.
const lostSequences = 1000

// session is one process's hold on the node. Its fields never change.
type session struct {
	sys   System
	flags Flags
	born  time.Time
	facts cloud.Facts
	// boot is the one that this process began on.
	boot string

	store     *state.Store
	journal   *state.Journal
	loader    *loader.Loader
	files     *status.Files
	observer  *status.Observer
	announcer status.Announcer
	queue     *queue.Queue
	ledger    *ledger.Ledger
}

func newSession(sys System, flags Flags, born time.Time, store *state.Store, facts cloud.Facts) *session {
	record := store.Journal.Record()
	s := &session{
		sys:     sys,
		flags:   flags,
		born:    born,
		facts:   facts,
		boot:    lifecycle.Boot(record, sys.Host.BootID()),
		store:   store,
		journal: store.Journal,
		loader:  loader.New(sys.Node, facts, record),
		files:   &status.Files{Disk: sys.Disk, Root: sys.Root},
		queue:   queue.New(store.Journal, sys.Log),
		ledger:  &ledger.Ledger{Disk: sys.Disk, Files: sys.Effects.ManagedFiles(facts.ID), Root: sys.Root},
	}
	s.observer = status.New(status.Options{
		Files:    s.files,
		Journal:  store.Journal,
		Facts:    facts,
		BootID:   sys.Host.BootID(),
		Redactor: sys.Redactor,
		Log:      sys.Log,
		Progress: sys.Progress,
	})
	s.announcer = s.observer.Announcer()
	// The time puts the sequence past those of a state that was removed, or could not be written.
	// The other two terms hold where the clock was set back.
	shown, _ := s.files.ReadStatus()
	if record.Boot != s.boot {
		s.journal.RaiseSequence(0, lostSequences)
	}
	s.journal.RaiseSequence(max(shown.Sequence, uint64(max(0, time.Now().UnixMilli()))), 0)
	return s
}

// close leaves the state small and durable, gives up the lock, and has systemd show the outcome.
func (s *session) close(ctx context.Context, unlock func()) {
	unsaved := s.store.Close()
	if unsaved != nil {
		s.sys.Log.Debug(fmt.Sprintf("cannot compact the state: %v", unsaved))
	}
	unlock()
	mark, behind := s.unitMark()
	if !behind || unsaved != nil || ctx.Err() != nil {
		return
	}
	if err := s.sys.Host.ShowOutcome(ctx, s.journal.Record().State == bootstrap.Failed); err != nil {
		s.sys.Log.Warn(fmt.Sprintf("nodeboot.service may still show an earlier outcome: %v", err))
	}
	_ = s.sys.Disk.Write(s.sys.Root.Path(layout.UnitMark), mark, 0o600) // at worst the next tick looks again
}

// unitMark returns what stands for the outcome of this boot, and whether systemd has yet to be told of that.
func (s *session) unitMark() (mark []byte, behind bool) {
	record := s.journal.Record()
	if !lifecycle.IsReadyOrFailed(record.State) || record.Boot != s.boot || !s.journal.Writable() {
		return nil, false
	}
	mark = fmt.Appendln(nil, record.State, record.Boot, record.Started.UnixMilli())
	told, _ := s.sys.Disk.Read(s.sys.Root.Path(layout.UnitMark))
	return mark, !bytes.Equal(told, mark)
}

// sources returns those of the command line, or else those that the node remembers.
func (s *session) sources() state.Sources {
	if len(s.flags.Sources) > 0 {
		return s.flags.Sources
	}
	return s.store.Sources()
}

func (s *session) hasNewSources() bool {
	return !s.sources().Equal(s.store.Sources())
}

func (s *session) runRequest() lifecycle.Request {
	if s.flags.Retry || s.flags.From != "" || s.hasNewSources() {
		return lifecycle.Retry
	}
	return lifecycle.Run
}

func (s *session) decide(request lifecycle.Request) lifecycle.Decision {
	record := s.journal.Record()
	decision := lifecycle.Decide(record, request, s.boot)
	s.sys.Log.Debug(fmt.Sprintf("the state is %q from boot %q, and this is boot %q: %s",
		record.State, record.Boot, s.boot, decision))
	return decision
}

// restore returns the config in force. With an error it returns as much of it as can be used.
func (s *session) restore(ctx context.Context, onTimeout func(time.Duration)) (*loader.Snapshot, error) {
	record := s.journal.Record()
	if record.Termination != nil && record.LastValid != "" {
		record.Config = record.LastValid
	}
	configs := s.store.Configs()
	stored := loader.InForce(record, configs)
	stored.OnTimeout = onTimeout
	snapshot, err := s.loader.Restore(ctx, stored)
	// What a policy enforces is not saved, and may be all that there is.
	isOnlyEnforced := configs.Find(record.Config) != nil && len(snapshot.Policy.Enforced) > 0
	lacksBase := record.Loaded && len(stored.Base.Documents) == 0 && !isOnlyEnforced
	if lacksBase || record.Applied != "" && stored.Update == nil {
		err = bootstrap.Failf(bootstrap.StateUnusable, "the saved config is missing").
			WithHint("Load it again with: nodeboot run --retry")
	}
	return snapshot, err
}

// use has all that follows described by a config, and reported to its reporters.
// Those that only an outgoing config names hear of it too, while this process lasts.
func (s *session) use(snapshot *loader.Snapshot, outgoing ...*loader.Snapshot) {
	var targets []report.Target
	for _, from := range append(outgoing, snapshot) {
		collect := func(ctx context.Context, w io.Writer) error {
			return doctor.Collect(ctx, w, from, s.store.Configs().Secrets)
		}
		for _, target := range s.sys.Reporters(from, collect) {
			target.Removed = from != snapshot
			targets = append(targets, target)
		}
	}
	if s.journal.Writable() {
		listMetricsFiles(s.sys, snapshot.Config)
	}
	s.observer.SetConfig(snapshot.Config, snapshot.Documents)
	s.queue.SetReporters(targets)
}

// commit records a result, queues it for the reporters, and writes it for operators. The journal's line decides:
// after a crash before it the work is done again, and after a crash behind it reconcile does the rest.
// After an error, which it logs, the result can still be sent.
func (s *session) commit(record state.Record, result bootstrap.Status, first bool) error {
	record.Tags = s.loader.Tags()
	record.Signed = s.loader.Signed()
	change := state.Change{Record: &record, Status: &result, Outbox: s.queue.Enqueue(result, first)}
	write := s.journal.AppendSync
	if result.State == bootstrap.Failed {
		write = s.journal.Append // nothing delays its report, and to lose it only means another try
	}
	err := errors.Join(write(change), s.files.WriteResult(result))
	if err != nil {
		s.sys.Log.Warn(fmt.Sprintf("cannot record the outcome: %v", err))
	}
	return state.Failure(err)
}

func (s *session) lastStatus() bootstrap.Status {
	if last := s.journal.Status(); last != nil {
		return *last
	}
	return bootstrap.Status{}
}

// replay stands by the outcome of this boot, and makes up for what a crash may have left out of it.
func (s *session) replay(ctx context.Context, options queue.FlushOptions) bootstrap.Status {
	restoring, cancel := context.WithTimeout(ctx, tickTimeout)
	defer cancel()
	snapshot, err := s.restore(restoring, nil)
	if err != nil && s.journal.Record().Loaded {
		s.sys.Log.Warn(fmt.Sprintf("the saved config: %v", err))
	}
	s.use(snapshot)
	s.reconcile()
	result := s.lastStatus()
	s.announcer.Replay(result)
	s.report(ctx, result.State == bootstrap.Ready, options)
	syncBeforeExit(s, false)
	return result
}

// reconcile brings status.json, the error file and the reporters in line with the journal.
func (s *session) reconcile() {
	last := s.journal.Status()
	if last == nil {
		return
	}
	record := s.journal.Record()
	shown, _ := s.files.ReadStatus()
	saidMore := record.Busy || shown.Sequence > last.Sequence
	switch {
	case saidMore && record.Boot == s.boot:
		record.Busy = false
		_ = s.commit(record, s.observer.Restamp(afterCrash(*last, shown, record), record), false) // it is logged
	case shown.Sequence < last.Sequence || shown.Sequence == last.Sequence && !s.files.HasErrorFileOf(*last):
		if err := s.files.WriteResult(*last); err != nil {
			s.sys.Log.Debug(fmt.Sprintf("cannot restore the Status: %v", err))
		}
	default:
		return
	}
	s.sys.Log.Debug("the Status was behind the journal")
}

// afterCrash returns the Status with the steps as far as a dead process had shown them.
func afterCrash(last, shown bootstrap.Status, record state.Record) bootstrap.Status {
	if shown.State != record.State || shown.Sequence < last.Sequence || shown.Error != nil {
		return last
	}
	for i, step := range shown.Steps {
		if step.State == bootstrap.StepRunning {
			shown.Steps[i].State = bootstrap.StepPending
		}
	}
	return shown
}

// report tells the reporters and, for a ready node, systemd. Neither waits for the other.
func (s *session) report(ctx context.Context, ready bool, options queue.FlushOptions) {
	reached := make(chan error, 1)
	if ready {
		go func() { reached <- s.sys.Host.ReachReadyTarget(ctx) }()
	} else {
		close(reached)
	}
	s.queue.Flush(ctx, options)
	if err := <-reached; err != nil {
		s.sys.Log.Warn(fmt.Sprintf("cannot start nodeboot-ready.target: %v", err))
	}
}
