// Package timeline shows where the time of a boot went, and which step to shorten.
package timeline

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// maxBootGap is the longest gap after the kernel's start that is drawn.
// A longer one means a manual run, and would leave no room for the run itself.
const maxBootGap = 10 * time.Minute

type kind struct{ glyph, colour string }

var (
	system   = kind{"▒", "#9aa0a6"}
	download = kind{"░", "#4c8bf5"}
	step     = kind{"█", "#2e9e5b"}
	warned   = kind{"!", "#c9a400"}
	failed   = kind{"✗", "#d93025"}
)

type bar struct {
	kind
	label string
	start time.Time
	took  time.Duration
	// stepID is that of the step that it is, or that it is for.
	stepID   string
	critical bool
}

func (b *bar) end() time.Time { return b.start.Add(b.took) }

func (b *bar) isStep() bool { return b.kind != system && b.kind != download }

// Timeline is bars, in the order of their starts.
type Timeline struct {
	bars   []*bar
	origin time.Time
	whole  time.Duration
	title  string
	// advice names what to shorten. It is "" where nothing took time.
	advice string
}

// New builds a Timeline from a Status and the lines of events.jsonl. kernel is when the kernel started, or zero.
func New(status bootstrap.Status, events []byte, kernel time.Time) Timeline {
	started := status.Started.Time
	t := Timeline{origin: started}
	from := "from nodeboot's start"
	if gap := started.Sub(kernel); gap > 0 && gap < maxBootGap {
		t.origin = kernel
		from = "from the kernel's start"
		t.add(bar{kind: system, label: "kernel and init", start: kernel, took: gap, critical: true})
	} else if gap > 0 && !kernel.IsZero() {
		from += ", " + printable.Duration(gap) + " after the kernel's"
	}
	ready := t.addEvents(events, started)
	t.addSteps(status.Steps, started)
	slices.SortStableFunc(t.bars, func(a, b *bar) int { return a.start.Compare(b.start) })
	t.whole = time.Millisecond
	for _, b := range t.bars {
		t.whole = max(t.whole, b.end().Sub(t.origin))
	}
	t.title = fmt.Sprintf("%s: %s, %s %s",
		printable.Line(status.NodeName), printable.Line(string(status.State)), printable.Duration(t.whole), from)

	isOfUpdate := func(b *bar) bool { return !ready.IsZero() && b.start.After(ready) }
	work := newNetwork(status, slices.DeleteFunc(slices.Clone(t.bars), isOfUpdate))
	work.markCriticalPath()
	if status.State != bootstrap.Failed {
		t.advice = work.advice()
	}
	return t
}

// add skips a bar that starts before the origin, such as one from an earlier boot.
func (t *Timeline) add(b bar) {
	if b.start.Before(t.origin) {
		return
	}
	b.label = fmt.Sprintf("%.60s", printable.Line(b.label))
	b.took = max(b.took, 0)
	t.bars = append(t.bars, &b)
}

// addEvents adds the downloads, the waits, and the time that it took to load the config.
// It returns when the node became ready, if it has.
func (t *Timeline) addEvents(events []byte, started time.Time) (ready time.Time) {
	configured := false
	for line := range bytes.Lines(events) {
		var e bootstrap.Event
		if json.Unmarshal(line, &e) != nil || e.Datetime.Before(started) {
			continue
		}
		id := e.Detail.StepID
		took := time.Duration(e.Detail.DurationMS) * time.Millisecond
		switch {
		case strings.HasSuffix(e.EventType, "-downloaded"):
			t.add(bar{kind: download, label: "download for " + id, start: e.Datetime.Add(-took), took: took, stepID: id})
		case strings.HasSuffix(e.EventType, "-waited"):
			label := "the wait for " + strings.TrimPrefix(e.Message, "waited for ")
			t.add(bar{kind: system, label: label, start: e.Datetime.Add(-took), took: took, stepID: id})
		case e.EventType == "bootstrap-ready":
			ready = e.Datetime.Time
		case !configured && (e.EventType == "bootstrap-started" || e.Detail.Phase == "config"):
			configured = true
			t.add(bar{kind: system, label: "config", start: started, took: e.Datetime.Sub(started), critical: true})
		}
	}
	return ready
}

func (t *Timeline) addSteps(steps []bootstrap.Step, started time.Time) {
	kinds := map[bootstrap.StepState]kind{bootstrap.StepFailed: failed, bootstrap.StepWarned: warned}
	for _, s := range steps {
		if s.Started.Before(started) {
			continue
		}
		t.add(bar{
			kind:   cmp.Or(kinds[s.State], step),
			label:  s.ID + " " + s.Name,
			start:  s.Started.Time,
			took:   time.Duration(s.DurationMS) * time.Millisecond,
			stepID: s.ID,
		})
	}
}
