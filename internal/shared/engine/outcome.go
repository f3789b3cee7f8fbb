package engine

import "slices"

// notStarted is the result of a step that was still waiting when the run began to stop.
const notStarted Result = -1

// ending is how one step ended.
type ending struct {
	step   *Step
	result Result
	err    error
	// cutShort is set if the context of the whole run had ended by then.
	cutShort bool
}

// precedence orders the results of a run. Of two, the later one counts.
var precedence = []Result{notStarted, Done, Replan, Paused, Reboot, Failed}

// combine adds the ending of a step to the outcome of the run.
func combine(outcome, ended ending, steps []Step) ending {
	switch ended.result {
	case DoneThenReplan:
		ended.result = Replan
	case DoneThenReboot:
		ended.result = Reboot
	default:
	}
	if slices.Index(precedence, ended.result) > slices.Index(precedence, outcome.result) {
		return ended
	}
	// A deadline ends all steps at once. The first in the list gets the blame, so that all nodes agree on it.
	if outcome.cutShort && ended.result == Failed && positionOf(ended.step, steps) < positionOf(outcome.step, steps) {
		return ended
	}
	return outcome
}

func positionOf(step *Step, steps []Step) int {
	return slices.IndexFunc(steps, func(other Step) bool { return other.ID == step.ID })
}

// phases follows the latest phase that has begun.
type phases struct{ ahead []string }

func newPhases(steps []Step) *phases {
	p := new(phases)
	for _, step := range steps {
		if !step.Skip && !slices.Contains(p.ahead, step.Phase) {
			p.ahead = append(p.ahead, step.Phase)
		}
	}
	return p
}

// advanceTo reports whether a phase is later than all that have begun.
func (p *phases) advanceTo(phase string) bool {
	i := slices.Index(p.ahead, phase)
	p.ahead = p.ahead[i+1:]
	return i >= 0
}
