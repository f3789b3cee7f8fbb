package bootstrap

import (
	"bytes"
	"cmp"
	"encoding/json"

	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
)

// Event is one thing that happened on a node. It keeps the field names of
// ParallelCluster's events, so that one consumer reads both.
type Event struct {
	Datetime    Time    `json:"datetime"`
	Version     int     `json:"version"`
	Level       string  `json:"level"`
	Component   string  `json:"component"`
	EventType   string  `json:"event-type"`
	Scheduler   string  `json:"scheduler,omitempty"`
	ClusterName string  `json:"cluster-name"`
	NodeRole    string  `json:"node-role"`
	InstanceID  string  `json:"instance-id"`
	Message     string  `json:"message"`
	Compute     Compute `json:"compute"`
	Detail      Detail  `json:"detail"`
}

// Compute describes the node that an Event comes from.
type Compute struct {
	Name             string `json:"name"`
	InstanceID       string `json:"instance-id"`
	InstanceType     string `json:"instance-type"`
	AvailabilityZone string `json:"availability-zone"`
	Address          string `json:"address"`
	Hostname         string `json:"hostname"`
	QueueName        string `json:"queue-name"`
}

// Detail says where in the lifecycle an Event happened and, for a failure, why.
type Detail struct {
	Phase string `json:"phase,omitempty"`
	// Action is ParallelCluster's name for the phase of a script.
	Action string `json:"action,omitempty"`
	// Step counts the scripts of a phase from 1.
	Step   int    `json:"step,omitempty"`
	StepID string `json:"step-id,omitempty"`
	// Stage is "downloading" or "executing".
	Stage      string `json:"stage,omitempty"`
	DurationMS int64  `json:"duration-ms,omitempty"`
	Reason     Reason `json:"reason,omitempty"`
	Hint       string `json:"hint,omitempty"`
	Error      Cause  `json:"error,omitzero"`
}

// Cause is the evidence for a failure. Which fields are set depends on its kind.
type Cause struct {
	// ExitCode is the negated signal number for a process that a signal ended.
	ExitCode int `json:"exit_code,omitempty"`
	// Stderr is the last 4 KiB of a process's standard error, journal or log.
	Stderr string `json:"stderr,omitempty"`
	// Stdout is the last 4 KiB of its standard output, where it has written nothing to standard error.
	Stdout       string `json:"stdout,omitempty"`
	StatusCode   int    `json:"status_code,omitempty"`
	StatusReason string `json:"status_reason,omitempty"`
	// Code is the service's error code, such as NoSuchKey.
	Code string `json:"code,omitempty"`
}

// Output returns whichever of Stderr and Stdout says something.
func (c Cause) Output() string { return cmp.Or(c.Stdout, c.Stderr) }

// Line returns the Event as one line of JSON, with its newline.
func (e Event) Line() []byte {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(e) // strings and numbers always encode
	return line.Bytes()
}

// WriteFile makes the Event the error file at path. A reader sees all of it or
// none, and it is on disk when WriteFile returns.
func (e Event) WriteFile(path string) error {
	return atomicfile.Write(path, e.Line(), 0o644)
}
