package state

import (
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
)

// Change is one line of the journal. Each part that is set replaces what was there.
type Change struct {
	Record *Record `json:"record,omitempty"`
	Steps  []Step  `json:"steps,omitempty"`
	// Forget and Synced hold the keys of steps.
	Forget []string          `json:"forget,omitempty"`
	Synced []string          `json:"synced,omitempty"`
	Status *bootstrap.Status `json:"status,omitempty"`
	Outbox *Outbox           `json:"outbox,omitempty"`
}

// StepChanges returns the Change that turns one set of steps into another.
func StepChanges(before, after Steps) Change {
	var change Change
	for _, key := range slices.Sorted(maps.Keys(after)) {
		if !reflect.DeepEqual(before[key], after[key]) {
			change.Steps = append(change.Steps, after[key])
		}
	}
	for _, key := range slices.Sorted(maps.Keys(before)) {
		if _, kept := after[key]; !kept {
			change.Forget = append(change.Forget, key)
		}
	}
	return change
}

// contents is what the lines of a journal add up to.
type contents struct {
	record Record
	steps  Steps
	status *bootstrap.Status
	outbox Outbox
	// sequence is that of the last Status that was given out.
	sequence uint64
	// spent is the running time of earlier processes, and since is when this one's began to count.
	spent time.Duration
	since time.Time
}

func (c *contents) apply(change Change) {
	if change.Record != nil {
		c.record = *change.Record
	}
	for _, key := range change.Forget {
		delete(c.steps, key)
	}
	for _, step := range change.Steps {
		c.steps[step.Key] = step
	}
	for _, key := range change.Synced {
		step := c.steps[key]
		step.Unsynced = false
		c.steps[key] = step
	}
	if change.Status != nil {
		c.status = change.Status
	}
	if change.Outbox != nil {
		c.outbox = *change.Outbox
	}
}

func (c *contents) elapsed() time.Duration {
	if c.since.IsZero() {
		return c.spent
	}
	return c.spent + time.Since(c.since)
}

func (c *contents) line(change Change) line {
	return line{Sequence: c.sequence, SpentMS: c.elapsed().Milliseconds(), Change: change}
}

// whole returns the one line that holds everything.
func (c *contents) whole() line {
	change := StepChanges(nil, c.steps)
	change.Record = &c.record
	change.Status = c.status
	change.Outbox = &c.outbox
	return c.line(change)
}

// Journal is the state of one instance. It is safe for concurrent use.
// What it returns is shared: copy a map or a pointer before changing it.
type Journal struct {
	mu       sync.Mutex
	contents contents
	// file is nil for a journal that lives in memory alone.
	file *journalFile
}

func newJournal() *Journal { return &Journal{contents: contents{steps: Steps{}}} }

// Writable reports whether changes reach the disk.
func (j *Journal) Writable() bool { return j.file != nil }

// Record returns the record of the node.
func (j *Journal) Record() Record {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.contents.record
}

// Step returns the record of a step, which is zero for an unknown key.
func (j *Journal) Step(key string) Step {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.contents.steps[key]
}

// Steps returns a copy of the records of all steps.
func (j *Journal) Steps() Steps {
	j.mu.Lock()
	defer j.mu.Unlock()
	return maps.Clone(j.contents.steps)
}

// Status returns the Status with which the last work began or ended. It is nil before the first.
func (j *Journal) Status() *bootstrap.Status {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.contents.status
}

// Outbox returns the queued reports.
func (j *Journal) Outbox() Outbox {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.contents.outbox
}

// Append records a change so that it survives the end of this process.
// With an error the change still holds in memory, so that a failure can be reported.
func (j *Journal) Append(change Change) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.append(change)
}

func (j *Journal) append(change Change) error {
	if j.file == nil {
		j.contents.apply(change)
		return nil
	}
	err := j.file.open(&j.contents)
	j.contents.apply(change)
	if err != nil {
		return err
	}
	return j.file.append(j.contents.line(change))
}

// AppendSync records a change so that it survives a power cut.
// It does not wait behind Store.SyncSteps, which may have gigabytes to write.
func (j *Journal) AppendSync(change Change) error {
	if err := j.Append(change); err != nil || j.file == nil {
		return err
	}
	return j.file.sync(recordWait, false)
}

// AppendStart is AppendSync for the start of a step, which must not wait for the writes of the steps beside it.
func (j *Journal) AppendStart(change Change, besideOthers bool) error {
	if err := j.Append(change); err != nil || j.file == nil {
		return err
	}
	return j.file.sync(startWait, besideOthers)
}

// markSynced makes final those of some steps that have not run again since.
func (j *Journal) markSynced(steps []Step) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	var change Change
	for _, step := range steps {
		if reflect.DeepEqual(step, j.contents.steps[step.Key]) {
			change.Synced = append(change.Synced, step.Key)
		}
	}
	if len(change.Synced) == 0 {
		return nil
	}
	return j.append(change)
}

// NextSequence returns a number above all that were given out before. The next line of the journal keeps it.
func (j *Journal) NextSequence() uint64 {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.contents.sequence++
	return j.contents.sequence
}

// RaiseSequence moves the sequence up to at least floor, and then by margin.
func (j *Journal) RaiseSequence(floor, margin uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.contents.sequence = max(j.contents.sequence, floor) + margin
}

// StartClock counts running time from since on, on top of what was spent before.
func (j *Journal) StartClock(since time.Time, spent time.Duration) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.contents.since = since
	j.contents.spent = spent
}

// Spent returns the running time so far. The wall clock may jump without changing it.
func (j *Journal) Spent() time.Duration {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.contents.elapsed()
}
