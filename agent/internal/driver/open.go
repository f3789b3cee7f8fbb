package driver

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/lifecycle"
	"github.com/nodeboot/nodeboot/agent/internal/loader"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// How long the metadata service is retried where the state can stand in for it.
// On a new boot the network may still be coming up, and the facts may have changed.
const (
	metadataTimeoutOnSameBoot = 3 * time.Second
	metadataTimeoutOnNewBoot  = 30 * time.Second
)

// errReadOnly stands in for the error of the lock where none is taken.
var errReadOnly = errors.New("this process writes no state")

// unidentifiedError says that nothing tells which instance this is.
type unidentifiedError struct{ error }

func (e unidentifiedError) Unwrap() error { return e.error }

// openSession reads the state and the machine's facts. The session is never nil.
// It may write the state only if there is no error, which includes lockErr unless that is errReadOnly.
func openSession(ctx context.Context, sys System, flags Flags, lockErr error) (*session, error) {
	born := time.Now()
	store, storeErr := state.Open(sys.Disk, sys.Root)
	if err := checkCloud(store.Journal.Record(), sys); err != nil {
		return newSession(sys, flags, born, store, cloud.Facts{ID: store.Instance()}), err
	}
	facts, err := identify(ctx, sys, flags, store, born)
	if err != nil {
		return newSession(sys, flags, born, store, facts), unidentifiedError{err}
	}
	if store.Instance() != facts.ID && store.Instance() != "" {
		storeErr = nil
		if lockErr == nil {
			sys.Log.Info("discarding the state and logs of another instance")
			storeErr = store.Discard()
		}
	}
	if store.Instance() != facts.ID {
		store = state.New(sys.Disk, sys.Root, facts.ID)
	}
	if lockErr == nil && storeErr == nil {
		store.AllowWrites()
	}
	if errors.Is(lockErr, errReadOnly) {
		lockErr = nil
	}
	return newSession(sys, flags, born, store, facts), state.Failure(errors.Join(lockErr, storeErr))
}

// checkCloud keeps a wrong --cloud, under which the machine has another id, from discarding the state.
func checkCloud(record state.Record, sys System) error {
	if saved := record.Machine.Cloud; saved != "" && saved != string(sys.Cloud) && isSameBoot(record, sys.Host) {
		return Usage(fmt.Errorf("this boot has run with --cloud %s; to change that, first run nodeboot clean", saved))
	}
	return nil
}

// identify reads the machine's facts. With an error, they hold the instance id if the firmware has it.
func identify(ctx context.Context, sys System, flags Flags, store *state.Store, born time.Time) (cloud.Facts, error) {
	limit := &deadline{since: born, log: sys.Log}
	asking, stop := limit.start(ctx)
	defer stop()
	local := loader.New(sys.Node, cloud.Facts{}, state.Record{}).Local(asking, flags.Sources)
	early, _ := config.Merge(local.Documents, nil) // only its timeout is wanted
	limit.set(early.Timeout)

	record := store.Journal.Record()
	timeout, canStandIn := standsIn(record, sys.Host)
	if canStandIn {
		var cancel context.CancelFunc
		asking, cancel = context.WithTimeout(retry.WithNotice(asking, func(error) {}), timeout)
		defer cancel()
	}
	facts, err := sys.Metadata.Facts(asking)
	if err == nil {
		return facts, nil
	}
	if !canStandIn || ctx.Err() != nil {
		_, instanceID := sys.Host.Firmware()
		return cloud.Facts{ID: instanceID}, limit.explain(err)
	}
	sys.Log.Debug(fmt.Sprintf("using the saved facts: %v", err))
	facts = cloud.Facts(record.Machine.Facts)
	sys.Metadata.Assume(facts)
	return facts, nil
}

// standsIn reports whether the saved facts are surely this machine's, and not those of the one that its image is from.
func standsIn(record state.Record, host Host) (timeout time.Duration, sure bool) {
	saved := record.Machine
	uuid, instanceID := host.Firmware()
	switch {
	case saved.Facts.ID == "":
		return 0, false
	case isSameBoot(record, host):
		return metadataTimeoutOnSameBoot, true
	case instanceID != "":
		return metadataTimeoutOnNewBoot, instanceID == saved.Facts.ID
	}
	return metadataTimeoutOnNewBoot, uuid != "" && uuid == saved.Firmware
}

func isSameBoot(record state.Record, host Host) bool {
	return host.BootID() != "" && record.Boot == lifecycle.Boot(record, host.BootID())
}

// failToOpen reports that the machine or its state cannot be used, and leaves the state alone.
func failToOpen(ctx context.Context, s *session, err error) (bootstrap.Status, error) {
	_, unidentified := errors.AsType[unidentifiedError](err)
	record := s.journal.Record()
	stillReady := record.State == bootstrap.Ready && isSameBoot(record, s.sys.Host) // format 1 has no saved facts
	if errors.Is(err, ErrUsage) || unidentified && stillReady {
		return s.lastStatus(), unchanged(err)
	}
	// What could be read still keeps a node that has been ready from signalling a failure.
	store := state.New(s.sys.Disk, s.sys.Root, s.facts.ID)
	_ = store.Journal.Append(state.Change{ // in memory, so it cannot fail
		Record: &state.Record{EverReady: record.EverReady},
		Outbox: &state.Outbox{Answered: s.journal.Outbox().Answered},
	})
	inMemory := newSession(s.sys, s.flags, s.born, store, s.facts)
	if unidentified {
		inMemory.use(recallReporters(ctx, s))
	} else {
		inMemory.use(findReporters(ctx, s))
	}
	return newJob(inMemory, lifecycle.Fresh).finish(ctx, engine.Failed, err), nil
}

// findReporters loads the config only to learn who must hear that the state is unusable. Its errors do not matter.
func findReporters(ctx context.Context, s *session) *loader.Snapshot {
	ctx, cancel := context.WithTimeout(ctx, tickTimeout)
	defer cancel()
	loaded, _ := s.loader.Load(ctx, loader.Request{Sources: s.sources(), RetryTimeout: tickRetryTimeout})
	return loaded.Snapshot
}

// recallReporters finds who must hear that the metadata service is out.
// The saved config counts only if the firmware says that it is this instance's.
func recallReporters(ctx context.Context, s *session) *loader.Snapshot {
	ctx, cancel := context.WithTimeout(ctx, tickRetryTimeout)
	defer cancel()
	if s.facts.ID != "" && s.facts.ID == s.store.Instance() && s.journal.Record().Config != "" {
		snapshot, _ := s.restore(ctx, nil)
		return snapshot
	}
	snapshot, _ := s.loader.Restore(ctx, loader.Stored{Base: s.loader.Local(ctx, s.flags.Sources)})
	return snapshot
}

// EndLeftovers ends the processes of steps that a dead process had started on this boot. It needs the lock.
func EndLeftovers(host Host, journal *state.Journal) {
	boot := lifecycle.Boot(journal.Record(), host.BootID())
	for _, step := range journal.Steps() {
		if step.Trace != (actions.Trace{}) && step.Boot == boot {
			host.EndProcesses(step.Trace)
		}
	}
}
