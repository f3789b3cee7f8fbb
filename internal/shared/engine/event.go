package engine

import "time"

// Observer is told all that happens, from any goroutine.
type Observer interface{ Observe(Event) }

// Event is one of the types in this file.
type Event interface{ isEvent() }

// PhaseEntered comes before the downloads of a phase are awaited. Steps of earlier phases may still be running.
type PhaseEntered struct{ Phase string }

// StepStarted comes before each attempt.
type StepStarted struct {
	Step     Label
	Progress Progress
}

// StepEnded comes after the last attempt, however that ended.
type StepEnded struct {
	Step     Label
	Progress Progress
	// Err is set if the step has ended with a warning.
	Err *StepError
}

// Waited says that a step had to wait for something outside the run.
type Waited struct {
	Step     Label
	For      string
	Duration time.Duration
}

// Retrying is an error that is followed by another try.
type Retrying struct {
	Step Label
	// Source is set if the error is a download's.
	Source string
	Err    error
	// Pause is set if the error is an attempt's.
	Pause time.Duration
}

// Warning is a problem that does not fail the step.
type Warning struct {
	Step    Label
	Message string
}

// Output is a line that a step printed.
type Output struct {
	Step Label
	Line string
}

// OutputCut says that further lines of this attempt are only in a file.
type OutputCut struct {
	Step Label
	Path string
}

// DownloadProgress says how many bytes have arrived. Total is -1 when it is unknown, and 0 when the download has ended.
type DownloadProgress struct {
	Step        Label
	Done, Total int64
}

// Downloaded is a complete and verified download.
type Downloaded struct {
	Step     Label
	Source   string
	Duration time.Duration
}

func (PhaseEntered) isEvent()     {}
func (StepStarted) isEvent()      {}
func (StepEnded) isEvent()        {}
func (Waited) isEvent()           {}
func (Retrying) isEvent()         {}
func (Warning) isEvent()          {}
func (Output) isEvent()           {}
func (OutputCut) isEvent()        {}
func (DownloadProgress) isEvent() {}
func (Downloaded) isEvent()       {}
