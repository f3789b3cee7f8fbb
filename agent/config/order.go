package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/suggest"
)

// This file works out what each script waits for, and finds the waits that could never end.

// CloudInit is the name by which after waits for all stages of cloud-init.
const CloudInit = "cloud-init"

// ScriptID is the place of a script in Actions.
type ScriptID struct {
	Phase string
	Index int
}

// Waits returns the scripts that this one waits for, beyond the start of its phase.
// It leaves out those that these wait for in turn.
func (s Step) Waits() []ScriptID { return s.waits }

// WaitsForCloudInit reports whether after names cloud-init.
func (s Step) WaitsForCloudInit() bool { return slices.Contains(s.After, CloudInit) }

// orderedPhases are the phases from preinstall on.
var orderedPhases = []string{"preinstall", "services", "join", "postinstall", "ready", "postupdate", "preterminate"}

// vertex is a script, or the start of a phase.
type vertex struct {
	phase string
	// script is nil for the start of a phase.
	script *Step
	waits  []*vertex
}

func (v *vertex) String() string {
	if v.script == nil {
		return "the phase " + v.phase
	}
	return cmp.Or(v.script.Name, fmt.Sprint("the script on line ", v.script.node.line))
}

// order is the graph of all scripts. Disabled ones are still in it, so that they pass their waits on.
type order struct {
	decoder *decoder
	starts  map[string]*vertex
	scripts []*vertex
	named   map[string][]*vertex
}

func (a *Actions) lists() map[string]*[]Step {
	return map[string]*[]Step{
		"preinstall":   &a.Preinstall,
		"postinstall":  &a.Postinstall,
		"postupdate":   &a.Postupdate,
		"preterminate": &a.Preterminate,
	}
}

func newOrder(d *decoder, actions *Actions) *order {
	o := &order{decoder: d, starts: map[string]*vertex{}, named: map[string][]*vertex{}}
	for i, phase := range orderedPhases {
		o.starts[phase] = &vertex{phase: phase}
		if i > 0 {
			o.starts[phase].waits = []*vertex{o.starts[orderedPhases[i-1]]}
		}
	}
	for _, phase := range orderedPhases {
		if scripts, hasScripts := actions.lists()[phase]; hasScripts {
			o.addList(phase, *scripts)
		}
	}
	for _, v := range o.scripts {
		o.addAfter(v)
	}
	return o
}

// addList adds the scripts of a phase, with all waits but those that after names.
func (o *order) addList(phase string, scripts []Step) {
	var last []*vertex // what the next script without an after waits for
	for i := range scripts {
		script := &scripts[i]
		if script.node == nil {
			continue // it is no mapping, and has a finding
		}
		v := &vertex{phase: phase, script: script, waits: []*vertex{o.starts[phase]}}
		o.scripts = append(o.scripts, v)
		o.named[script.Name] = append(o.named[script.Name], v)
		if script.After == nil {
			v.waits = append(v.waits, last...)
		}
		if script.After == nil && script.Before == "" {
			last = nil
		}
		if script.Before == "" {
			last = append(last, v)
		}
		if start := o.starts[PhaseThatWaits(phase, script.Before)]; start != nil {
			start.waits = append(start.waits, v)
		}
	}
}

// PhaseThatWaits returns the phase that starts only after a script, given its before. It is "" if there is none.
func PhaseThatWaits(phase, before string) string {
	next := slices.Index(orderedPhases, phase) + 1
	switch {
	case next == len(orderedPhases):
		return ""
	case before == "ready" && phase != "postupdate":
		return "postupdate" // which is past the outcome
	case slices.Index(orderedPhases, before) >= next:
		return before
	}
	return orderedPhases[next]
}

func (o *order) addAfter(v *vertex) {
	for i, name := range v.script.After {
		written := v.script.node.get("after").asList()[i]
		found := o.find(name, v.phase)
		switch {
		case name == CloudInit && len(found) > 0:
			o.decoder.fail(written, "after: %s is a reserved name, so give the step of that name another", CloudInit)
		case name == CloudInit, written.kind != scalar: // the latter has a finding
		case len(found) == 0 && o.decoder.isFinal() && !v.script.Skipped():
			o.decoder.fail(written, "after: %s", o.unknownName(name, CloudInit))
		}
		v.waits = append(v.waits, found...)
	}
}

