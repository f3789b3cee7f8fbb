// Package lifecycle is the node's state machine. Its functions take values and
// return values: they do no I/O, and are told the time.
//
// The table in docs/lifecycle.md is the test of Decide.
package lifecycle

import (
	"strconv"

	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
)

// Request is what a process was started for.
type Request int

// The requests.
const (
	// Run is nodeboot run.
	Run Request = iota
	// Retry is a run with --retry, --from, or other sources than before.
	Retry
	// Tick is nodeboot update.
	Tick
	// TickInService is a tick on an instance that Auto Scaling has put in service.
	TickInService
	// TickToRetry is a tick that finds the pause after a failure over, or the config changed.
	TickToRetry
	// Teardown is nodeboot teardown, or the watcher when the machine is about to end.
	Teardown
)

// Decision is what a process does.
type Decision string

// The decisions.
const (
	// Fresh loads the present config, and runs what is not done with a new timeout and cap.
	// If a reboot is due, that comes before any step.
	Fresh Decision = "fresh"
	// Resume goes on with the saved config and the time that is left.
	Resume Decision = "resume"
	// LaterBoot runs the steps of every boot from the config in force.
	LaterBoot Decision = "later boot"
	// Reboot asks again for the reboot that is due.
	Reboot Decision = "reboot"
	// Replay stands by the outcome of this boot.
	Replay Decision = "replay"
	// Report only sends reports.
	Report Decision = "report"
	// PowerOff sends the reports, and powers the machine off.
	PowerOff Decision = "power off"
	// TearDown runs the preterminate scripts of the config in force.
	TearDown Decision = "tear down"
	// FinishTeardown goes on with those, in the time that is left.
	FinishTeardown Decision = "finish teardown"
	// Update looks for a changed config. DecideUpdate says what becomes of it.
	Update Decision = "update"
)

// Boot identifies the present boot. Under a root, each reboot that was left out starts a new one.
func Boot(record state.Record, bootID string) string {
	if record.Pretended == 0 {
		return bootID
	}
	return bootID + "+" + strconv.Itoa(record.Pretended)
}

// Decide says what a process does. boot is the result of Boot.
func Decide(record state.Record, request Request, boot string) Decision {
	sameBoot := record.Boot == boot
	if record.State.IsTornDown() {
		if sameBoot {
			return decideAfterTeardown(record, request)
		}
		record.State = record.Termination.Was
	}
	switch request {
	case Run, Retry:
		return decideRun(record, request, sameBoot)
	case Teardown:
		return decideTeardown(record)
	default:
		return decideTick(record, request, sameBoot)
	}
}

func decideRun(record state.Record, request Request, sameBoot bool) Decision {
	switch {
	case record.RebootDue && sameBoot && record.State != bootstrap.Failed:
		return Reboot
	case request == Retry:
		return Fresh
	case sameBoot && IsReadyOrFailed(record.State):
		return Replay
	case !record.Loaded:
		return Fresh
	case sameBoot:
		return Resume
	}
	return decideNewBoot(record)
}

func decideTick(record state.Record, request Request, sameBoot bool) Decision {
	switch {
	case record.State == bootstrap.Warm && request == TickInService:
		return Resume
	case !sameBoot:
		return Report
	case record.State == bootstrap.Ready:
		return Update
	case record.State == bootstrap.Failed:
		return decideAfterFailure(record, request)
	case !record.ByTick:
		return Report
	case record.RebootDue:
		return Reboot
	case record.State != bootstrap.Running:
		return Report
	case !record.Loaded:
		return Fresh
	}
	return Resume
}

func decideNewBoot(record state.Record) Decision {
	switch {
	case record.State == bootstrap.Failed && !record.EverReady:
		return Fresh
	case IsReadyOrFailed(record.State):
		return LaterBoot
	case record.Complete && !record.RebootDue:
		return LaterBoot // the one before was cut off, and this one has nothing to go on with
	}
	return Resume
}

// IsReadyOrFailed reports whether a state stands for the rest of its boot, unless somebody retries.
func IsReadyOrFailed(reached bootstrap.State) bool {
	return reached == bootstrap.Ready || reached == bootstrap.Failed
}

// LoadsFirst reports whether the config must load, and the flags be checked, before anything is written.
// Otherwise loading is the config phase, whose failure is the node's. Only format 1 could leave a node
// that has been ready without a valid config, and that has nothing to stay with.
func LoadsFirst(record state.Record, decision Decision) bool {
	return decision == Update || decision == Fresh && record.EverReady && record.Loaded
}

// IsRun reports whether a decision begins a bootstrap or a later boot, or goes on with one.
func IsRun(decision Decision) bool {
	return decision == Fresh || decision == Resume || decision == LaterBoot || decision == Reboot
}
