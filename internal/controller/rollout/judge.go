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
	// Unchanged is one that is ready on the config, and for which nothing has changed.
	Unchanged Outcome = "unchanged"
	// Lost is one that has powered off or was scaled in after it had begun.
	Lost Outcome = "lost"
	// Excused is one that fails, and had failed before.
	Excused Outcome = "failed-before"
	// NotCounted is one that is gone, torn down or warm, takes no updates, or has failed with another config.
	NotCounted Outcome = "not-counted"
)

// judge holds what the outcomes go by.
type judge struct {
	Record
	channel string
	excused map[string]bool
	now     time.Time
}

func (j judge) outcomeOf(n node) Outcome {
	hasFailed := j.hasFailed(n) || j.isSilent(n)
	switch {
	case j.isLeftOver(n):
		return NotCounted
	case hasFailed && j.excused[n.InstanceID]:
		return Excused
	case hasFailed:
		return Failed
	case j.isLost(n):
		return Lost
	case n.isGone(j.now) || n.State.IsTornDown() || n.State == bootstrap.Warm || n.State == bootstrap.Failed:
		return NotCounted
	}
	return j.progressOf(n)
}

// progressOf is for a node that is well.
func (j judge) progressOf(n node) Outcome {
	isOn := has(n.Documents, j.New.Digest()) && n.State == bootstrap.Ready
	switch {
	case j.hasBegun(n):
		return AtWork
	case isOn && len(j.lacking(n)) > 0:
		return Unproven
	case isOn && (has(n.attempted(), j.New.Digest()) || j.isNew(n)):
		return Passed
	case isOn:
		return Unchanged
	case n.UpdatesOff:
		return NotCounted
	}
	return NotBegun
}

// isLeftOver reports whether a node had ended or fallen silent before this rollout, as in an earlier one of its config.
func (j judge) isLeftOver(n node) bool {
	isFromBefore := n.written.Before(j.Started.Truncate(time.Second))
	return isFromBefore && (n.isGone(j.now) || n.State.IsTornDown() || j.hasBegun(n) && j.isQuiet(n))
}

// hasFailed also counts a node that has refused the channel, or could not read the config that it names.
// A launch that has failed still counts once Auto Scaling has terminated it.
func (j judge) hasFailed(n node) bool {
	isOurs := func(failure *bootstrap.Event, docs []bootstrap.Document, began bootstrap.Time) bool {
		if failure == nil {
			return false
		}
		couldNotRead := *n.Cohort < j.Exposed && began.After(j.Started.Time) && !has(docs, j.Old.Digest())
		cameToChannel := hasSource(docs, j.channel) || isRefusalOf(failure, j.channel)
		return has(docs, j.New.Digest()) || couldNotRead && cameToChannel
	}
	if isOurs(n.Failure(), n.Documents, n.Started) {
		return true
	}
	return n.Update != nil && isOurs(n.Update.Error, n.Update.Documents, n.Update.Started) && !n.willTryAgain()
}

// isLost reports whether a node has ended after it had begun. The config may be why, unless the cloud took it back.
func (j judge) isLost(n node) bool {
	if n.Termination == nil || n.Termination.Reason == bootstrap.Spot || n.Termination.Reason == bootstrap.Preemption {
		return false
	}
	hasTriedUpdate := has(n.attempted(), j.New.Digest()) && !n.isWaiting()
	return hasTriedUpdate || has(n.Documents, j.New.Digest()) && j.isNew(n)
}

func (j judge) hasBegun(n node) bool {
	if n.State != bootstrap.Ready {
		return has(n.Documents, j.New.Digest()) && fleet.IsAtWork(n.Status)
	}
	isBetweenAttempts := n.willTryAgain() && n.Update.Attempts > 0
	return has(n.attempted(), j.New.Digest()) && (fleet.IsAtWork(n.Status) || n.isWaiting() || isBetweenAttempts)
}

func (j judge) isQuiet(n node) bool { return j.now.Sub(n.written) > silenceTime }

// isSilent spares a node that waits for its share of update.spread, which says nothing meanwhile.
func (j judge) isSilent(n node) bool { return j.hasBegun(n) && !n.isWaiting() && j.isQuiet(n) }

// lacking returns the keys that a node could not apply, bar those that only an earlier config has left so.
func (j judge) lacking(n node) []string {
	if n.Update == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(n.Update.NotApplied), func(key string) bool {
		return !slices.Contains(j.NeedsNewNode, sectionOf(key)) && !slices.Contains(j.NeedsNewNode, anySection)
	})
}

// anySection is in NeedsNewNode for a change that only a node can see into.
const anySection = "*"

func sectionOf(key string) string {
	section, _, _ := strings.Cut(key, ".")
	return section
}

// isNew reports whether a node that has the config was launched with it.
func (j judge) isNew(n node) bool { return n.Update == nil && n.ConfigLoaded.After(j.Started.Time) }

// holdsWave spares a node that was launched long after its wave began. In a large fleet, some always are.
func (j judge) holdsWave(n node) bool {
	return n.State == bootstrap.Ready || n.Started.Sub(j.WaveStarted.Time) < pickupTime
}

func (j judge) causeOf(n node) fleet.Cause {
	if n.cause != nil && !j.isSilent(n) {
		return *n.cause
	}
	event := bootstrap.Event{Message: "it has begun, and has not reported since", Detail: bootstrap.Detail{Reason: silent}}
	return fleet.Cause{InstanceID: n.InstanceID, Step: n.Phase, Event: event}
}
