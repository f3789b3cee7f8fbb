package driver

import (
	"context"
	"fmt"
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/lifecycle"
	"github.com/nodeboot/nodeboot/agent/internal/state"
)

// isTimeToRetry reports whether the pause after a failure is over, or a config that may fix it has come.
func (t *tick) isTimeToRetry(ctx context.Context) bool {
	record := t.session.journal.Record()
	if lifecycle.RetryIsDue(record.Recovery, time.Now()) {
		return true
	}
	if !lifecycle.RetryLoadsConfig(record) {
		return false
	}
	loaded, err := t.loadPresent(ctx, t.session.store.Configs().Saved[record.Config].Trust)
	if err != nil {
		t.session.sys.Log.Debug(fmt.Sprintf("the present config: %v", err))
		return false
	}
	return loaded.Digest() != record.Recovery.Digest
}

// powerOffIfDue comes after the reports. If it fails, the next tick asks again.
func (t *tick) powerOffIfDue(ctx context.Context) {
	s := t.session
	if ctx.Err() != nil || s.decide(lifecycle.Tick) != lifecycle.PowerOff {
		return
	}
	if err := s.sys.Host.PowerOff(ctx); err != nil {
		s.sys.Log.Warn(fmt.Sprintf("the last try has failed, and the machine cannot be powered off: %v", err))
		return
	}
	message := "the last try has failed; powering off"
	if s.sys.Host.PretendsReboots() {
		message = "the last try has failed; under a root, the machine is not powered off"
	}
	s.announcer.Event("poweroff", message)
	record := s.journal.Record()
	record.Recovery.PowerOffDue = false
	_ = s.journal.Append(state.Change{Record: &record}) // at worst the next tick asks again
}

// recoveryPolicy is zero where the state cannot be written, since no tick would find the failure.
func recoveryPolicy(j *job) state.RecoveryPolicy {
	if j.env == nil || j.env.Config.Recovery == nil || !j.session.journal.Writable() {
		return state.RecoveryPolicy{}
	}
	recovery := j.env.Config.Recovery
	return state.RecoveryPolicy{Every: recovery.Every, For: recovery.For, PowerOff: recovery.Then == "poweroff"}
}
