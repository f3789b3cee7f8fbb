package model

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/driver"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

const eventsPerHistory = 24

// command is a command line.
type command struct {
	name      string
	tick      bool
	tearsDown bool
	flags     driver.Flags
	// isMistake marks one that can only be refused.
	isMistake bool
}

var (
	unitRun     = command{name: "run"}
	retryRun    = command{name: "run --retry", flags: driver.Flags{Retry: true}}
	fromRun     = command{name: "run --from preinstall", flags: driver.Flags{From: "preinstall"}}
	timerTick   = command{name: "update", tick: true}
	forcedTick  = command{name: "update --force", tick: true, flags: driver.Flags{Force: true}}
	teardown    = command{name: "teardown", tearsDown: true}
	wrongStep   = command{name: "run --from postupdate/1", flags: driver.Flags{From: "postupdate/1"}, isMistake: true}
	wrongSource = command{
		name:      "run --config typo.yaml",
		flags:     driver.Flags{Sources: state.Sources{{Location: "/typo.yaml"}}},
		isMistake: true,
	}
)

func (c command) isRetry() bool { return !c.tick && !c.tearsDown && c.name != unitRun.name }

// ran is a process that has ended.
type ran struct {
	command
	ended end
	err   error
	// diskBefore is the disk as it found it.
	diskBefore map[string][]byte
	// shownBefore is status.json as it found it, and began the time of its start.
	shownBefore bootstrap.Status
	began       time.Time
}

// history is one life of a node.
type history struct {
	random  *rand.Rand
	mu      sync.Mutex
	machine *machine
	rules   *checker
	// bootHadRun is set once a run has begun and ended on this boot.
	bootHadRun bool

	log    []string
	counts map[string]int
}

// play runs one history, and stops at the first violation.
func play(seed uint64, injected fault) *history {
	random := rand.New(rand.NewPCG(seed, 0))
	m := &machine{disk: newStorage(), fault: injected.fresh()}
	m.installImage()
	counts := map[string]int{}
	h := &history{
		random:  random,
		machine: m,
		rules:   &checker{machine: m, known: newKnowledge(), counts: counts},
		counts:  counts,
	}
	h.publish(randomConfig(random))
	h.start(unitRun)
	for range eventsPerHistory {
		if h.rules.violation == nil {
			h.step()
		}
	}
	if h.rules.violation == nil {
		h.settle()
	}
	time.Sleep(time.Hour) // for what killed processes have left running
	return h
}

func (h *history) note(event string) {
	h.log = append(h.log, event)
	kind, _, _ := strings.Cut(event, ":")
	h.counts[kind]++
}

// change changes the machine between processes.
func (h *history) change(edit func(*machine)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	edit(h.machine)
}

func (h *history) step() {
	switch chance := h.random.IntN(100); {
	case h.machine.rebootAsked || h.machine.powerOffAsked || chance < 14:
		h.reboot()
	case h.machine.shown().WillRetry() && chance < 60:
		time.Sleep(time.Duration(chance/4) * time.Second)
		h.start(timerTick)
	case chance < 36:
		h.publish(h.machine.world.config.changed(h.random, "v"+strconv.Itoa(len(h.rules.configs))))
		h.start(timerTick)
	case chance < 46:
		h.note("rollback")
		h.publish(h.rules.configs[h.random.IntN(len(h.rules.configs))])
		h.start(timerTick)
	case chance < 60:
		h.changeWeather()
	case chance < 62:
		h.clean()
	case chance < 66:
		h.settle()
	case chance < 70:
		h.start(teardown)
	default:
		commands := []command{unitRun, unitRun, retryRun, retryRun, retryRun, timerTick, timerTick, forcedTick, fromRun}
		if h.rules.known.everReady {
			commands = append(commands, wrongStep, wrongSource)
		}
		h.start(commands[h.random.IntN(len(commands))])
	}
}

func (h *history) publish(c *nodeConfig) {
	h.note("config: " + c.String())
	h.rules.configs = append(h.rules.configs, c)
	h.change(func(m *machine) { m.world.config = c })
}