// find returns the scripts that a name means in a list: that list's own, or else those of the bootstrap.
// A skipped one counts only where no other of its list has the name.
func (o *order) find(name, phase string) []*vertex {
	if name == "" {
		return nil
	}
	for _, list := range []string{phase, "postinstall", "preinstall"} {
		found := slices.DeleteFunc(slices.Clone(o.named[name]), func(v *vertex) bool { return v.phase != list })
		applying := slices.DeleteFunc(slices.Clone(found), func(v *vertex) bool { return v.script.Skipped() })
		if len(applying) > 0 {
			return applying
		}
		if len(found) > 0 {
			return found
		}
	}
	return nil
}

func (o *order) unknownName(name string, reserved ...string) string {
	message := fmt.Sprintf("no script that can run by then is named %.60q", name)
	names := slices.Concat(slices.Sorted(maps.Keys(o.named)), reserved)
	names = slices.DeleteFunc(names, func(other string) bool { return other == "" || other == name })
	if meant := suggest.Nearest(name, names); meant != "" {
		message += fmt.Sprintf(": did you mean %q?", meant)
	}
	return message
}

// findCycle returns vertices that each wait for the next, and the last for the first. It is nil if there are none.
func (o *order) findCycle() []*vertex {
	cleared := map[*vertex]bool{}
	var path []*vertex
	var visit func(v *vertex) []*vertex
	visit = func(v *vertex) []*vertex {
		if cleared[v] {
			return nil
		}
		if i := slices.Index(path, v); i >= 0 {
			return path[i:]
		}
		path = append(path, v)
		for _, earlier := range v.waits {
			if cycle := visit(earlier); cycle != nil {
				return cycle
			}
		}
		path = path[:len(path)-1]
		cleared[v] = true
		return nil
	}
	for _, v := range o.scripts {
		if cycle := visit(v); cycle != nil {
			return cycle
		}
	}
	return nil
}

// reportCycle starts at a script with an after, since the other waits alone form no cycle.
func (o *order) reportCycle(cycle []*vertex) {
	first := max(0, slices.IndexFunc(cycle, func(v *vertex) bool { return v.script != nil && len(v.script.After) > 0 }))
	var names []string
	for i := range len(cycle) + 1 {
		names = append(names, cycle[(first+i)%len(cycle)].String())
	}
	at := place{decoder: o.decoder, node: cycle[first].script.node}
	at.fail("after", "this is a cycle: %s waits for %.500s", names[0], strings.Join(names[1:], ", which waits for "))
}

// apply tells the scripts their waits, by the places that they have without the disabled ones.
func (o *order) apply() {
	ids := map[*vertex][]ScriptID{}
	counts := map[string]int{}
	for _, v := range o.scripts {
		if !v.script.Disabled {
			ids[v] = []ScriptID{{v.phase, counts[v.phase]}}
			counts[v.phase]++
		}
	}
	var waitsOf func(v *vertex) []ScriptID
	waitsOf = func(v *vertex) (waits []ScriptID) {
		for _, earlier := range v.waits {
			// An update may pair these lists with an older bootstrap, which is over when they run.
			isUpdatable := v.phase == "postupdate" || v.phase == "preterminate"
			if earlier.script == nil || isUpdatable && earlier.phase != v.phase {
				continue
			}
			if _, known := ids[earlier]; !known {
				ids[earlier] = waitsOf(earlier)
			}
			waits = append(waits, ids[earlier]...)
		}
		slices.SortFunc(waits, func(a, b ScriptID) int { return cmp.Or(strings.Compare(b.Phase, a.Phase), a.Index-b.Index) })
		return slices.Compact(waits)
	}
	for _, v := range o.scripts {
		v.script.waits = waitsOf(v)
	}
}

// checkOrder also drops the disabled scripts.
func checkOrder(at place, c *Config) {
	o := newOrder(at.decoder, &c.Actions)
	if cycle := o.findCycle(); cycle != nil {
		o.reportCycle(cycle)
	} else {
		o.apply()
		checkOutputs(o, c)
	}
	for _, scripts := range c.Actions.lists() {
		*scripts = slices.DeleteFunc(*scripts, func(s Step) bool { return s.Disabled })
	}
}
