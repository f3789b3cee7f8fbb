package engine

import (
	"errors"
	"fmt"
)

// graph hands out the steps whose wait is over.
type graph struct {
	// waits counts, for each step, the steps that it still waits for.
	waits     map[string]int
	followers map[string][]*Step
	ready     []*Step
}

// newGraph refuses steps that could never all run.
func newGraph(steps []Step) (*graph, error) {
	trial := link(steps)
	if len(trial.waits) < len(steps) {
		return nil, errors.New("two steps have the same id")
	}
	for trial.hasReady() {
		trial.finish(trial.takeReady())
	}
	for _, step := range steps {
		if trial.waits[step.ID] > 0 {
			return nil, fmt.Errorf("%s waits for an unknown step, or for a cycle of steps", step.Title)
		}
	}
	return link(steps), nil
}

func link(steps []Step) *graph {
	g := &graph{waits: make(map[string]int, len(steps)), followers: make(map[string][]*Step, len(steps))}
	for i := range steps {
		step := &steps[i]
		g.waits[step.ID] = len(step.After)
		for _, id := range step.After {
			g.followers[id] = append(g.followers[id], step)
		}
	}
	for i := range steps {
		if len(steps[i].After) == 0 {
			g.release(&steps[i])
		}
	}
	return g
}

func (g *graph) hasReady() bool { return len(g.ready) > 0 }

func (g *graph) takeReady() *Step {
	step := g.ready[0]
	g.ready = g.ready[1:]
	return step
}

func (g *graph) finish(step *Step) {
	for _, follower := range g.followers[step.ID] {
		g.waits[follower.ID]--
		if g.waits[follower.ID] == 0 {
			g.release(follower)
		}
	}
}

func (g *graph) release(step *Step) {
	if step.Skip {
		g.finish(step)
		return
	}
	g.ready = append(g.ready, step)
}
