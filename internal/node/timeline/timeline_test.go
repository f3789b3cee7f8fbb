package timeline

import (
	"strings"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
)

var started = time.Date(2026, 1, 5, 10, 0, 0, 0, time.UTC)

func at(second int) bootstrap.Time {
	return bootstrap.Time{Time: started.Add(time.Duration(second) * time.Second)}
}

func ran(id string, from, to int) bootstrap.Step {
	return bootstrap.Step{ID: id, State: bootstrap.StepDone, Started: at(from), DurationMS: int64(to-from) * 1000}
}

func failedAt(step bootstrap.Step) bootstrap.Step {
	step.State = bootstrap.StepFailed
	return step
}

func event(kind, id string, from, to int) string {
	detail := bootstrap.Detail{StepID: id, DurationMS: int64(to-from) * 1000}
	e := bootstrap.Event{Datetime: at(to), EventType: kind, Message: "waited for cloud-init", Detail: detail}
	return string(e.Line())
}

func TestTheCriticalPathAndWhatToShorten(t *testing.T) {
	const downloaded, waited = "bootstrap-step-downloaded", "custom-action-waited"
	fork := map[string][]string{"a/1": {"a"}, "a/2": {"a"}, "b": {"a/1", "a/2", "a/3"}, "b/1": {"b"}}
	for name, tc := range map[string]struct {
		steps        []bootstrap.Step
		after        map[string][]string
		events       string
		path, advice string
	}{
		"in order": {
			steps: []bootstrap.Step{ran("a/1", 0, 1), {ID: "a/2", State: bootstrap.StepSkipped}, ran("a/3", 1, 9)},
			path:  "a/1, a/3", advice: "a/3 first: that can save up to 8s",
		},
		"side by side": {
			steps: []bootstrap.Step{ran("a/1", 0, 60), ran("a/2", 0, 20), ran("b/1", 60, 70)},
			after: fork,
			path:  "a/1, b/1", advice: "a/1 first: that can save up to 40s",
		},
		"the longest has a rival": {
			steps: []bootstrap.Step{ran("a/1", 0, 59), ran("a/2", 0, 60), ran("b/1", 60, 70)},
			after: fork,
			path:  "a/2, b/1", advice: "b/1 first: that can save up to 10s",
		},
		"two take as long": {
			steps: []bootstrap.Step{ran("a/1", 0, 59), ran("a/2", 0, 60), ran("b/1", 60, 61)},
			after: fork,
			path:  "a/2, b/1", advice: "a/2 together with the work beside it",
		},
		"one fails, and ends the other": {
			steps: []bootstrap.Step{failedAt(ran("a/1", 0, 59)), ran("a/2", 0, 60)},
			after: fork,
			path:  "a/1",
		},
		"a download holds its phase up": {
			steps:  []bootstrap.Step{ran("a/1", 0, 5), ran("b/1", 30, 31), ran("b/2", 31, 32)},
			events: event(downloaded, "b/2", 0, 30),
			path:   "download for b/2, b/1, b/2", advice: "download for b/2 first: that can save up to 25s",
		},
		"an image outlasts the join": {
			steps:  []bootstrap.Step{ran("a/1", 0, 2), ran("b/1", 2, 22), ran("b/2", 22, 32)},
			events: event(downloaded, "b/2", 2, 32),
			path:   "a/1, download for b/2, b/2", advice: "download for b/2 first: that can save up to 10s",
		},
		"an archive is streamed": {
			steps:  []bootstrap.Step{ran("a/1", 0, 9)},
			events: event(downloaded, "a/1", 0, 9),
			path:   "a/1", advice: "a/1 first: that can save up to 9s",
		},
		"cloud-init is late": {
			steps:  []bootstrap.Step{ran("a/1", 0, 1), ran("a/2", 20, 21)},
			events: event(waited, "a/2", 1, 20),
			path:   "a/1, the wait for cloud-init, a/2", advice: "the wait for cloud-init first: that can save up to 19s",
		},
		"an update came later": {
			steps:  []bootstrap.Step{ran("a/1", 0, 1), ran("postupdate/1", 100, 200)},
			events: event("bootstrap-ready", "", 1, 1),
			path:   "a/1", advice: "a/1 first",
		},
		"a damaged Status": {
			steps: []bootstrap.Step{ran("a/1", 0, 1), ran("a/2", 1, 3)},
			after: map[string][]string{"a/1": {"a/2", "a/1"}, "a/2": {"a/1"}},
			path:  "a/2", advice: "a/2 first",
		},
	} {
		status := bootstrap.Status{Started: at(0), Steps: tc.steps, After: tc.after}
		if tc.advice == "" {
			status.State = bootstrap.Failed
		}
		timeline := New(status, []byte(tc.events), time.Time{})
		var path []string
		for _, b := range timeline.bars {
			if b.critical {
				path = append(path, b.label)
			}
		}
		isAdvised := strings.HasPrefix(timeline.advice, "Shorten "+tc.advice)
		if got := strings.Join(path, ", "); got != tc.path || isAdvised != (tc.advice != "") {
			t.Errorf("%s\n got %s: %s\nwant %s: %s", name, got, timeline.advice, tc.path, tc.advice)
		}
	}
}
