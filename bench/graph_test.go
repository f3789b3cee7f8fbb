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
	}{
		"five-steps":      {realistic, time.Second},
		"ten-at-once":     {strings.Repeat("\n    - {run: sleep 1, after: []}", 10), time.Second},
		"beside-a-writer": {writing, 2 * time.Second},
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
				os.RemoveAll(dir)
			}
			r.report()
		})
	}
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
