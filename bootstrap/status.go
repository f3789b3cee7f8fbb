// Package bootstrap owns what a node says about itself: its Status, its
// Events, the reasons for which it can fail, and the error file.
//
// Controllers import it to decode what nodes send. Later releases add fields
// and values, but never remove or rename one.
package bootstrap

// Version is the format of a Status and of an Event.
const Version = 1

// State is how far a node has come.
type State string

// The states of a node.
const (
	Unconfigured State = "unconfigured" // no document for nodeboot was found
	Running      State = "running"
	Rebooting    State = "rebooting" // the bootstrap continues after a reboot
	Warm         State = "warm"      // stopped before the join, in a warm pool
	Ready        State = "ready"
	Failed       State = "failed"
	Terminating  State = "terminating" // the preterminate scripts run
	Terminated   State = "terminated"  // they have run, and the machine may end
)

// IsTornDown reports whether the state is Terminating or Terminated.
func (s State) IsTornDown() bool { return s == Terminating || s == Terminated }

// StepState is how far a step has come.
type StepState string

// The states of a step.
const (
	StepPending StepState = "pending"
	StepRunning StepState = "running"
	StepDone    StepState = "done"
	StepFailed  StepState = "failed"
	StepSkipped StepState = "skipped" // its when does not match
	StepWarned  StepState = "warned"  // it has failed, and has onFailure: warn
)

// Status is the whole of a node's progress. Each one supersedes those before it.
type Status struct {
	Version int    `json:"version"`
	State   State  `json:"state"`
	Phase   string `json:"phase,omitempty"`
	// Sequence only ever grows on an instance, so a receiver keeps the highest.
	Sequence     uint64 `json:"sequence"`
	AgentVersion string `json:"agent-version"`
	ConfigDigest string `json:"config-digest,omitempty"`
	BootID       string `json:"boot-id"`
	InstanceID   string `json:"instance-id"`
	NodeName     string `json:"node-name"`
	ClusterName  string `json:"cluster-name,omitempty"`
	Address      string `json:"address,omitempty"`
	Pool         string `json:"pool,omitempty"`
	Type         string `json:"type,omitempty"`
	Zone         string `json:"zone,omitempty"`
	// Cohort is instance.cohort. It is nil in the Status of an agent that does not know when.
	Cohort *int `json:"cohort,omitempty"`
	// Documents are those that the config in force is merged from, and the policy if there is one.
	Documents []Document `json:"documents,omitempty"`
	// UpdatesOff is set if the config in force has update.enabled: false.
	UpdatesOff bool `json:"updates-off,omitempty"`
	// ConfigLoaded is when the last bootstrap or retry began that has loaded a config. A later boot leaves it.
	ConfigLoaded Time `json:"config-loaded,omitzero"`
	Started      Time `json:"started"`
	// Finished is when that run ended as Ready or Failed.
	Finished Time   `json:"finished,omitzero"`
	Updated  Time   `json:"updated"`
	Steps    []Step `json:"steps"`
	// After holds the ids of the steps that each step waits for. The name of a phase stands for the start of that phase.
	// It is left out where each step waits for the one before it.
	After map[string][]string `json:"after,omitempty"`
	// Error is set exactly when State is Failed.
	Error *Event `json:"error,omitempty"`
	// RetryAt is set beside Error if the node will try again. The failure is then not its last word.
	RetryAt Time `json:"retry-at,omitzero"`
	// Update is the last update, if there was one. The node stays Ready even if it fails.
	Update *Update `json:"update,omitempty"`
	// Termination is set exactly when the node is torn down.
	Termination *Termination `json:"termination,omitempty"`
}

// TerminationReason says what has started a teardown.
type TerminationReason string

// The reasons for a teardown.
const (
	Spot       TerminationReason = "spot"       // EC2's notice
	Preemption TerminationReason = "preemption" // on GCE or Azure
	ScaleIn    TerminationReason = "scale-in"   // by Auto Scaling, or Azure's Terminate
	PowerOff   TerminationReason = "poweroff"
	Manual     TerminationReason = "manual"
)

