package state

import "time"

// Every line of the journal carries two counters: the sequence of the last
// Status, and the running time that the bootstrap has had.

// NextSequence returns a number above all that were given out before.
func (j *Journal) NextSequence() uint64 {
	j.mu.Lock()
	j.sequence++
	next := j.sequence
	j.mu.Unlock()
	_ = j.Note(Change{}) // a full disk must not keep a failure from being reported
	return next
}

// RaiseSequence moves the sequence up to at least floor, and then by margin.
func (j *Journal) RaiseSequence(floor, margin uint64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.sequence = max(j.sequence, floor) + margin
}

// StartClock counts running time from since on: on top of what earlier processes spent, or afresh.
func (j *Journal) StartClock(since time.Time, afresh bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.since = since; afresh {
		j.spent = 0
	}
}

// Spent returns the running time so far. The wall clock may jump without changing it.
func (j *Journal) Spent() time.Duration {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.elapsed()
}

func (j *Journal) elapsed() time.Duration {
	if j.since.IsZero() {
		return j.spent
	}
	return j.spent + time.Since(j.since)
}
