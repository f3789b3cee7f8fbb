package bench_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
)

// BenchmarkGraph is the time that a graph takes beyond the sleeps on its critical path: up to the end of its
// last step from the start of its first, and in all from the start of the process to the final report.
// between-steps is the part of that in which no step of the path was running.
func BenchmarkGraph(b *testing.B) {
	const realistic = `
    - {name: drivers, run: sleep 0.6}
    - {name: dataset, run: sleep 0.9, after: [], before: ready}
    - {name: packages, run: sleep 0.3, after: []}
    - {name: size, run: sleep 0.2, after: [drivers]}
  postinstall: [{run: sleep 0.2}]`
	const writing = `
    - {name: dataset, run: head -c 512M /dev/zero >$DIR/dataset, after: [], before: ready}
    - {run: sleep 0.1}
    - {run: sleep 0.3}
    - {run: sleep 0.05}
    - {run: sleep 0.05}
    - {run: sleep 1.5}`
	for name, graph := range map[string]struct {
		steps string
		path  time.Duration
		// onPath has the indexes of the steps that take that time.
		onPath []int
	}{
		"five-steps":      {realistic, time.Second, []int{0, 3, 4}},
		"ten-at-once":     {strings.Repeat("\n    - {run: sleep 1, after: []}", 10), time.Second, nil},
		"beside-a-writer": {writing, 2 * time.Second, []int{1, 2, 3, 4, 5}},
	} {
		b.Run(name, func(b *testing.B) {
			r := newRig(b)
			r.configure("actions:\n  preinstall:" + graph.steps)
			for b.Loop() {
				began := time.Now()
				dir := r.measure("nodeboot", 0, binary, "run")
				final := r.Controller.Latest("")
				r.sample("steps-over-path-ms", ms(spanOf(final.Steps)-graph.path))
				r.sample("run-over-path-ms", ms(final.At.Sub(began)-graph.path))
				r.sample("between-steps-ms", ms(spanOf(final.Steps)-longestChain(final.Steps, graph.onPath)))
				os.RemoveAll(dir)
			}
			r.report()
		})
	}
}

// longestChain returns the time that the steps of a chain took, or one step alone if that is more.
func longestChain(steps []bootstrap.Step, chain []int) time.Duration {
	var longest int64
	for _, i := range chain {
		longest += steps[i].DurationMS
	}
	for _, step := range steps {
		longest = max(longest, step.DurationMS)
	}
	return time.Duration(longest) * time.Millisecond
}

func spanOf(steps []bootstrap.Step) time.Duration {
	first, last := steps[0].Started.Time, time.Time{}
	for _, step := range steps {
		if step.Started.Before(first) {
			first = step.Started.Time
		}
		if end := step.Started.Add(time.Duration(step.DurationMS) * time.Millisecond); end.After(last) {
			last = end
		}
	}
	return last.Sub(first)
}
