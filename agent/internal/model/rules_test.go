package model

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/nodeboot/nodeboot/agent/internal/lifecycle"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// rule is one of the seven, or that of a feature.
type rule string

const (
	convergence   rule = "1, convergence"
	durability    rule = "2, durability"
	memory        rule = "3, memory"
	failedUpdate  rule = "4, a failed update is not in force"
	mistakes      rule = "5, mistakes of use change nothing"
	oneTruth      rule = "6, one truth"
	secretsHidden rule = "7, secrets stay hidden"
	rollback      rule = "of a rollback: the files are as they were"
	recovery      rule = "of recovery: a node tries again in time, and only one that was never ready powers off"
	tearsDown     rule = "of a teardown: all its scripts run, once in a boot, and nothing else from then on"
	order         rule = "of the graph: no step starts before those that it waits for"
)

type violation struct {
	rule    rule
	message string
}

// checker holds a machine to the rules, and keeps the first violation.
type checker struct {
	machine *machine
	// configs are all that were ever published.
	configs   []*nodeConfig
	known     knowledge
	violation *violation
	// counts is shared with the history, and says how often the rarer checks applied.
	counts map[string]int
}

func (c *checker) violate(r rule, message string) {
	if c.violation == nil {
		c.violation = &violation{r, message}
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
	// settledFiles, if set, are the managed files as they last were with no update open, and generation is the record's.
	settledFiles map[string]string
	generation   int
	// tornDownOn is the boot on which a teardown has ended, unless a retry has followed.
	tornDownOn string
	// noticeOn is the boot on which a teardown was last asked for.
	noticeOn string
}

// anyBoot is in finishedOn for a script whose process went on to a clean exit.
const anyBoot = -1

func newKnowledge() knowledge {
	return knowledge{mayBeInForce: map[string]bool{}, finishedOn: map[string]int{}}
}

// check holds a process that has ended to all rules that need no time.
func (c *checker) check(r ran) {
	c.checkSecrets()
	c.checkRepeats(r)
	c.checkOrder()
	checkRecovery(c, r)
	checkTeardown(c, r)
	c.learnWhatMayBeInForce(r)
	if c.known.everReady {
		c.checkMemory(r)
		c.checkMistake(r)
	}
	shown := c.machine.shown()
	if r.ended == killed || r.isRetry() && shown.State != bootstrap.Ready {
		c.known.unsettled = true
	}
	if shown.State != bootstrap.Ready || shown.BootID != c.machine.bootID() {
		return
	}
	c.known.everReady = true
	c.checkInForce(r, shown)
	checkRollback(c, r, shown)
	if cfg := c.configOf(shown.ConfigDigest); cfg != nil {
		c.checkScripts(cfg, shown)
		c.checkFiles(cfg, shown)
	}
	if r.ended == exits && r.err == nil {
		c.known.unsettled = false
		c.known.mayBeInForce = map[string]bool{shown.ConfigDigest: true}
	}
}

func (c *checker) configOf(digest string) *nodeConfig {
	for _, cfg := range c.configs {
		if cfg.digest == digest {
			return cfg
		}
	}
	c.violate(convergence, "the node is ready with a digest that no config has: "+digest)
	return nil
}

func (c *checker) checkFiles(cfg *nodeConfig, shown bootstrap.Status) {
	if !isSettled(shown.Update) {
		return
	}
	c.counts["converged"]++
	defer checkPruned(c, cfg)
	for path, want := range cfg.files() {
		content := c.machine.disk.live[root.Path(path)]
		if got := withoutRotation(string(content)); got != want {
			c.violate(convergence, fmt.Sprintf("%s holds %q, and a new node would have %q", path, got, want))
		}
	}
}

// checkScripts wants the output of each script of the config, unless the Status says that it is not applied.
func (c *checker) checkScripts(cfg *nodeConfig, shown bootstrap.Status) {
	var notApplied []string
	if shown.Update != nil {
		notApplied = shown.Update.NotApplied
	}
	for _, s := range cfg.scripts {
		key := "actions.preinstall"
		if s.isLate() {
			key = "actions.postinstall"
		}
		isWarned := func(row bootstrap.Step) bool { return row.Name == s.name && row.State == bootstrap.StepWarned }
		isExcused := slices.Contains(notApplied, key) || s.warns && slices.ContainsFunc(shown.Steps, isWarned)
		if len(c.machine.disk.live[outputOf(s.name)]) == 0 && !isExcused {
			c.violate(durability, fmt.Sprintf("the node is ready without the output of %s", s.name))
		}
	}
	updated := shown.Update != nil && isSettled(shown.Update)
	if got := string(c.machine.disk.live[outputOf(postupdateScript)]); updated && got != cfg.version {
		c.violate(durability, fmt.Sprintf("the update to %s is done, but postupdate's output is %q", cfg.version, got))
	}
}

// checkRepeats lets a finished script run again only after --from, or on another boot if it was not final.
func (c *checker) checkRepeats(r ran) {
	if r.flags.From == "preinstall" {
		clear(c.known.finishedOn)
	}
	for _, run := range c.machine.scripts {
		if !slices.Contains(onceScripts, run.name) {
			continue
		}
		if boot, finished := c.known.finishedOn[run.name]; finished && (boot == anyBoot || boot == c.machine.boot) {
			c.violate(durability, run.name+" had finished, and ran again")
		}
		if r.flags.From == "" && wasFinal(r.diskBefore, run.name) {
			c.violate(durability, run.name+" was final, and ran again")
		}
		switch {
		case run.succeeded && r.ended != killed:
			c.known.finishedOn[run.name] = anyBoot
		case run.succeeded && c.wasFollowed(run): // else it may not have been recorded
			c.known.finishedOn[run.name] = c.machine.boot
		}
	}
}

func (c *checker) learnWhatMayBeInForce(r ran) {
	postupdated := slices.ContainsFunc(c.machine.scripts, func(run scriptRun) bool {
		return run.name == postupdateScript && run.succeeded
	})
	bootstraps := r.isRetry() || !c.known.everReady
	if bootstraps || r.tick && postupdated && !strings.HasSuffix(c.machine.world.config.version, badVersion) {
		c.known.mayBeInForce[c.machine.world.config.digest] = true
	}
}

func (c *checker) checkMemory(r ran) {
	if !r.tick && !r.isRetry() && c.machine.loads > 0 {
		c.violate(memory, "a node that had been ready read its user data again, unasked")
	}
	for _, run := range c.machine.scripts {
		isUpdate := r.tick && r.shownBefore.State == bootstrap.Ready
		// A teardown that was killed may have begun without showing that. A tick finishes it.
		isTeardown := (run.name == drainScript || run.name == goodbyeScript) && c.known.noticeOn == c.machine.bootID()
		if isUpdate && !isTeardown && run.name != postupdateScript && run.name != checkScript {
			c.violate(memory, "an update ran "+run.name)
		}
	}
}

func checkRecovery(c *checker, r ran) {
	m := c.machine
	if m.powerOffAsked && c.known.everReady {
		c.violate(recovery, "a node that had been ready powered off")
	}
	before := r.shownBefore
	isDue := before.WillRetry() && before.BootID == m.bootID() && r.began.After(before.RetryAt.Time)
	if !r.tick || !isDue || r.ended != exits {
		return
	}
	c.counts["tried again"]++
	if m.shown().Started == before.Started && m.shown().State == bootstrap.Failed {
		c.violate(recovery, "the time for the next try had come, and the tick made none")
	}
	if c.known.everReady && m.loads > 0 {
		c.violate(memory, "a node that had been ready read its user data in order to try again")
	}
}

func checkTeardown(c *checker, r ran) {
	m := c.machine
	if r.isRetry() {
		c.known.tornDownOn = ""
		return
	}
	if r.tearsDown {
		c.known.noticeOn = m.bootID()
	}
	if c.known.tornDownOn == m.bootID() && len(m.scripts) > 0 {
		c.violate(tearsDown, m.scripts[0].name+" ran after the teardown")
	}
	if r.tearsDown && m.downloads+m.loads > 0 {
		c.violate(tearsDown, "it downloaded something")
	}
	shown := m.shown()
	if shown.State != bootstrap.Terminated || shown.BootID != m.bootID() || r.ended != exits {
		return
	}
	c.known.tornDownOn = m.bootID()
	isFirst := r.shownBefore.BootID == m.bootID() && r.shownBefore.State == bootstrap.Ready
	if r.tearsDown && isFirst && !c.known.unsettled {
		checkTeardownScripts(c, shown)
	}
}

func checkTeardownScripts(c *checker, shown bootstrap.Status) {
	if cfg := c.configOf(shown.ConfigDigest); cfg == nil || cfg.scriptSecret == "/missing" {
		return // no script can start
	}
	c.counts["torn down"]++
	var names []string
	for _, run := range c.machine.scripts {
		names = append(names, run.name)
	}
	if !slices.Equal(names, []string{drainScript, goodbyeScript}) {
		c.violate(tearsDown, fmt.Sprint("it ran ", names))
	}
}

func (c *checker) checkInForce(r ran, shown bootstrap.Status) {
	if !c.known.mayBeInForce[shown.ConfigDigest] {
		c.violate(failedUpdate, "the node is ready with "+shown.ConfigDigest+", which was not applied last")
	}
	if r.name != unitRun.name || r.ended != exits {
		return
	}
	inForce := c.configOf(shown.ConfigDigest)
	for _, run := range c.machine.scripts {
		if inForce != nil && run.version != inForce.version {
			c.violate(failedUpdate, fmt.Sprintf("%s ran with %s, but %s is in force", run.name, run.version, inForce.version))
		}
	}
}

func (c *checker) checkMistake(r ran) {
	if r.name == unitRun.name && !c.known.unsettled && c.machine.downloads > 0 {
		c.violate(failedUpdate, "a later boot downloaded something")
	}
	isMistake := r.isMistake || r.isRetry() && c.machine.world.config.invalid
	if !isMistake || c.record().RebootDue && c.record().Boot == c.machine.bootID() {
		return // while a reboot is due, a run only asks for that again
	}
	c.counts["mistake"]++
	if r.err == nil {
		c.violate(mistakes, "there was no error")
	}
	changed := maps.Clone(c.machine.disk.live)
	maps.DeleteFunc(changed, func(path string, now []byte) bool {
		return bytes.Equal(now, r.diskBefore[path]) || strings.HasPrefix(path, root.Path(layout.RunDir))
	})
	if len(changed) > 0 || len(c.machine.disk.live) < len(r.diskBefore) {
		c.violate(mistakes, fmt.Sprint("it changed ", slices.Sorted(maps.Keys(changed))))
	}
}

func (c *checker) checkSecrets() {
	for _, text := range c.machine.said {
		if strings.Contains(text, canary) {
			c.violate(secretsHidden, "it logged or reported "+text)
		}
	}
	for path, content := range c.machine.disk.live {
		ours := strings.HasPrefix(path, root.Path(layout.LogDir)) || strings.HasPrefix(path, root.Path(layout.StateDir)+"/")
		if ours && bytes.Contains(content, []byte(canary)) {
			c.violate(secretsHidden, path+" holds a secret")
		}
	}
}

func (c *checker) journal() *state.Journal { return c.store().Journal }

// store reads the state of a copy of the machine.
func (c *checker) store() *state.Store {
	reader := &process{mu: new(sync.Mutex), machine: c.machine.clone()}
	store, err := state.Open(processDisk{reader}, root)
	if err != nil {
		c.violate(oneTruth, "the state cannot be read: "+err.Error())
	}
	return store
}

func (c *checker) record() state.Record { return c.journal().Record() }

// checkOneTruth is for a node that has had time and two ticks.
func (c *checker) checkOneTruth() {
	journal := c.journal()
	if c.violation != nil || journal.Status() == nil {
		return
	}
	want := *journal.Status()
	if state := journal.Record().State; want.State != state {
		c.violate(oneTruth, fmt.Sprintf("the journal has the state %s, and a Status that says %s", state, want.State))
	}
	copies := map[string]bootstrap.Status{"status.json": c.machine.shown()}
	if journal.Record().Config != "" { // else the node knows no reporter
		copies["the webhook"] = c.machine.highest
		copies["the object store"] = c.machine.latest
	}
	for who, got := range copies {
		if encode(got) != encode(want) {
			c.violate(oneTruth, fmt.Sprintf("%s has %s\nand the journal %s", who, encode(got), encode(want)))
		}
	}
	c.checkOutcome(want)
}

// checkOutcome compares the error file and the unit with the journal's Status.
func (c *checker) checkOutcome(want bootstrap.Status) {
	if lifecycle.WasCutOff(state.Update{Last: want.Update}) {
		c.violate(oneTruth, "an update is said to be running, and none is")
	}
	errorFile := c.machine.disk.live[root.Path(layout.ErrorFile)]
	stale := want.State == bootstrap.Ready && errorFile != nil
	if stale || want.Error != nil && !bytes.Equal(errorFile, want.Error.Line()) {
		c.violate(oneTruth, fmt.Sprintf("the node is %s, and the error file is %q", want.State, errorFile))
	}
	hasOutcome := want.State == bootstrap.Ready || want.State == bootstrap.Failed
	if hasOutcome && (c.machine.unit == bootstrap.Failed) != (want.State == bootstrap.Failed) {
		c.violate(oneTruth, fmt.Sprintf("the node is %s, and its unit has ended as %q", want.State, c.machine.unit))
	}
}

func encode(status bootstrap.Status) string {
	text, _ := json.Marshal(status)
	return string(text)
}