// changeWeather starts one trouble outside the node, and ends the others.
func (h *history) changeWeather() {
	next := world{config: h.machine.world.config, rotation: h.machine.world.rotation}
	switch h.random.IntN(10) {
	case 0, 1:
		next.failingScript = pick(h.random,
			postupdateScript, postupdateScript, everyBootScript, checkScript, drainScript, "inline", "fetched", "side")
	case 2:
		next.downloadsFail = true
	case 3:
		next.metadataDown = h.rules.known.everReady
	case 4:
		next.reportersDown = true
	case 5:
		next.latePuts = true
	case 6:
		next.rotation++
	}
	h.change(func(m *machine) { m.world = next })
	next.config = nil
	h.note(fmt.Sprintf("weather: %+v", next))
}

// reboot is followed by the unit's run, though a tick may come first.
func (h *history) reboot() {
	h.boot(h.random.IntN(2) == 0)
	if h.random.IntN(8) == 0 {
		h.start(timerTick)
	}
	h.start(unitRun)
}

func (h *history) boot(afterPowerCut bool) {
	if afterPowerCut {
		h.note("power cut")
		h.change(func(m *machine) { m.disk.cutPower(h.random) })
	} else {
		h.note("reboot")
	}
	h.change((*machine).startBoot)
	h.bootHadRun = false
	time.Sleep(5 * time.Second)
}

// clean is nodeboot clean, on a machine whose own files are removed as well.
func (h *history) clean() {
	h.note("clean")
	time.Sleep(time.Minute) // without its state, no node can make up for a report that is still on its way
	h.change(func(m *machine) {
		for _, dir := range []string{layout.StateDir, layout.LogDir, layout.Backups, managedDir, "/out"} {
			m.disk.remove(root.Path(dir))
		}
		m.installImage()
		m.world.metadataDown = false
		m.fault = m.fault.fresh()
	})
	h.rules.known = newKnowledge()
	h.bootHadRun = false
	h.start(unitRun)
}

// start runs a command. One in three gets a signal, after which the power may be cut.
func (h *history) start(c command) {
	signal := pick(h.random, exits, exits, exits, exits, exits, exits, killed, killed, terminated)
	ended := h.run(c, signal, 1+h.random.IntN(1+h.random.IntN(90)))
	if ended == killed && h.rules.violation == nil && h.random.IntN(2) == 0 {
		h.boot(true)
		h.start(unitRun)
	}
}

func (h *history) run(c command, signal end, actions int) end {
	if h.rules.violation != nil {
		return exits
	}
	time.Sleep(time.Second)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	p := &process{mu: &h.mu, machine: h.machine, signal: signal, actionsLeft: actions, cancel: cancel}
	r := ran{command: c, began: time.Now()}
	h.change(func(m *machine) {
		r.diskBefore = maps.Clone(m.disk.live)
		r.shownBefore = m.shown()
		m.scripts, m.said = nil, nil
		m.loads, m.downloads = 0, 0
	})
	var result bootstrap.Status
	switch {
	case c.tick:
		r.err = driver.Tick(ctx, p.system(), c.flags)
	case c.tearsDown:
		_, r.err = driver.Teardown(ctx, p.system(), cloud.Notice{Reason: bootstrap.Spot})
	default:
		result, r.err = driver.Run(ctx, p.system(), c.flags)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	p.machine = p.machine.clone() // the process is gone, whatever its goroutines still do
	r.ended = p.ended
	if c.name == unitRun.name && r.ended == exits {
		h.machine.unit = result.State
		h.bootHadRun = true
	}
	h.describe(r)
	h.rules.check(r)
	return r.ended
}

func (h *history) describe(r ran) {
	shown := h.machine.shown()
	update := "no update"
	if shown.Update != nil {
		update = "update " + string(shown.Update.State)
		h.counts[update]++
	}
	if r.ended != exits {
		h.counts[string(r.ended)]++
	}
	h.note(fmt.Sprintf("%s: %s ran %v; error %v; shows %s on %s with %.13s, %s",
		r.name, r.ended, h.machine.scripts, r.err, shown.State, shown.BootID, shown.ConfigDigest, update))
}

// settle ends the troubles of the receivers, and lets time and the timer do their work.
func (h *history) settle() {
	h.note("settle")
	h.change(func(m *machine) {
		m.world.reportersDown = false
		m.world.latePuts = false
	})
	if !h.bootHadRun {
		h.run(unitRun, exits, 0)
	}
	for range 2 {
		time.Sleep(3 * time.Minute)
		h.run(timerTick, exits, 0)
	}
	h.change(func(*machine) { h.rules.checkOneTruth() })
}