// Termination describes a teardown.
type Termination struct {
	Reason  TerminationReason `json:"reason"`
	Started Time              `json:"started"`
	// Deadline, if it is known, is when the machine ends.
	Deadline Time `json:"deadline,omitzero"`
	// Was is the state before, and Failure its error if that was Failed.
	Was     State  `json:"was"`
	Failure *Event `json:"failure,omitempty"`
	// Error says why the scripts did not all get their turn. One that has only failed is a warned step.
	Error *Event `json:"error,omitempty"`
}

// Document is the user data, a file or an include.
type Document struct {
	// Source holds no secret.
	Source string `json:"source"`
	// Digest is "sha256:" and the SHA-256 of its bytes.
	Digest string `json:"digest"`
	// Trust says why it counts. It is empty on a node whose policy has no signers.
	Trust Trust `json:"trust,omitempty"`
	// Signature is set exactly when Trust is Signed.
	Signature Signature `json:"signature,omitzero"`
}

// Trust is the ground on which a policy takes a document.
type Trust string

// The grounds.
const (
	InImage Trust = "image" // it is in /etc/nodeboot
	Signed  Trust = "signed"
	Pinned  Trust = "pinned" // a document that counts has its digest
)

// Signature says who has signed a document, and when.
type Signature struct {
	// Key is the key's fingerprint, as ssh-keygen -l prints it. Name is the key's comment in the policy.
	Key     string `json:"key"`
	Name    string `json:"name,omitempty"`
	Signed  Time   `json:"signed"`
	Expires Time   `json:"expires,omitzero"`
}

// Signer names the key for people.
func (s Signature) Signer() string {
	if s.Name == "" {
		return s.Key
	}
	return s.Name + " (" + s.Key + ")"
}

// UpdateState is how far an update has come.
type UpdateState string

// The states of an update.
const (
	UpdateWaiting     UpdateState = "waiting" // for this instance's share of update.spread
	UpdateRunning     UpdateState = "running"
	UpdateDone        UpdateState = "done"
	UpdateFailed      UpdateState = "failed"
	UpdateRollingBack UpdateState = "rolling-back" // it has failed, and is being undone
	UpdateRolledBack  UpdateState = "rolled-back"  // the node has the config before again
)

// MaxUpdateAttempts is one attempt at a config, and the next two ticks.
const MaxUpdateAttempts = 3

// Update is the progress of a changed config on a ready node.
type Update struct {
	State        UpdateState `json:"state"`
	Started      Time        `json:"started"`
	ConfigDigest string      `json:"config-digest,omitempty"`
	// Documents are those that its config is merged from.
	Documents []Document `json:"documents,omitempty"`
	Attempts  int        `json:"attempts,omitempty"`
	// NotApplied names the changed keys that apply only to a new instance.
	NotApplied []string `json:"not-applied,omitempty"`
	// Error says why it has failed, also after a rollback.
	Error *Event `json:"error,omitempty"`
	// RollbackError is set if the last rollback has failed too. The state is then UpdateFailed.
	RollbackError *Event `json:"rollback-error,omitempty"`
}

// Step is the progress of one step.
type Step struct {
	// ID is for people, such as postinstall/2. It changes when steps are reordered.
	ID         string    `json:"id"`
	Name       string    `json:"name"`
	State      StepState `json:"state"`
	Attempts   int       `json:"attempts"`
	Started    Time      `json:"started,omitzero"`
	DurationMS int64     `json:"duration-ms"`
	// Reason and Message say why a step is warned.
	Reason  Reason `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
}

// Failure returns why the node has failed, even if it has been torn down since. It is nil if it has not.
func (s Status) Failure() *Event {
	if s.Termination != nil {
		return s.Termination.Failure
	}
	return s.Error
}

// WillRetry reports whether the node has failed, and will try again by itself.
func (s Status) WillRetry() bool { return s.State == Failed && !s.RetryAt.IsZero() }

// Current returns the step that has failed or the first that is running, if there is one.
func (s Status) Current() (Step, bool) {
	for _, step := range s.Steps {
		if step.State == StepRunning || step.State == StepFailed {
			return step, true
		}
	}
	return Step{}, false
}
