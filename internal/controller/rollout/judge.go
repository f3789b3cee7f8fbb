package rollout

import (
	"slices"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/fleet"
)

// This file says what each node's Status is evidence of. It does no I/O.

const (
	// pickupTime is two ticks and more. A node that has not begun by then may be dead, and is not waited for.
	pickupTime = 3 * time.Minute
	// silenceTime is many heartbeats, or a slow reboot.
	silenceTime = 5 * time.Minute
)

// silent is the reason for a node that has begun, and has not been heard of since.
const silent bootstrap.Reason = "Silent"

// Outcome is what a node shows of the new config.
type Outcome string

// The outcomes.
const (
	Passed Outcome = "passed"
	Failed Outcome = "failed"
	AtWork Outcome = "at-work"
	// NotBegun is a node that would take the config, and has not yet.
	NotBegun Outcome = "not-begun"
	// Unproven is one that is ready on the config, but could not apply its change.
	Unproven Outcome = "not-applied"
	// Excused is one that fails, and had failed before.
	Excused Outcome = "failed-before"
	// NotCounted is one that is gone, torn down or warm, takes no updates, or has failed with another config.
	NotCounted Outcome = "not-counted"
)

// judge holds what the outcomes go by.
type judge struct {
	Record
	// channel is the URL, and channelDigest the digest of its present text.
	channel, channelDigest string
	excused                map[string]bool
	now                    time.Time
}

func (j judge) outcomeOf(n node) Outcome {
	hasFailed := j.hasFailed(n) || j.isSilent(n)
	switch {
	case n.isGone(j.now) && !j.isSilent(n):
		return NotCounted
	case hasFailed && j.excused[n.InstanceID]:
		return Excused
	case hasFailed:
		return Failed
	case n.State.IsTornDown() || n.State == bootstrap.Warm || n.State == bootstrap.Failed:
		return NotCounted
	}
	return j.progressOf(n)
}

// progressOf is for a node that is well.
func (j judge) progressOf(n node) Outcome {
	isOn := has(n.Documents, j.New.Digest())
	switch {
	case j.hasBegun(n):
		return AtWork
	case isOn && j.lacksChange(n):
		return Unproven
	case isOn && n.State == bootstrap.Ready:
		return Passed
	case n.UpdatesOff:
		return NotCounted
	}
	return NotBegun
}

// hasFailed also counts a node that has read the channel, and could not read the config that it names.
// A launch that has failed still counts once Auto Scaling has terminated it.
func (j judge) hasFailed(n node) bool {
	isExposed := *n.Cohort < j.Exposed
	isOurs := func(docs []bootstrap.Document) bool {
		return has(docs, j.New.Digest()) || isExposed && j.State == Running && has(docs, j.channelDigest)
	}
	if n.Failure() != nil && isOurs(n.Documents) {
		return true
	}
	if n.Update == nil || n.Update.Error == nil || !isOurs(n.Update.Documents) {
		return false
	}
	reason := n.Update.Error.Detail.Reason
	wasOutage := n.Update.Attempts == 0 && reason == bootstrap.DownloadFailed
	wasCutOffByItsEnd := n.State.IsTornDown() && reason == bootstrap.UpdateInterrupted
	return !wasOutage && !wasCutOffByItsEnd
}

func (j judge) hasBegun(n node) bool {
	if n.State != bootstrap.Ready {
		return has(n.Documents, j.New.Digest()) && fleet.IsAtWork(n.Status)
	}
	isWaiting := n.Update != nil && n.Update.State == bootstrap.UpdateWaiting
	return has(n.attempted(), j.New.Digest()) && (fleet.IsAtWork(n.Status) || isWaiting)
}

// isSilent spares one that fell silent before this rollout, on an earlier one of the same config.
func (j judge) isSilent(n node) bool {
	isOurs := j.hasBegun(n) && !n.written.Before(j.Started.Truncate(time.Second))
	return isOurs && fleet.IsAtWork(n.Status) && j.now.Sub(n.written) > silenceTime
}

// lacksChange passes over the keys that an earlier config has left unapplied.
func (j judge) lacksChange(n node) bool {
	return n.Update != nil && slices.ContainsFunc(n.Update.NotApplied, func(key string) bool {
		return slices.Contains(j.NeedsNewNode, sectionOf(key))
	})
}

func sectionOf(key string) string {
	section, _, _ := strings.Cut(key, ".")
	return section
}

// isNew reports whether a node that has passed was launched with the config.
func (j judge) isNew(n node) bool { return n.Update == nil && n.Started.After(j.Started.Time) }

// holdsWave spares a node that has begun long after its wave. In a large fleet, some are always being launched.
func (j judge) holdsWave(n node) bool {
	began := n.Started
	if n.State == bootstrap.Ready {
		began = n.Update.Started
	}
	return began.Sub(j.WaveStarted.Time) < pickupTime
}

func (j judge) causeOf(n node) fleet.Cause {
	if n.cause != nil && !j.isSilent(n) {
		return *n.cause
	}
	event := bootstrap.Event{Message: "it has begun, and has not reported since", Detail: bootstrap.Detail{Reason: silent}}
	return fleet.Cause{InstanceID: n.InstanceID, Step: n.Phase, Event: event}
}
