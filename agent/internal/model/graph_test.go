package model

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	"github.com/nodeboot/nodeboot/agent/internal/state"
)

// script is a script that runs once, with its place in the graph.
type script struct {
	name string
	// after is nil for the default.
	after  []string
	before string
	warns  bool
}

func (s script) isLate() bool { return s.name == "fetched-late" }

func (s script) String() string {
	keys := []string{"name: " + s.name, "run: " + s.name}
	switch s.name {
	case "fetched", "fetched-late":
		keys[1] = "script: 's3://boot/" + s.name + "'"
	case "reboots":
		keys = append(keys, "reboot: true")
	case "needs-output":
		keys = append(keys, "env: {INPUT: $(steps.every-boot.boot)}")
	}
	if s.after != nil {
		keys = append(keys, "after: "+list(s.after))
	}
	if s.before != "" {
		keys = append(keys, "before: "+s.before)
	}
	if s.warns {
		keys = append(keys, "onFailure: warn")
	}
	return "{" + strings.Join(keys, ", ") + "}"
}

// toggled removes a script, or adds it at the end with random waits.
func toggled(random *rand.Rand, scripts []script, name string) []script {
	var others []script
	for _, s := range scripts {
		if s.name != name {
			s.after = slices.DeleteFunc(slices.Clone(s.after), func(other string) bool { return other == name })
			others = append(others, s)
		}
	}
	if len(others) < len(scripts) {
		return others
	}
	added := script{name: name, warns: name == "side" && random.IntN(2) == 0}
	if !added.isLate() {
		added.before = pick(random, "", "", "postinstall", "ready")
	}
	if random.IntN(3) == 0 {
		return append(others, added)
	}
	added.after = []string{}
	if name == "needs-output" {
		added.after = []string{everyBootScript}
	}
	for _, earlier := range others {
		if !earlier.isLate() && random.IntN(3) == 0 {
			added.after = append(added.after, earlier.name)
		}
	}
	return append(others, added)
}

// waitsOf returns the scripts that one waits for directly, as the manual has it.
func (c *nodeConfig) waitsOf(name string) []string {
	i := slices.IndexFunc(c.scripts, func(s script) bool { return s.name == name })
	if i < 0 {
		return nil
	}
	own := c.scripts[i]
	waits := slices.Clone(own.after)
	if own.after == nil || own.isLate() {
		waits = append(waits, everyBootScript)
	}
	for j, other := range c.scripts {
		inEarlierPhase := own.isLate() && !other.isLate() && other.before != "ready"
		earlierInList := own.after == nil && j < i && other.isLate() == own.isLate() && other.before == ""
		if inEarlierPhase || earlierInList {
			waits = append(waits, other.name)
		}
	}
	return waits
}

// checkOrder holds each start of a script to the config that the process has run with.
func (c *checker) checkOrder() {
	for _, run := range c.machine.scripts {
		if len(run.beside) > 0 {
			c.counts["side by side"]++
		}
		cfg := c.bootstrapOf(run)
		if cfg == nil {
			continue
		}
		for _, earlier := range cfg.waitsOf(run.name) {
			mayHaveFailed := slices.ContainsFunc(cfg.scripts, func(s script) bool { return s.name == earlier && s.warns })
			if slices.Contains(run.beside, earlier) || !slices.Contains(run.found, earlier) && !mayHaveFailed {
				c.violate(order, fmt.Sprintf("%s started before %s had finished", run.name, earlier))
			}
		}
		if run.name == "needs-output" && run.input != run.boot {
			c.violate(order, fmt.Sprintf("%s got the output %q on %s", run.name, run.input, run.boot))
		}
	}
}

// bootstrapOf returns the config whose scripts a process has run. After an update, V names a later one than that.
func (c *checker) bootstrapOf(run scriptRun) *nodeConfig {
	if !slices.Contains(onceScripts, run.name) {
		return nil
	}
	store := c.store()
	docs := store.Configs().Saved[store.Journal.Record().Config].Documents
	for _, cfg := range c.configs {
		if len(docs) > 0 && docs[len(docs)-1].Text == cfg.userData() {
			return cfg
		}
	}
	c.violate(order, run.name+" ran without a saved config")
	return nil
}

// wasFollowed reports whether a script that waits for this one has started, which proves that its end was recorded.
func (c *checker) wasFollowed(run scriptRun) bool {
	cfg := c.bootstrapOf(run)
	follows := func(other scriptRun) bool { return slices.Contains(cfg.waitsOf(other.name), run.name) }
	return cfg != nil && slices.ContainsFunc(c.machine.scripts, follows)
}

// wasFinal looks a script up in the journal on a disk, by the output in which it gives its name.
func wasFinal(files map[string][]byte, name string) bool {
	m := &machine{disk: storage{live: files}}
	store, _ := state.Open(processDisk{&process{mu: new(sync.Mutex), machine: m}}, root) // another rule is for its errors
	for _, record := range store.Journal.Steps() {
		if record.Outputs["name"] == name && record.Done && !record.Unsynced {
			return true
		}
	}
	return false
}
