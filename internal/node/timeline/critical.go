package timeline

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// This file finds the critical path: the chain of work, each waiting for the one before, that took the whole time.

// rounding allows for times that were each cut to a millisecond.
const rounding = 3 * time.Millisecond

// heldUpWithin is how soon after a download a step must start to count as held up by it.
const heldUpWithin = 50 * time.Millisecond

// task is a bar with what it waited for. One without a bar, such as the start of a phase, takes no time.
type task struct {
	bar   *bar
	waits []*task
	// lag is the time between the end of its wait and its start, and own the time that was its own work.
	lag, own time.Duration
}

type network struct {
	// tasks are in an order in which each comes after those that it waits for.
	tasks []*task
}

func newNetwork(status bootstrap.Status, bars []*bar) network {
	byID := map[string]*task{}
	taskOf := func(id string) *task {
		if byID[id] == nil {
			byID[id] = new(task)
		}
		return byID[id]
	}
	var all []*task
	for id, waits := range graphOf(status) {
		for _, earlier := range waits {
			taskOf(id).waits = append(taskOf(id).waits, taskOf(earlier))
		}
	}
	for _, b := range bars {
		if b.isStep() {
			taskOf(b.stepID).bar = b
			taskOf(b.stepID).own = b.took
			all = append(all, taskOf(b.stepID))
		}
	}
	steps := slices.Clone(all)
	for _, b := range bars {
		if !b.isStep() && b.stepID != "" {
			all = append(all, attach(b, taskOf(b.stepID), steps)...)
		}
	}
	n := network{inOrder(all)}
	n.measureLags()
	return n
}

// graphOf returns After, or for a Status without it, each step with the one before.
func graphOf(status bootstrap.Status) map[string][]string {
	if status.After != nil {
		return status.After
	}
	chain := map[string][]string{}
	for i := 1; i < len(status.Steps); i++ {
		chain[status.Steps[i].ID] = []string{status.Steps[i-1].ID}
	}
	return chain
}

// attach makes a download or a wait a task, unless it was only part of its step's own work. steps are by their starts.
func attach(b *bar, forStep *task, steps []*task) []*task {
	owner := forStep.bar
	if owner != nil && b.end().After(owner.start.Add(rounding)) {
		if b.start.After(owner.start.Add(-rounding)) {
			return nil // an archive that was streamed
		}
		forStep.own = max(0, owner.end().Sub(b.end())) // an image, which its step only waits for
	}
	t := &task{bar: b, own: b.took}
	forStep.waits = append(forStep.waits, t)
	phase, _, _ := strings.Cut(b.stepID, "/")
	inPhase := func(s *task) bool { return strings.HasPrefix(s.bar.stepID, phase+"/") }
	for _, s := range steps { // a phase waits for all its downloads
		sinceEnd := s.bar.start.Sub(b.end())
		if b.kind == download && inPhase(s) && -rounding <= sinceEnd && sinceEnd <= heldUpWithin {
			s.waits = append(s.waits, t)
		}
	}
	startedBy := func(s *task) bool {
		return s != forStep && s.bar.end().Sub(b.start).Abs() <= rounding && s.bar.start.Before(b.start.Add(rounding))
	}
	if i := slices.IndexFunc(steps, startedBy); i >= 0 && b.took > rounding {
		t.waits = []*task{steps[i]}
	}
	return []*task{t}
}

// inOrder also drops a wait that would close a cycle, which only a damaged Status has.
func inOrder(tasks []*task) []*task {
	var ordered []*task
	placed := map[*task]bool{}
	var place func(t *task)
	place = func(t *task) {
		if _, seen := placed[t]; seen {
			return
		}
		placed[t] = false
		for _, earlier := range t.waits {
			place(earlier)
		}
		t.waits = slices.DeleteFunc(t.waits, func(earlier *task) bool { return !placed[earlier] })
		placed[t] = true
		ordered = append(ordered, t)
	}
	for _, t := range tasks {
		place(t)
	}
	return ordered
}

// lastWait returns the task that a task had to wait for longest, and its end. It is nil for one that had no wait.
func lastWait(t *task, ends map[*task]time.Time) (last *task, end time.Time) {
	for _, earlier := range t.waits {
		if !ends[earlier].IsZero() && !ends[earlier].Before(end) {
			last, end = earlier, ends[earlier]
		}
	}
	return last, end
}

func (n network) measureLags() {
	ends := map[*task]time.Time{}
	for _, t := range n.tasks {
		_, ends[t] = lastWait(t, ends)
		if t.bar == nil {
			continue
		}
		if !ends[t].IsZero() {
			t.lag = t.bar.end().Sub(ends[t]) - t.own
		}
		ends[t] = t.bar.end()
	}
}

// replay returns when each task would have ended, and which last, had one taken no time. That one may be nil.
func (n network) replay(instant *task) (ends map[*task]time.Time, last *task) {
	ends = make(map[*task]time.Time, len(n.tasks))
	for _, t := range n.tasks {
		_, end := lastWait(t, ends)
		if t.bar != nil && end.IsZero() {
			end = t.bar.end().Add(-t.own)
		}
		if t.bar != nil && t != instant {
			end = end.Add(t.own)
		}
		ends[t] = end.Add(t.lag)
		if t.bar != nil && !ends[t].Before(ends[last]) {
			last = t
		}
	}
	return ends, last
}

func (n network) markCriticalPath() {
	ends, t := n.replay(nil)
	if i := slices.IndexFunc(n.tasks, func(t *task) bool { return t.bar != nil && t.bar.kind == failed }); i >= 0 {
		t = n.tasks[i] // those beside it only ended with it
	}
	for ; t != nil; t, _ = lastWait(t, ends) {
		if t.bar != nil {
			t.bar.critical = true
		}
	}
}

// advice names what to shorten. It is "" where nothing took time.
func (n network) advice() string {
	var longest bar
	for _, t := range n.tasks {
		if t.bar != nil && t.bar.critical && t.own > longest.took {
			longest = bar{label: t.bar.label, took: t.own}
		}
	}
	const worthNaming = 20 // a gain of less than this part of the longest bar is noise
	switch best, gain := n.bestToShorten(); {
	case longest.took < time.Millisecond:
		return ""
	case gain < max(longest.took/worthNaming, time.Millisecond):
		return fmt.Sprintf("Shorten %s together with the work beside it, which takes as long.", longest.label)
	default:
		return fmt.Sprintf("Shorten %s first: that can save up to %s.", best.label, printable.Duration(gain))
	}
}

// bestToShorten returns the bar without which the boot would have been shortest, and by how much.
// That need not be the longest: the work beside that may take almost as long.
func (n network) bestToShorten() (best *bar, gain time.Duration) {
	ends, last := n.replay(nil)
	for _, t := range n.tasks {
		if t.bar == nil || !t.bar.critical || t.own <= gain {
			continue
		}
		without, lastWithout := n.replay(t)
		if saved := ends[last].Sub(without[lastWithout]); saved > gain {
			best, gain = t.bar, saved
		}
	}
	return best, gain
}
