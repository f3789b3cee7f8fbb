package agent

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/bootstrap"
)

// step is one thing that the engine does and remembers. A new capability is a
// new function that returns steps, and a line in plan.
type step struct {
	// id is for people, as in postinstall/2. The engine knows a step by its fingerprint.
	id, fingerprint string
	// identity goes into the fingerprint: a step whose identity changes runs again.
	identity      string
	name, summary string
	// title names the step at the start of a message.
	title  string
	phase  string
	number int

	// needs are all fetched before the first step of the phase runs.
	needs []*download
	run   func(ctx context.Context, a *attempt) error
	// recover, if set, clears away what an attempt that was cut off may have left outside this machine.
	recover func(ctx context.Context) error
	// reason is for an error of run that has none of its own.
	reason bootstrap.Reason

	everyBoot bool
	// updatable marks a step that an update runs when its definition is new.
	updatable bool
	retries   int
	reboot    bool
	// script marks a user's script, whose events are ParallelCluster's custom actions.
	script bool
}

// plan returns every step of a bootstrap, in order. It changes nothing.
func (n *node) plan() []*step {
	startPulls, awaitPulls := n.imageSteps()
	return slices.Concat(
		n.phase("host", n.networkSteps(), n.hostSteps(), n.credentialSteps()),
		n.phase("preinstall", n.scriptSteps(actions.Preinstall)),
		n.phase("services", n.unitSteps(), startPulls),
		n.phase("join", n.warmSteps(), n.joinSteps(), n.stageSteps(), awaitPulls),
		n.phase("postinstall", n.scriptSteps(actions.Postinstall)),
		n.phase("ready", n.readySteps()),
	)
}

// phase numbers the steps of one phase and gives them their fingerprints.
func (n *node) phase(name string, groups ...[]*step) []*step {
	steps, seen := slices.Concat(groups...), map[string]int{}
	for i, s := range steps {
		s.phase, s.number, s.id = name, i+1, fmt.Sprintf("%s/%d", name, i+1)
		s.name = n.redactor.String(s.name)
		if s.title = fmt.Sprintf("%s (%s)", s.id, s.name); s.script {
			s.title = fmt.Sprintf("%s script %d (%s)", name, s.number, s.name)
		}
		// This is part of the format of the state: were it to change, finished steps would run again.
		sum := sha256.Sum256(fmt.Appendf(nil, "%s %d %s", name, seen[s.identity], s.identity))
		s.fingerprint = fmt.Sprintf("%x", sum[:16])
		seen[s.identity]++
		for j, d := range s.needs {
			d.step, d.path = s, n.downloadPath(s, j)
		}
	}
	return steps
}

// namesStep reports whether a user's word means this step: its id, its name or its phase.
func namesStep(word, id, name string) bool {
	return word == id || word == name || strings.HasPrefix(id, word+"/")
}
