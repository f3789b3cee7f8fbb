package driver

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/status"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

const (
	noticePause = time.Second
	// noticeTimeout bounds one look at the metadata service.
	noticeTimeout = 3 * time.Second
	// powerOffTime is within the TimeoutStopSec of nodeboot-watch.service.
	powerOffTime = 115 * time.Second
)

// Watch tears the node down when the cloud says that the machine is about to end.
// It returns when ctx ends, which is a teardown too if the machine is powering off.
func Watch(ctx context.Context, sys System) error {
	w := watcher{sys: sys, handled: map[bootstrap.TerminationReason]bool{}}
	sys.Log.Info("watching for the end of this machine")
	for ctx.Err() == nil {
		for _, notice := range w.look(ctx) {
			if err := w.tearDown(ctx, notice); err != nil {
				return err
			}
		}
		_ = retry.Sleep(ctx, noticePause)
	}
	stopped := time.Now()
	if !w.isPowerOff(context.WithoutCancel(ctx)) {
		return nil
	}
	return w.tearDown(ctx, cloud.Notice{Reason: bootstrap.PowerOff, Deadline: stopped.Add(powerOffTime)})
}

type watcher struct {
	sys System
	// handled holds the reasons that have had their teardown. A notice stays for as long as the machine.
	handled map[bootstrap.TerminationReason]bool
	// isBlind is set while the metadata service cannot be read.
	isBlind bool
}

func (w *watcher) look(ctx context.Context) []cloud.Notice {
	asking, cancel := context.WithTimeout(ctx, noticeTimeout)
	defer cancel()
	notices, err := w.sys.Metadata.Notices(asking)
	if err != nil && !w.isBlind && ctx.Err() == nil {
		w.sys.Log.Warn(fmt.Sprintf("cannot look for a notice, and will keep trying: %v", err))
	}
	w.isBlind = err != nil
	return notices
}

// tearDown outlasts ctx, since the stop of this process may be part of the very end that it is for.
func (w *watcher) tearDown(ctx context.Context, notice cloud.Notice) error {
	if w.handled[notice.Reason] {
		return nil
	}
	w.handled[notice.Reason] = true
	_, err := Teardown(context.WithoutCancel(ctx), w.sys, notice)
	if errors.Is(err, status.ErrNoStatus) { // as after nodeboot clean
		return nil
	}
	return err
}

func (w *watcher) isPowerOff(ctx context.Context) bool {
	isPoweringOff, err := w.sys.Host.IsPoweringOff(ctx)
	if err != nil {
		w.sys.Log.Warn(fmt.Sprintf("cannot tell whether the machine is powering off, so there is no teardown: %v", err))
	}
	if !isPoweringOff {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, noticeTimeout)
	defer cancel()
	target, _ := w.sys.Metadata.LifecycleTarget(ctx) // without it, the node's own state must do
	shown, _ := (&status.Files{Disk: w.sys.Disk, Root: w.sys.Root}).ReadStatus()
	return !stopsIntoWarmPool(target, shown.State)
}

// stopsIntoWarmPool reports whether a power-off only parks the instance.
func stopsIntoWarmPool(target string, reached bootstrap.State) bool {
	return cloud.IsWarmTarget(target) || target == "" && reached == bootstrap.Warm
}
