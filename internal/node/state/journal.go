// Package state keeps what a node must remember across crashes and boots, and
// the lock that lets one run at a time change it.
package state

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
)

// Format is the version of everything in the state directory.
const Format = 1

// Run is what is known of the bootstrap as a whole.
type Run struct {
	// State is empty until the first run.
	State   bootstrap.State `json:"state,omitempty"`
	Started bootstrap.Time  `json:"started,omitzero"`
	// Boot is the boot of the last run. Pretended counts the reboots that a trial under a root left out.
	Boot      string `json:"boot,omitempty"`
	Pretended int    `json:"pretended,omitempty"`
	// RebootDue is set from the moment a step asks for a reboot until the next boot.
	RebootDue bool `json:"reboot-due,omitempty"`
	// Configured is set once the config of this bootstrap is saved.
	Configured bool `json:"configured,omitempty"`
	// Routine marks a later boot of a ready node, on which only the steps of every boot run.
	Routine bool              `json:"routine,omitempty"`
	Tags    map[string]string `json:"tags,omitempty"`
	// Final is the Status that the last run ended with.
	Final  *bootstrap.Status `json:"final,omitempty"`
	Update Update            `json:"update,omitzero"`
}

// Update is what is known of updates since the bootstrap.
type Update struct {
	// Attempted is the digest of the config that Last was about.
	Attempted string            `json:"attempted,omitempty"`
	Last      *bootstrap.Update `json:"last,omitempty"`
	// Pending is a change that is being held back, or a config that cannot be used.
	Pending *bootstrap.Update `json:"pending,omitempty"`
}

// Shown is what the Status says of updates.
func (u Update) Shown() *bootstrap.Update { return cmp.Or(u.Pending, u.Last) }

// Step is what is known of one step.
type Step struct {
	Fingerprint string `json:"fingerprint"`
	// ID is the id under which it last ran, and so the name of its log.
	ID   string `json:"id,omitempty"`
	Done bool   `json:"done,omitempty"`
	Boot string `json:"boot,omitempty"`
	// Starts counts towards the cap on restarts. Attempts, which includes retries, is for people.
	Starts     int            `json:"starts,omitempty"`
	Attempts   int            `json:"attempts,omitempty"`
	Started    bootstrap.Time `json:"started,omitzero"`
	DurationMS int64          `json:"duration-ms,omitempty"`
	// Trace is set while a process of the step may be running.
	Trace actions.Trace `json:"trace,omitzero"`
}

// Header starts every file of the state.
type Header struct {
	Format   int    `json:"format"`
	Instance string `json:"instance"`
}

// Change replaces the Run, some Steps, or both at once.
type Change struct {
	Run   *Run   `json:"run,omitempty"`
	Steps []Step `json:"steps,omitempty"`
}

// line is every line of the journal after its Header. The last one that has a record wins.
type line struct {
	Sequence uint64 `json:"sequence"`
	SpentMS  int64  `json:"spent-ms"`
	Change
}

// Journal is the state of one instance, kept as a file that is only appended
// to. One that is not attached to its file lives in memory alone.
type Journal struct {
	mu       sync.Mutex
	header   Header
	run      Run
	steps    map[string]Step
	sequence uint64
	spent    time.Duration
	since    time.Time // when the clock was started; zero while it stands

	file  *os.File
	size  int64 // of the file's whole lines
	lines int
}

// New returns the empty state of an instance.
func New(instance string) *Journal {
	return &Journal{header: Header{Format, instance}, steps: map[string]Step{}}
}

// ErrOtherInstance is state that came with the image from the machine that it was made on.
var ErrOtherInstance = errors.New("the state belongs to another instance")

// Check says whether a file with this header is for us to read.
func (h Header) Check(path, instance string) error {
	switch {
	case h.Instance != "" && h.Instance != instance:
		return ErrOtherInstance
	case h.Format > Format:
		return bootstrap.Failf(bootstrap.StateUnusable, "%s has format %d, and this release reads %d", path, h.Format, Format).
			WithHint("Install the release that wrote it, or a later one.")
	case h.Format == 0 || h.Instance == "":
		return bootstrap.Failf(bootstrap.StateUnusable, "%s is damaged", path)
	}
	return nil
}

