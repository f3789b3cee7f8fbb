package model

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// rule is one of the seven.
type rule string

const (
	convergence   rule = "1, convergence"
	durability    rule = "2, durability"
	memory        rule = "3, memory"
	failedUpdate  rule = "4, a failed update is not in force"
	mistakes      rule = "5, mistakes of use change nothing"
	oneTruth      rule = "6, one truth"
	secretsHidden rule = "7, secrets stay hidden"
)

type violation struct {
	rule    rule
	message string
}

func (h *history) violate(r rule, message string) {
	if h.violation == nil {
		h.violation = &violation{r, message}
	}
}

// knowledge is what the model has seen of the node, from outside.
type knowledge struct {
	everReady bool
	// mayBeInForce holds the digests of the configs that may be in force. A kill leaves that open.
	mayBeInForce map[string]bool
	// unsettled is set while a later boot may have steps of an earlier process to run.
	unsettled bool
	// finishedOn holds, for each script that runs once, the boot on which it must not run again.
	finishedOn map[string]int
}

// anyBoot is in finishedOn for a script whose process went on to a clean exit.
const anyBoot = -1

func newKnowledge() knowledge {
	return knowledge{mayBeInForce: map[string]bool{}, finishedOn: map[string]int{}}
}

// check holds a process that has ended to all rules that need no time.
func (h *history) check(r ran) {
	h.checkSecrets()
	h.checkRepeats(r)
	h.learnWhatMayBeInForce(r)
	if h.known.everReady {
		h.checkMemory(r)
		h.checkMistake(r)
	}
	shown := h.shown()
	if r.ended == killed || r.isRetry() && shown.State != bootstrap.Ready {
		h.known.unsettled = true
	}
	if shown.State != bootstrap.Ready || shown.BootID != h.machine.bootID() {
		return
	}
	h.known.everReady = true
	h.checkInForce(r, shown)
	if c := h.configOf(shown.ConfigDigest); c != nil {
		h.checkScripts(c, shown)
		h.checkFiles(c, shown)
	}
	if r.ended == exits && r.err == nil {
		h.known.unsettled = false
		h.known.mayBeInForce = map[string]bool{shown.ConfigDigest: true}
	}
}

func (h *history) configOf(digest string) *nodeConfig {
	for _, c := range h.configs {
		if c.digest == digest {
			return c
		}
	}
	h.violate(convergence, "the node is ready with a digest that no config has: "+digest)
	return nil
}

func (h *history) checkFiles(c *nodeConfig, shown bootstrap.Status) {
	if shown.Update != nil && shown.Update.State != bootstrap.UpdateDone {
		return
	}
	h.counts["converged"]++
	for path, want := range c.files() {
		content := h.machine.disk.live[root.Path(path)]
		if got := withoutRotation(string(content)); got != want {
			h.violate(convergence, fmt.Sprintf("%s holds %q, and a new node would have %q", path, got, want))
		}
	}
}

// checkScripts wants the output of each script of the config, unless the Status says that it is not applied.
func (h *history) checkScripts(c *nodeConfig, shown bootstrap.Status) {
	var notApplied []string
	if shown.Update != nil {
		notApplied = shown.Update.NotApplied
	}
	for _, name := range c.scripts {
		key := "actions.preinstall"
		if name == "fetched-late" {
			key = "actions.postinstall"
		}
		if len(h.machine.disk.live[outputOf(name)]) == 0 && !slices.Contains(notApplied, key) {
			h.violate(durability, fmt.Sprintf("the node is ready without the output of %s", name))
		}
	}
	updated := shown.Update != nil && shown.Update.State == bootstrap.UpdateDone
	if got := string(h.machine.disk.live[outputOf(postupdateScript)]); updated && got != c.version {
		h.violate(durability, fmt.Sprintf("the update to %s is done, but postupdate's output is %q", c.version, got))
	}
}

// checkRepeats lets a finished script run again only after --from, or on another boot if it was not final.
func (h *history) checkRepeats(r ran) {
	if r.flags.From == "preinstall" {
		clear(h.known.finishedOn)
	}
	scripts := h.machine.scripts
	for i, run := range scripts {
		if !slices.Contains(onceScripts, run.name) {
			continue
		}
		if boot, finished := h.known.finishedOn[run.name]; finished && (boot == anyBoot || boot == h.machine.boot) {
			h.violate(durability, run.name+" had finished, and ran again")
		}
		switch {
		case run.succeeded && r.ended != killed:
			h.known.finishedOn[run.name] = anyBoot
		case run.succeeded && i < len(scripts)-1: // the last one may not have been recorded
			h.known.finishedOn[run.name] = h.machine.boot
		}
	}
}

func (h *history) learnWhatMayBeInForce(r ran) {
	postupdated := slices.ContainsFunc(h.machine.scripts, func(run scriptRun) bool {
		return run.name == postupdateScript && run.succeeded
	})
	bootstraps := r.isRetry() || !r.tick && !h.known.everReady
	if bootstraps || r.tick && postupdated {
		h.known.mayBeInForce[h.machine.world.config.digest] = true
	}
}

