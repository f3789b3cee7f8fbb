package console

import (
	"log/slog"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

// screen feeds records to a Terminal that draws nowhere.
type screen struct {
	Terminal
	scrolled string
}

func (s *screen) log(kind, step, message string) {
	record := slog.NewRecord(time.Now(), slog.LevelInfo, message, 0)
	record.Add("kind", kind, "step", step)
	s.scrolled += s.line(record)
}

func TestEachRunningStepHasALineUntilItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := new(screen)
		s.log("step-started", "a/1", "a/1 drivers")
		s.log("output", "a/1", "alone")
		time.Sleep(time.Second)
		for _, id := range []string{"a/2", "a/3", "a/4", "a/4"} { // the last is a second attempt
			s.log("step-started", id, id+" other")
		}
		s.log("output", "a/1", "beside others")
		s.log("step-done", "a/2", "a/2 other: done")
		s.log("step-ended", "a/3", "a/3 other: not finished")

		if want := []string{"⠋ a/1 drivers 1s", "⠋ a/4 other 0ms"}; !slices.Equal(s.liveLines(), want) {
			t.Errorf("got %q, want %q", s.liveLines(), want)
		}
		const want = "  │ alone\n  a/1 │ beside others\n✓ a/2 other: done\n  a/3 other: not finished\n"
		if s.scrolled != want {
			t.Errorf("got %q, want %q", s.scrolled, want)
		}
	})
}

func TestManyRunningStepsFitTheScreen(t *testing.T) {
	s := new(screen)
	for i := range 100 {
		s.log("step-started", strconv.Itoa(i), "step")
	}
	if lines := s.liveLines(); len(lines) != maxSpinners+1 || lines[maxSpinners] != "  and 92 more" {
		t.Errorf("got %q", lines)
	}
}
