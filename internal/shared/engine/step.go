// Package engine runs steps: in their order, with their downloads, retries and
// a cap on restarts. It knows no config, no cloud and no Kubernetes.
package engine

import (
	"context"
	"time"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/bootstrap"
)

// Label is how people know a step.
type Label struct {
	// ID is unique within one run, as in postinstall/2.
	ID   string
	Name string
	// Title names the step at the start of a message.
	Title string
	Phase string
	// Number counts the steps of a phase from 1.
	Number int
	// Script marks a user's own script.
	Script bool
}

// Step is one piece of work.
type Step struct {
	Label
	// After holds the IDs of the steps that must be done first. Steps whose wait is over run at the same time.
	After []string
	// Skip is set for a step that need not run. It still passes on the wait for those in After.
	Skip bool
	// Downloads start in the background. All those of a phase succeed before its first step starts,
	// except that a step that may fail waits for its own.
	Downloads []func(context.Context) error
	// Outside, if set, is something that is no step, and that this one waits for too.
	Outside *Outside
	// MayFail has the run go on after a failure of this step, which then counts as done with a warning.
	MayFail bool
	// Run makes one attempt. Its Result counts only without an error.
	Run func(context.Context, Attempt) (Result, error)
	// Retry, if set, is told how many attempts of this start have failed, and says whether another follows, and when.
	Retry func(failures int) (pause time.Duration, again bool)
	// Recover, if set, clears away what an attempt of an earlier process may have left.
	Recover func(context.Context) error
}

// Outside is something to wait for.
type Outside struct {
	Name string
	Wait func(context.Context) error
}

// Result is how a step or a whole run ended.
type Result int

// The results. All but Done stop the run.
const (
	Done Result = iota
	// DoneThenReboot is a finished step after which the machine must reboot.
	DoneThenReboot
	// Reboot is a step that runs again after a reboot, or a run that goes on after one.
	Reboot
	// DoneThenReplan is a finished step that has made others due. The caller selects the steps again.
	DoneThenReplan
	// Replan is a run that such a step has stopped.
	Replan
	// Paused is a step that runs again later, any number of times, or a run that waits for one.
	Paused
	// Failed comes with an error.
	Failed
)

// Attempt is what a step is handed.
type Attempt struct {
	// Number counts the attempts from 1, over all processes.
	Number int
	// Emit passes an event to the observer.
	Emit func(Event)
	// Track records how to find a process of this attempt, should ours die.
	Track func(actions.Trace)
	// SetOutputs gives the values that are recorded with the step, should this attempt finish it.
	SetOutputs func(map[string]string)
	// Background starts work that may outlast the step. Its context ends with the run.
	Background func(func(context.Context))
}

// Progress is how far a step has come.
type Progress struct {
	Done bool
	// Warned is set beside Done for a step that may fail, and has.
	Warned  bool
	Warning Cause
	Outputs map[string]string
	// Starts counts towards the cap on restarts. Attempts includes retries.
	Starts   int
	Attempts int
	Started  bootstrap.Time
	Duration time.Duration
	// Trace is set while a process of the step may be running.
	Trace actions.Trace
}

// Cause says why a step has failed. Its message is not redacted.
type Cause struct {
	Reason  bootstrap.Reason
	Message string
}

// Journal keeps the Progress of steps across processes. It must be safe for concurrent use.
type Journal interface {
	// Progress returns what earlier starts have left. It is zero for a step that starts over.
	Progress(id string) Progress
	// Starting is called before each attempt. It should survive a power cut, so that the cap does.
	Starting(id string, progress Progress) error
	// Running is called when the Trace has changed.
	Running(id string, progress Progress)
	// Ended is called after the last attempt.
	Ended(id string, progress Progress, result Result) error
}

// Stage is what a step was busy with when it failed.
type Stage string

// The stages.
const (
	Downloading Stage = "downloading"
	Executing   Stage = "executing"
)

// DownloadError is for Run to return, if a step that downloads as it works has failed to do so.
type DownloadError struct{ error }

// WhileDownloading marks an error as a DownloadError.
func WhileDownloading(err error) error { return DownloadError{err} }

func (e DownloadError) Unwrap() error { return e.error }

// StepError is the failure of a step.
type StepError struct {
	Step  Label
	Stage Stage
	Err   error
}

func (e *StepError) Error() string { return e.Err.Error() }

func (e *StepError) Unwrap() error { return e.Err }