// Read loads the journal at path without changing it. A torn last line is left out.
func Read(path, instance string) (*Journal, error) {
	j := New(instance)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return j, nil
	} else if err != nil {
		return nil, err
	}
	for text := range bytes.Lines(data) {
		var (
			header Header
			next   line
		)
		if j.lines == 0 {
			_ = json.Unmarshal(text, &header) // Check knows an empty header
			if err := header.Check(path, instance); err != nil {
				return nil, err
			}
		} else if err := json.Unmarshal(text, &next); err == nil && bytes.HasSuffix(text, []byte("\n")) {
			j.apply(next)
		} else if j.size+int64(len(text)) == int64(len(data)) {
			break
		} else {
			return nil, bootstrap.Failf(bootstrap.StateUnusable, "%s is damaged on line %d", path, j.lines+1)
		}
		j.size, j.lines = j.size+int64(len(text)), j.lines+1
	}
	return j, nil
}

func (j *Journal) apply(next line) {
	j.sequence, j.spent = next.Sequence, time.Duration(next.SpentMS)*time.Millisecond
	j.change(next.Change)
}

func (j *Journal) change(change Change) {
	if change.Run != nil {
		j.run = *change.Run
	}
	for _, step := range change.Steps {
		j.steps[step.Fingerprint] = step
	}
}

// Attach has every later change appended to the file that Read read. It first
// rewrites a journal that has grown long, since a node may live for years.
func (j *Journal) Attach(path string) (err error) {
	if j.lines <= 1 || j.lines > 200 {
		whole := append(encode(j.header), j.encode(Change{&j.run, slices.Collect(maps.Values(j.steps))})...)
		// An empty line last, so that damage to the one that holds everything never passes for a torn end.
		whole = append(whole, j.encode(Change{})...)
		if err := atomicfile.Write(path, whole, 0o600); err != nil {
			return err
		}
		j.size = int64(len(whole))
	}
	if j.file, err = os.OpenFile(path, os.O_WRONLY, 0); err != nil {
		return err
	}
	return j.file.Truncate(j.size)
}

// Close releases the file.
func (j *Journal) Close() error {
	if j.file == nil {
		return nil
	}
	return j.file.Close()
}

// Run returns the record of the bootstrap.
func (j *Journal) Run() Run {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.run
}

// Step returns the record of a step, which is empty for one that never started.
func (j *Journal) Step(fingerprint string) Step {
	j.mu.Lock()
	defer j.mu.Unlock()
	step := j.steps[fingerprint]
	step.Fingerprint = fingerprint
	return step
}

// Unfinished returns the steps that have started and are not done.
func (j *Journal) Unfinished() []Step {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(j.steps)), func(s Step) bool { return s.Done })
}

// Commit records a change so that it survives a power cut.
func (j *Journal) Commit(change Change) error {
	if err := j.Note(change); err != nil || j.file == nil {
		return err
	}
	if err := syscall.Fdatasync(int(j.file.Fd())); err != nil {
		return fmt.Errorf("sync %s: %w", j.file.Name(), err)
	}
	return nil
}

// Note records a change so that it survives the end of this process.
func (j *Journal) Note(change Change) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.change(change)
	if j.file == nil {
		return nil
	}
	text := j.encode(change)
	if _, err := j.file.WriteAt(text, j.size); err != nil {
		return errors.Join(err, j.file.Truncate(j.size)) // or a later line would follow half of this one
	}
	j.size += int64(len(text))
	return nil
}

func (j *Journal) encode(change Change) []byte {
	return encode(line{j.sequence, j.elapsed().Milliseconds(), change})
}

func encode[T Header | line](record T) []byte {
	text, _ := json.Marshal(record) // strings and numbers always encode
	return append(text, '\n')
}
