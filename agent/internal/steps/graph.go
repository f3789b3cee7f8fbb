package steps

import (
	"context"
	"slices"
	"sync"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
)

// Graph holds the ids of the steps that each step waits for.
// The name of a phase stands for the start of that phase, and is in the graph like a step.
type Graph map[string][]string

// Graph returns the waits of the plan. Scripts have those of the config, and any other step follows the one before it.
func (p Plan) Graph() Graph {
	graph := Graph{}
	for i, phase := range phases {
		graph[phase] = phases[max(0, i-1):i:i]
	}
	for i, step := range p {
		switch {
		case step.Script:
			graph[step.ID] = scriptWaits(step)
		case step.Number == 1 && step.verifies:
			graph[step.ID] = verificationWaits(p)
		case step.Number == 1:
			graph[step.ID] = []string{step.Phase}
		default:
			graph[step.ID] = []string{p[i-1].ID}
		}
		if phase := phaseThatWaits(step); phase != "" {
			graph[phase] = append(graph[phase], step.ID)
		}
	}
	return graph
}

func scriptWaits(step *Step) []string {
	waits := []string{step.Phase}
	for _, script := range step.order.waits {
		waits = append(waits, stepID(script.Phase, script.Index+1))
	}
	return waits
}

// verificationWaits returns all of postupdate.
func verificationWaits(plan Plan) []string {
	waits := []string{postupdate}
	for _, step := range plan {
		if step.IsPostupdate() {
			waits = append(waits, step.ID)
		}
	}
	return waits
}

func phaseThatWaits(step *Step) string {
	if step.verifies {
		return ""
	}
	if step.Phase == rollbackPhase {
		return hostPhase
	}
	if step.Phase == hostPhase {
		return preinstall
	}
	return config.PhaseThatWaits(step.Phase, step.order.before)
}

// ShownGraph returns the graph as a Status has it: not at all where each step follows the one before.
func (p Plan) ShownGraph() Graph {
	if !slices.ContainsFunc(p, func(step *Step) bool { return step.order.isExplicit }) {
		return nil
	}
	graph := p.Graph()
	delete(graph, rollbackPhase)
	if p[len(p)-1].Phase != preterminate {
		delete(graph, preterminate)
	}
	if p[0].Phase != rollbackPhase {
		delete(graph, hostPhase)
	}
	return graph
}

// withFollowers returns some steps together with all that wait for one of them, directly or not.
func (p Plan) withFollowers(first Plan) Plan {
	followers := map[string][]string{}
	for id, waits := range p.Graph() {
		for _, earlier := range waits {
			followers[earlier] = append(followers[earlier], id)
		}
	}
	reached := map[string]bool{}
	var reach func(id string)
	reach = func(id string) {
		if reached[id] {
			return
		}
		reached[id] = true
		for _, follower := range followers[id] {
			reach(follower)
		}
	}
	for _, step := range first {
		reach(step.ID)
	}
	return slices.DeleteFunc(slices.Clone(p), func(step *Step) bool { return !reached[step.ID] })
}

// Fetch gets one of a step's downloads, and sets its Path.
type Fetch func(ctx context.Context, step *Step, index int) error

// Runnable returns the steps for the engine, with one that does nothing for the start of each phase.
func (p Plan) Runnable(env *Env, selection Selection, fetch Fetch) []engine.Step {
	env.sharedScripts = new(sync.Map)
	graph := p.Graph()
	var runnable []engine.Step
	for _, phase := range phases {
		runnable = append(runnable, engine.Step{Label: engine.Label{ID: phase}, After: graph[phase], Skip: true})
	}
	for _, step := range p {
		step.due = selection.Due[step.Key]
		next := engine.Step{
			Label:   step.Label,
			After:   graph[step.ID],
			Skip:    !step.due,
			Outside: step.outside,
			MayFail: step.mayFail,
			Retry:   step.retry,
			Recover: step.recover,
			Run: func(ctx context.Context, handed engine.Attempt) (engine.Result, error) {
				return runAttempt(ctx, env, step, handed)
			},
		}
		for index := range step.Downloads {
			next.Downloads = append(next.Downloads, func(ctx context.Context) error { return fetch(ctx, step, index) })
		}
		runnable = append(runnable, next)
	}
	return runnable
}
