package rollout

import (
	"fmt"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/fleet"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// move is what a rollout does next.
type move string

const (
	wait move = "wait"
	stop move = "stop"
	// extend adds the cohorts up to the next node to a wave that has none.
	extend move = "extend"
	// soak is a wave that has passed, and must stay so for a while. skip is one without a node, behind one that has.
	soak move = "soak"
	skip move = "skip"
)

// decide returns the next move, and for wait and stop its reason. It does no I/O.
func decide(r Record, e evidence, now time.Time) (next move, why string) {
	mayStillBegin := now.Sub(r.WaveStarted.Time) < pickupTime
	switch {
	case e.all[Failed] > r.MaxFailed:
		return stop, fmt.Sprintf("%s failed, and --max-failed is %d", printable.Count(e.all[Failed], "node"), r.MaxFailed)
	case e.unread != nil:
		return wait, "a Status to be readable: " + e.unread.Error()
	case e.holding > 0:
		return wait, printable.Count(e.holding, "node") + " at work"
	case e.wave[NotBegun] > 0 && mayStillBegin:
		return wait, printable.Count(e.wave[NotBegun], "node") + " to begin"
	case len(e.unprovenPools) > 0:
		return wait, awaitedNewNode(r, e)
	case e.wave[Excused]+e.wave[Lost] > e.wave[Passed]:
		return wait, fmt.Sprintf("more nodes to pass: %d had failed before and have failed again, and %d have ended "+
			"after they had begun", e.wave[Excused], e.wave[Lost])
	}
	return decideOnProof(r, e)
}

// decideOnProof is for a wave that has nothing more to wait for.
func decideOnProof(r Record, e evidence) (move, string) {
	switch {
	case e.all[Passed] == 0:
		return decideWithoutProof(r, e)
	case e.wave[Passed]+e.wave[Unproven] > 0:
		return soak, ""
	case e.wave[NotBegun]+e.wave[AtWork] > 0:
		return wait, "a node of this wave to pass, which none has"
	}
	return skip, ""
}

// decideWithoutProof is for when no node has passed yet.
// An empty wave proves nothing, so the next node goes first, alone.
func decideWithoutProof(r Record, e evidence) (move, string) {
	// Where others have seen the config, one that has not begun by now is likely dead.
	mayPass := e.all[AtWork] > 0 || e.all[NotBegun] > 0 && e.all[Unchanged] == 0
	switch {
	case mayPass:
		return wait, "a node to pass, which none has: check that their timers run"
	case e.nextCohort > 0:
		return extend, ""
	case e.all[Unchanged] > 0 && e.all[Failed] == 0 && e.unseen == 0:
		return skip, "" // every node has seen the config, and it changes nothing for any
	}
	return wait, fmt.Sprintf("a new node in the cohorts 0-%d, since an empty wave proves nothing", r.Exposed-1)
}

func awaitedNewNode(r Record, e evidence) string {
	pools := ""
	if named := strings.TrimSpace(strings.Join(e.unprovenPools, " ")); named != "" {
		pools = " of each of the pools " + named
	}
	return fmt.Sprintf("a new node%s in the cohorts 0-%d, since no update applies the change to %s",
		pools, r.Exposed-1, strings.Join(e.lacking, " and "))
}

// soakTimer knows since when the present wave has been passing.
type soakTimer struct {
	exposed int
	since   time.Time
}

// advance returns the record after the next move, if that changes it. Otherwise it tells the report what is awaited.
func (t *soakTimer) advance(report *Report, now bootstrap.Time) (next Record, changes bool) {
	next = report.Record
	if next.State != Running {
		return next, false
	}
	decision, why := decide(next, report.evidence, now.Time)
	if decision == soak && t.exposed != next.Exposed {
		*t = soakTimer{next.Exposed, now.Time}
	}
	soaksUntil := t.since.Add(next.Soak)
	switch {
	case decision == wait:
		*t = soakTimer{}
		report.Waiting = why
		return next, false
	case decision == soak && now.Before(soaksUntil):
		report.Waiting = "the wave to soak until " + printable.Time(soaksUntil)
		return next, false
	case decision == stop:
		next.State = Stopped
		next.Why = why + firstFailure(report.Failures)
	case decision == extend:
		next.Exposed = report.evidence.nextCohort + 1
		next.WaveStarted = now
	case next.Exposed == allCohorts:
		next.State = Done
		next.Passed = allCohorts
	default:
		next = next.widened(now)
	}
	return next, true
}

// firstFailure outlasts the Statuses, which change when the fleet returns.
func firstFailure(failures []fleet.Failure) string {
	if len(failures) == 0 {
		return ""
	}
	return printable.Line(fmt.Sprintf("; such as %.60s, with %.40s", failures[0].Nodes[0], failures[0].Reason))
}
