package steps

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/internal/node/program"
)

// The phases that have steps.
const (
	rollbackPhase = "rollback"
	hostPhase     = "host"
	preinstall    = "preinstall"
	servicesPhase = "services"
	joinPhase     = "join"
	postinstall   = "postinstall"
	readyPhase    = "ready"
	postupdate    = "postupdate"
	preterminate  = "preterminate"
)

var phases = []string{
	rollbackPhase, hostPhase, preinstall, servicesPhase, joinPhase, postinstall, readyPhase, postupdate, preterminate,
}

// kind is one kind of step. Only steps is required.
type kind struct {
	// steps returns the steps that a config has of this kind, each with its phase. It does no I/O.
	steps func(*Env) []*Step
	// checks returns what doctor looks at, beside the steps' downloads.
	checks func(*Env) []Check
	// prepare runs at the end of the config phase of every run, even with an invalid config.
	prepare func(context.Context, *Env) error
	// undo removes what the kind has left for one instance alone. It gets no config, so it works on a damaged state.
	undo func(context.Context, program.Runner) error
	// leftovers describes what undo would remove now.
	leftovers func(program.Runner) []string
}

// kinds is in the order in which steps of one phase run.
var kinds = []kind{
	rollbackKind,
	networkKind,
	preterminateKind,
	diskKind,
	cfnconfigKind,
	fileKind,
	mountKind,
	moduleKind,
	sysctlKind,
	registryKind,
	kubeconfigKind,
	pruneKind,
	restartKind,
	scriptKind,
	unitKind,
	warmPoolKind,
	joinKind,
	manifestKind,
	imageKind,
	readyKind,
}

// Plan is every step of a config, in order.
type Plan []*Step

// NewPlan returns the steps of the config in force. It does no I/O.
func NewPlan(env *Env) Plan {
	byPhase := map[string][]*Step{}
	lastOfKey := map[string]*Step{}
	for _, k := range kinds {
		for _, step := range k.steps(env) {
			byPhase[step.Phase] = append(byPhase[step.Phase], step)
			lastOfKey[step.Key] = step
		}
	}
	byPhase[hostPhase] = placeMounts(byPhase[hostPhase])
	var plan Plan
	for _, phase := range phases {
		fingerprint(byPhase[phase])
		isReplaced := func(step *Step) bool { return step.IsResource() && lastOfKey[step.Key] != step }
		for i, step := range slices.DeleteFunc(byPhase[phase], isReplaced) {
			step.Name = env.Redactor.String(step.Name)
			step.label(i + 1)
			plan = append(plan, step)
		}
	}
	if env.IsUpdate && env.Config.Update.Verifies() {
		plan = withVerification(plan)
	}
	plan.findInputs()
	plan.chainValues()
	completePrunes(plan)
	return plan
}

// withVerification moves the ready phase behind all other steps.
func withVerification(plan Plan) Plan {
	var others, checks Plan
	for _, step := range plan {
		step.verifies = step.Phase == readyPhase
		if step.verifies {
			checks = append(checks, step)
		} else {
			others = append(others, step)
		}
	}
	return append(others, checks...)
}

// fingerprint is part of the format of the state: were it to change, finished steps would run again.
func fingerprint(stepsOfPhase []*Step) {
	seen := map[string]int{}
	for i, step := range stepsOfPhase {
		if step.Skipped {
			step.Key = fmt.Sprintf("skipped %s %d", step.Phase, i) // no record has such a key
			continue
		}
		sum := sha256.Sum256(fmt.Appendf(nil, "%s %d %s", step.Phase, seen[step.identity], step.identity))
		seen[step.identity]++
		step.Fingerprint = hex.EncodeToString(sum[:16])
		if !step.IsResource() {
			step.Key = step.Fingerprint
		}
	}
}

func stepID(phase string, number int) string { return phase + "/" + strconv.Itoa(number) }

func (s *Step) label(number int) {
	s.Number = number
	s.ID = stepID(s.Phase, number)
	s.Title = fmt.Sprintf("%s (%s)", s.ID, s.Name)
	if s.Script {
		s.Title = fmt.Sprintf("%s script %d (%s)", s.Phase, number, s.Name)
	}
}

// chainValues adds to a resource's value those of the earlier ones that it overlaps.
// So it is applied again whenever one of them is, or when their order changes.
func (p Plan) chainValues() {
	writers := p.withAreas()
	for i, step := range writers {
		for _, earlier := range writers[:i] {
			if overlap(step.Areas, earlier.Areas) {
				step.Value = fields{"value": step.Value, "over": earlier.Key + " " + earlier.Value}.digest()
			}
		}
	}
}

func (p Plan) findInputs() {
	for _, step := range p {
		for _, name := range step.producers {
			if producer := p.script(name); producer != nil && step.IsResource() {
				step.inputs = append(step.inputs, producer)
				step.Value = fields{"value": step.Value, "from": producer.Fingerprint}.digest()
				step.EveryBoot = step.EveryBoot || producer.EveryBoot
			}
		}
		if step.serves == "" {
			continue
		}
		for _, file := range p {
			mayChangeIt := slices.Contains(file.restarts, step.serves) || file.prunes
			if mayChangeIt && (file.Phase == step.Phase || step.Phase == readyPhase) {
				step.inputs = append(step.inputs, file)
			}
		}
	}
}

func (p Plan) withAreas() Plan {
	return slices.DeleteFunc(slices.Clone(p), func(step *Step) bool { return len(step.Areas) == 0 })
}

func overlap(some, others []state.Area) bool {
	return slices.ContainsFunc(some, func(area state.Area) bool { return slices.ContainsFunc(others, area.Overlaps) })
}

// Prepare does what must be done before the config phase of a run ends.
func Prepare(ctx context.Context, env *Env) error {
	for _, k := range kinds {
		if k.prepare == nil {
			continue
		}
		if err := k.prepare(ctx, env); err != nil {
			return err
		}
	}
	return nil
}

// Leftovers describes what Undo would remove now.
func Leftovers(runner program.Runner) []string {
	var all []string
	for _, k := range slices.Backward(kinds) {
		if k.leftovers != nil {
			all = append(all, k.leftovers(runner)...)
		}
	}
	return all
}

// Undo removes what steps have left on this machine for one instance alone. It goes on after an error.
func Undo(ctx context.Context, runner program.Runner) error {
	var errs []error
	for _, k := range slices.Backward(kinds) {
		if k.undo != nil {
			errs = append(errs, k.undo(ctx, runner))
		}
	}
	return errors.Join(errs...)
}
