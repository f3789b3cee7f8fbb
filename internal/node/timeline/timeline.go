// Package timeline shows where the time of a boot went.
package timeline

import (
	"bytes"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// longBefore is a gap after the kernel's start that means a run by hand. Drawn to scale, it would leave no room for the run.
const longBefore = 10 * time.Minute

type kind struct{ glyph, colour string }

var (
	system   = kind{"▒", "#9aa0a6"}
	download = kind{"░", "#4c8bf5"}
	step     = kind{"█", "#2e9e5b"}
	failed   = kind{"✗", "#d93025"}
)

type bar struct {
	kind
	label string
	start time.Time
	took  time.Duration
}

// Timeline is bars, in the order of their starts.
type Timeline struct {
	bars   []bar
	origin time.Time
	whole  time.Duration
	title  string
}

// New draws on a Status and the lines of events.jsonl. kernel is when the kernel started, or zero.
func New(status bootstrap.Status, events []byte, kernel time.Time) Timeline {
	started := status.Started.Time
	t := Timeline{origin: started, title: "from nodeboot's start"}
	add := func(k kind, label string, start time.Time, took time.Duration) {
		if !start.Before(t.origin) { // as for a step that an earlier boot has done
			t.bars = append(t.bars, bar{k, fmt.Sprintf("%.60s", printable.Line(label)), start, max(took, 0)})
		}
	}
	if before := started.Sub(kernel); before > 0 && before < longBefore {
		t.origin, t.title = kernel, "from the kernel's start"
		add(system, "kernel and init", kernel, before)
	} else if before > 0 && !kernel.IsZero() {
		t.title += ", " + printable.Duration(before) + " after the kernel's"
	}
	configured := false
	for line := range bytes.Lines(events) {
		var e bootstrap.Event
		if json.Unmarshal(line, &e) != nil || e.Datetime.Before(started) {
			continue
		}
		took := time.Duration(e.Detail.DurationMS) * time.Millisecond
		if strings.HasSuffix(e.EventType, "-downloaded") {
			add(download, "download for "+e.Detail.StepID, e.Datetime.Add(-took), took)
		} else if !configured && (e.EventType == "bootstrap-started" || e.Detail.Phase == "config") {
			configured = true
			add(system, "config", started, e.Datetime.Sub(started))
		}
	}
	for _, s := range status.Steps {
		if k := step; !s.Started.Before(started) {
			if s.State == bootstrap.StepFailed {
				k = failed
			}
			add(k, s.ID+" "+s.Name, s.Started.Time, time.Duration(s.DurationMS)*time.Millisecond)
		}
	}
	slices.SortStableFunc(t.bars, func(a, b bar) int { return a.start.Compare(b.start) })
	t.whole = time.Millisecond
	for _, b := range t.bars {
		t.whole = max(t.whole, b.start.Add(b.took).Sub(t.origin))
	}
	t.title = fmt.Sprintf("%s: %s, %s %s", printable.Line(status.NodeName), printable.Line(string(status.State)), printable.Duration(t.whole), t.title)
	return t
}

// place returns where a bar starts and how long it is, on a scale of some width.
func (t Timeline) place(b bar, width int) (start, length int) {
	scale := float64(width) / float64(t.whole)
	start = min(int(float64(b.start.Sub(t.origin))*scale), width-1)
	return start, min(max(int(float64(b.took)*scale+0.5), 1), width-start)
}

// WriteText draws the bars with characters.
func (t Timeline) WriteText(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%s\n\n", t.title)
	for _, b := range t.bars {
		start, length := t.place(b, 40)
		fmt.Fprintf(table, "%s\t%s\t%s%s\n", b.label, printable.Duration(b.took), strings.Repeat(" ", start), strings.Repeat(b.glyph, length))
	}
	return table.Flush()
}

// WriteSVG draws the bars as a picture.
func (t Timeline) WriteSVG(w io.Writer) error {
	const left, width, top, row = 340, 580, 60, 22
	height := top + row*len(t.bars) + 12
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="1000" height="%d" font-family="sans-serif" font-size="12">`+"\n"+
		`<rect width="1000" height="%[1]d" fill="white"/><text x="12" y="22" font-size="14" font-weight="bold">%s</text>`+"\n", height, html.EscapeString(t.title))
	for i := range 5 {
		svg = fmt.Appendf(svg, `<path d="M%d %dV%d" stroke="#e0e0e0"/><text x="%[1]d" y="%[4]d" text-anchor="middle" fill="#666">%s</text>`+"\n",
			left+i*width/4, top-6, height-8, top-12, printable.Duration(t.whole*time.Duration(i)/4))
	}
	for i, b := range t.bars {
		start, length := t.place(b, width)
		y := top + i*row
		svg = fmt.Appendf(svg, `<text x="12" y="%d">%s</text><rect x="%d" y="%d" width="%d" height="16" rx="2" fill="%s"/><text x="%d" y="%[1]d" fill="#666">%[8]s</text>`+"\n",
			y+12, html.EscapeString(b.label), left+start, y, length, b.colour, left+start+length+6, printable.Duration(b.took))
	}
	_, err := w.Write(append(svg, "</svg>\n"...))
	return err
}
