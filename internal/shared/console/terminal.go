package console

import (
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/nodeboot/nodeboot/internal/shared/blocking"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

const (
	frameTime = 100 * time.Millisecond
	// longDownload is how long a download runs before it gets a bar.
	longDownload = 300 * time.Millisecond
	maxBars      = 4
	// maxSpinners keeps the live lines within any screen, or they could not be erased.
	maxSpinners = 8
)

// Terminal shows a run as it goes: what has happened scrolls, and beneath it
// stand the running steps and the downloads.
type Terminal struct {
	out   *os.File
	style Style
	quit  chan struct{}
	// writes keeps a terminal that is stopped, as by Ctrl-S, from stopping the run.
	writes *blocking.Queue

	mu      sync.Mutex
	running []runningStep
	// overlapped is set once steps have run side by side. From then on, each line of output names its step.
	overlapped bool
	downloads  map[string]transfer
	drawn      int // lines to erase before anything else is written
}

type runningStep struct {
	id, text string
	since    time.Time
}

type transfer struct {
	done, total int64
	since       time.Time
}

// NewTerminal starts to draw on out, until Close.
func NewTerminal(out *os.File) *Terminal {
	t := &Terminal{
		out:       out,
		style:     StyleFor(out),
		quit:      make(chan struct{}),
		writes:    blocking.NewQueue(),
		downloads: map[string]transfer{},
	}
	go func() {
		for {
			select {
			case <-time.After(frameTime):
				t.update(func() string { return "" })
			case <-t.quit:
				return
			}
		}
	}()
	return t
}

// Close erases what is not meant to stay.
func (t *Terminal) Close() {
	close(t.quit)
	t.update(func() string {
		t.running = nil
		clear(t.downloads)
		return ""
	})
	t.writes.Close()
}

// Handler returns the log handler that writes to the terminal.
func (t *Terminal) Handler() slog.Handler {
	return Func(func(record slog.Record) { t.update(func() string { return t.line(record) }) })
}

// Lines returns a handler that writes as a Terminal does and draws nothing, for the times at which no step runs.
func Lines(out *os.File) slog.Handler {
	return Func(func(record slog.Record) { fmt.Fprint(out, (&Terminal{style: StyleFor(out)}).line(record)) })
}

func (t *Terminal) line(record slog.Record) string {
	text := strings.ReplaceAll(printable.Text(record.Message), "\n", "\n  ")
	kind := Attr(record, "kind")
	id := Attr(record, "step")
	if strings.HasPrefix(kind, "step-") {
		t.running = slices.DeleteFunc(t.running, func(step runningStep) bool { return step.id == id })
	}
	switch {
	case kind == "step-started":
		t.running = append(t.running, runningStep{id: id, text: printable.Line(text), since: record.Time})
		t.overlapped = t.overlapped || len(t.running) > 1
		return ""
	case kind == "output" && t.overlapped:
		return t.style.Faint("  "+id+" │ ") + text + "\n"
	case kind == "output":
		return t.style.Faint("  │ ") + text + "\n"
	case kind == "step-done", kind == "ready":
		return t.style.Good("✓ ") + text + "\n"
	case record.Level >= slog.LevelError:
		return t.style.Bad("✗ ") + text + "\n"
	case record.Level >= slog.LevelWarn:
		return t.style.Notice("! ") + text + "\n"
	}
	return t.style.Faint("  "+text) + "\n"
}

// Progress says how far the download for a step is. A total of 0 ends it.
func (t *Terminal) Progress(step string, done, total int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	d, known := t.downloads[step]
	if !known {
		d.since = time.Now()
	}
	d.done = done
	d.total = total
	t.downloads[step] = d
	if total == 0 {
		delete(t.downloads, step)
	}
}

// update writes what change returns above the live lines, and draws those again.
func (t *Terminal) update(change func() string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	screen := strings.Repeat("\x1b[A\x1b[2K", t.drawn) + change()
	width, _, err := term.GetSize(int(t.out.Fd()))
	if err != nil || width < 10 {
		width = 80
	}
	live := t.liveLines()
	for _, line := range live {
		runes := []rune(line)
		screen += string(runes[:min(len(runes), width-1)]) + "\n" // one that wraps could not be erased
	}
	t.drawn = len(live)
	if screen != "" {
		t.writes.Add(func() { _, _ = t.out.WriteString(screen) })
	}
}

func (t *Terminal) liveLines() []string {
	var lines []string
	for _, step := range slices.Sorted(maps.Keys(t.downloads)) {
		if d := t.downloads[step]; time.Since(d.since) >= longDownload && len(lines) < maxBars {
			lines = append(lines, "↓ "+step+" "+d.bar())
		}
	}
	spinner := []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")
	for i, step := range t.running {
		if i == maxSpinners {
			return append(lines, fmt.Sprintf("  and %d more", len(t.running)-i))
		}
		took := time.Since(step.since)
		frame := spinner[int(took/frameTime)%len(spinner)]
		lines = append(lines, fmt.Sprintf("%c %s %s", frame, step.text, printable.Duration(took)))
	}
	return lines
}

func (d transfer) bar() string {
	const width = 24
	rate := size(float64(d.done)/time.Since(d.since).Seconds()) + "/s"
	if d.done == 0 {
		return "waiting for the server, " + printable.Duration(time.Since(d.since))
	}
	if d.total < 0 {
		return size(float64(d.done)) + "  " + rate
	}
	filled := int(min(d.done, d.total) * width / d.total)
	bar := strings.Repeat("█", filled) + strings.Repeat("░", width-filled)
	return fmt.Sprintf("%s %3d%% of %s  %s", bar, d.done*100/d.total, size(float64(d.total)), rate)
}

func size(bytes float64) string {
	if bytes < 1<<20 {
		return fmt.Sprintf("%.1f KiB", bytes/(1<<10))
	}
	return fmt.Sprintf("%.1f MiB", bytes/(1<<20))
}