func (h *history) checkMemory(r ran) {
	if !r.tick && !r.isRetry() && h.machine.loads > 0 {
		h.violate(memory, "a node that had been ready read its user data again, unasked")
	}
	for _, run := range h.machine.scripts {
		if r.tick && run.name != postupdateScript {
			h.violate(memory, "an update ran "+run.name)
		}
	}
}

func (h *history) checkInForce(r ran, shown bootstrap.Status) {
	if !h.known.mayBeInForce[shown.ConfigDigest] {
		h.violate(failedUpdate, "the node is ready with "+shown.ConfigDigest+", which was not applied last")
	}
	if r.name != unitRun.name || r.ended != exits {
		return
	}
	inForce := h.configOf(shown.ConfigDigest)
	for _, run := range h.machine.scripts {
		if inForce != nil && run.version != inForce.version {
			h.violate(failedUpdate, fmt.Sprintf("%s ran with %s, but %s is in force", run.name, run.version, inForce.version))
		}
	}
}

func (h *history) checkMistake(r ran) {
	if r.name == unitRun.name && !h.known.unsettled && h.machine.downloads > 0 {
		h.violate(failedUpdate, "a later boot downloaded something")
	}
	isMistake := r.isMistake || r.isRetry() && h.machine.world.config.invalid
	if !isMistake || h.record().RebootDue && h.record().Boot == h.machine.bootID() {
		return // while a reboot is due, a run only asks for that again
	}
	h.counts["mistake"]++
	if r.err == nil {
		h.violate(mistakes, "there was no error")
	}
	changed := maps.Clone(h.machine.disk.live)
	maps.DeleteFunc(changed, func(path string, now []byte) bool {
		return bytes.Equal(now, r.diskBefore[path]) || strings.HasPrefix(path, root.Path(layout.RunDir))
	})
	if len(changed) > 0 || len(h.machine.disk.live) < len(r.diskBefore) {
		h.violate(mistakes, fmt.Sprint("it changed ", slices.Sorted(maps.Keys(changed))))
	}
}

func (h *history) checkSecrets() {
	for _, text := range h.machine.said {
		if strings.Contains(text, canary) {
			h.violate(secretsHidden, "it logged or reported "+text)
		}
	}
	for path, content := range h.machine.disk.live {
		ours := strings.HasPrefix(path, root.Path(layout.LogDir)) || strings.HasPrefix(path, root.Path(layout.StateDir))
		if ours && bytes.Contains(content, []byte(canary)) {
			h.violate(secretsHidden, path+" holds a secret")
		}
	}
}

// journal reads the journal of a copy of the machine.
func (h *history) journal() *state.Journal {
	reader := &process{mu: new(sync.Mutex), machine: h.machine.clone()}
	store, err := state.Open(processDisk{reader}, root)
	if err != nil {
		h.violate(oneTruth, "the state cannot be read: "+err.Error())
	}
	return store.Journal
}

func (h *history) record() state.Record { return h.journal().Record() }

// checkOneTruth is for a node that has had time and two ticks.
func (h *history) checkOneTruth() {
	journal := h.journal()
	if h.violation != nil || journal.Status() == nil {
		return
	}
	want := *journal.Status()
	if state := journal.Record().State; want.State != state {
		h.violate(oneTruth, fmt.Sprintf("the journal has the state %s, and a Status that says %s", state, want.State))
	}
	copies := map[string]bootstrap.Status{"status.json": h.shown()}
	if journal.Record().Config != "" { // else the node knows no reporter
		copies["the webhook"] = h.machine.highest
		copies["the object store"] = h.machine.latest
	}
	for who, got := range copies {
		if encode(got) != encode(want) {
			h.violate(oneTruth, fmt.Sprintf("%s has %s\nand the journal %s", who, encode(got), encode(want)))
		}
	}
	h.checkOutcome(want)
}

// checkOutcome compares the error file and the unit with the journal's Status.
func (h *history) checkOutcome(want bootstrap.Status) {
	if want.Update != nil && want.Update.State == bootstrap.UpdateRunning {
		h.violate(oneTruth, "an update is said to be running, and none is")
	}
	errorFile := h.machine.disk.live[root.Path(layout.ErrorFile)]
	stale := want.State == bootstrap.Ready && errorFile != nil
	if stale || want.Error != nil && !bytes.Equal(errorFile, want.Error.Line()) {
		h.violate(oneTruth, fmt.Sprintf("the node is %s, and the error file is %q", want.State, errorFile))
	}
	hasOutcome := want.State == bootstrap.Ready || want.State == bootstrap.Failed
	if hasOutcome && (h.machine.unit == bootstrap.Failed) != (want.State == bootstrap.Failed) {
		h.violate(oneTruth, fmt.Sprintf("the node is %s, and its unit has ended as %q", want.State, h.machine.unit))
	}
}

func encode(status bootstrap.Status) string {
	text, _ := json.Marshal(status)
	return string(text)
}
