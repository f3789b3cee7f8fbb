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

// maxBootGap is the longest gap after the kernel's start that is drawn.
// A longer one means a manual run, and would leave no room for the run itself.
const maxBootGap = 10 * time.Minute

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

// New builds a Timeline from a Status and the lines of events.jsonl. kernel is when the kernel started, or zero.
func New(status bootstrap.Status, events []byte, kernel time.Time) Timeline {
	started := status.Started.Time
	t := Timeline{origin: started}
	from := "from nodeboot's start"
	if gap := started.Sub(kernel); gap > 0 && gap < maxBootGap {
		t.origin = kernel
		from = "from the kernel's start"
		t.add(system, "kernel and init", kernel, gap)
	} else if gap > 0 && !kernel.IsZero() {
		from += ", " + printable.Duration(gap) + " after the kernel's"
	}
	t.addEvents(events, started)
	t.addSteps(status.Steps, started)
	slices.SortStableFunc(t.bars, func(a, b bar) int { return a.start.Compare(b.start) })
	t.whole = time.Millisecond
	for _, b := range t.bars {
		t.whole = max(t.whole, b.start.Add(b.took).Sub(t.origin))
	}
	t.title = fmt.Sprintf("%s: %s, %s %s",
		printable.Line(status.NodeName), printable.Line(string(status.State)), printable.Duration(t.whole), from)
	return t
}

// add skips a bar that starts before the origin, such as one from an earlier boot.
func (t *Timeline) add(k kind, label string, start time.Time, took time.Duration) {
	if start.Before(t.origin) {
		return
	}
	label = fmt.Sprintf("%.60s", printable.Line(label))
	t.bars = append(t.bars, bar{kind: k, label: label, start: start, took: max(took, 0)})
}

// addEvents adds the downloads, and the time that it took to load the config.
func (t *Timeline) addEvents(events []byte, started time.Time) {
	configured := false
	for line := range bytes.Lines(events) {
		var e bootstrap.Event
		if json.Unmarshal(line, &e) != nil || e.Datetime.Before(started) {
			continue
		}
		took := time.Duration(e.Detail.DurationMS) * time.Millisecond
		if strings.HasSuffix(e.EventType, "-downloaded") {
			t.add(download, "download for "+e.Detail.StepID, e.Datetime.Add(-took), took)
		} else if !configured && (e.EventType == "bootstrap-started" || e.Detail.Phase == "config") {
			configured = true
			t.add(system, "config", started, e.Datetime.Sub(started))
		}
	}
}

func (t *Timeline) addSteps(steps []bootstrap.Step, started time.Time) {
	for _, s := range steps {
		if s.Started.Before(started) {
			continue
		}
		k := step
		if s.State == bootstrap.StepFailed {
			k = failed
		}
		t.add(k, s.ID+" "+s.Name, s.Started.Time, time.Duration(s.DurationMS)*time.Millisecond)
	}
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
		drawn := strings.Repeat(" ", start) + strings.Repeat(b.glyph, length)
		fmt.Fprintf(table, "%s\t%s\t%s\n", b.label, printable.Duration(b.took), drawn)
	}
	return table.Flush()
}

// WriteSVG draws the bars as a picture.
func (t Timeline) WriteSVG(w io.Writer) error {
	const left, width, top, row = 340, 580, 60, 22
	height := top + row*len(t.bars) + 12
	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="1000" height="%d" `, height)
	svg.WriteString(`font-family="sans-serif" font-size="12">` + "\n")
	fmt.Fprintf(&svg, `<rect width="1000" height="%d" fill="white"/>`, height)
	fmt.Fprintf(&svg, `<text x="12" y="22" font-size="14" font-weight="bold">%s</text>`+"\n",
		html.EscapeString(t.title))
	for i := range 5 {
		x := left + i*width/4
		tick := printable.Duration(t.whole * time.Duration(i) / 4)
		fmt.Fprintf(&svg, `<path d="M%d %dV%d" stroke="#e0e0e0"/>`, x, top-6, height-8)
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="middle" fill="#666">%s</text>`+"\n", x, top-12, tick)
	}
	for i, b := range t.bars {
		start, length := t.place(b, width)
		x := left + start
		y := top + i*row
		fmt.Fprintf(&svg, `<text x="12" y="%d">%s</text>`, y+12, html.EscapeString(b.label))
		fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%d" height="16" rx="2" fill="%s"/>`, x, y, length, b.colour)
		fmt.Fprintf(&svg, `<text x="%d" y="%d" fill="#666">%s</text>`+"\n",
			x+length+6, y+12, printable.Duration(b.took))
	}
	svg.WriteString("</svg>\n")
	_, err := w.Write(svg.Bytes())
	return err
}
