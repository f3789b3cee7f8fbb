package driver

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/internal/node/disk"
	"github.com/nodeboot/nodeboot/internal/shared/blocking"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

const (
	// syncPause lets one sync cover many short steps, and spares a short run any before its report.
	syncPause = 250 * time.Millisecond
	// syncTimeout bounds the last sync. With the reports before it, it stays within the 90 s that systemd gives a stop.
	syncTimeout = 45 * time.Second
)

// syncer makes finished steps final in the background, so that neither the next step nor the report waits for the disk.
type syncer struct {
	// finished has room for one signal.
	finished chan struct{}
	cancel   context.CancelFunc
}

func startSyncer(s *session) *syncer {
	ctx, cancel := context.WithCancel(context.Background())
	background := &syncer{finished: make(chan struct{}, 1), cancel: cancel}
	go func() {
		for {
			select {
			case <-background.finished:
			case <-ctx.Done():
			}
			if retry.Sleep(ctx, syncPause) != nil {
				return
			}
			if err := s.store.SyncSteps(s.boot); err != nil {
				s.sys.Log.Warn(fmt.Sprintf("the sync in the background: %v", err))
			}
		}
	}()
	if len(s.store.Unsynced(s.boot)) > 0 {
		background.wake()
	}
	return background
}

func (s *syncer) wake() {
	select {
	case s.finished <- struct{}{}:
	default:
	}
}

// stop starts no further sync. A nil syncer has none.
func (s *syncer) stop() {
	if s != nil {
		s.cancel()
	}
}

// syncBeforeExit makes all finished steps final, within a time limit. It reports whether all is on disk.
// Unless always is set, it spares the disk where no step is waiting for that.
func syncBeforeExit(s *session, always bool) (synced bool) {
	if !always && len(s.store.Unsynced(s.boot)) == 0 {
		return true
	}
	began := time.Now()
	cause := errors.New("the disks did not sync within " + syncTimeout.String())
	ctx, cancel := context.WithTimeoutCause(context.Background(), syncTimeout, cause)
	defer cancel()
	err := blocking.Do(ctx, 0, func() error { return s.store.SyncSteps(s.boot) })
	if errors.Is(err, disk.ErrOtherDisk) {
		s.sys.Log.Warn(err.Error())
		return true
	}
	if err != nil {
		s.sys.Log.Warn(fmt.Sprintf("the last steps may run again after a reboot: %v", err))
		return false
	}
	s.sys.Log.Debug(fmt.Sprintf("synced the disks in %v", time.Since(began).Round(time.Millisecond)))
	return true
}

// syncLeftovers syncs for the steps of a process that died before it could, since a new plan may drop their records.
func syncLeftovers(s *session, planned state.Steps) {
	if !syncBeforeExit(s, false) {
		return
	}
	for key, step := range planned {
		step.Unsynced = false
		planned[key] = step
	}
}
