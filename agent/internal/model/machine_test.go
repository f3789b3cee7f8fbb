package model

import (
	"context"
	"encoding/json"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"sync"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/agent/internal/driver"
	"github.com/nodeboot/nodeboot/agent/internal/loader"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/console"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

// root does not exist, so that nothing which slips past the simulation finds a real file.
const root layout.Root = "/nonexistent/nodeboot-model"

// machine is the node and the world around it.
type machine struct {
	disk  storage
	boot  int
	fault fault
	world world

	rebootAsked   bool
	powerOffAsked bool
	// unit is how nodeboot.service has ended on this boot. It is "" before that.
	unit bootstrap.State
	// highest is the report that a webhook keeps, and latest the one that an object store keeps.
	highest bootstrap.Status
	latest  bootstrap.Status

	// What the present process has done.
	scripts   []scriptRun
	loads     int
	downloads int
	// said holds its log and its reports.
	said []string
}

// world is what changes outside the node.
type world struct {
	config        *nodeConfig
	failingScript string
	downloadsFail bool
	metadataDown  bool
	reportersDown bool
	// latePuts has the object store apply progress reports long after they were given up.
	latePuts bool
	// rotation counts the changes of the secrets' values.
	rotation int
}

func (m *machine) bootID() string { return "boot-" + strconv.Itoa(m.boot) }

// shown returns status.json, which is zero where that is missing or empty.
func (m *machine) shown() (status bootstrap.Status) {
	_ = json.Unmarshal(m.disk.live[root.Path(layout.StatusFile)], &status)
	return status
}

func (m *machine) clone() *machine {
	clone := *m
	clone.disk = m.disk.clone()
	clone.scripts = slices.Clone(m.scripts)
	clone.said = slices.Clone(m.said)
	return &clone
}

func (m *machine) startBoot() {
	m.boot++
	m.rebootAsked = false
	m.powerOffAsked = false
	m.unit = ""
	m.disk.remove(root.Path(layout.RunDir))
	m.disk.durable = maps.Clone(m.disk.live)
}

// end is how a process ends.
type end string

const (
	exits      end = ""
	killed     end = "SIGKILL"
	terminated end = "SIGTERM"
)

// process is one nodeboot process. Once it is killed it goes on against a copy of the machine, which is thrown away.
type process struct {
	// mu is the history's, since a request may land after its process is gone.
	mu      *sync.Mutex
	machine *machine
	// signal comes before the action that uses up actionsLeft.
	signal      end
	actionsLeft int
	ended       end
	cancel      context.CancelFunc
}

// look reads the machine.
func (p *process) look(read func(*machine)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	read(p.machine)
}

// act changes the machine, and is a moment at which the signal may come.
func (p *process) act(change func(*machine)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.actionsLeft--
	if p.actionsLeft == 0 && p.signal != exits {
		p.ended = p.signal
		p.cancel()
		if p.signal == killed {
			p.machine = p.machine.clone()
		}
	}
	change(p.machine)
}

func (p *process) system() driver.System {
	redactor := new(redact.Redactor)
	log := console.Verbose(console.Func(func(record slog.Record) {
		p.look(func(m *machine) { m.said = append(m.said, record.Message+console.Attr(record, "stderr")) })
	}))
	clients := loader.Clients{Fetcher: servers{p}, ReadSecret: servers{p}.readSecret}
	return driver.System{
		Node: loader.Node{
			Root:     root,
			Disk:     processDisk{p},
			Cloud:    cloud.None,
			Metadata: servers{p},
			Connect:  func(loader.Route) loader.Clients { return clients },
			Redactor: redactor,
			Log:      redactor.Logger(slog.New(log)),
		},
		Host:      processHost{p},
		Effects:   effects{p},
		Reporters: receivers{p}.targets,
	}
}

// processHost is the driver.Host of one process. Processes never overlap, so the lock is always free.
type processHost struct{ *process }

func (h processHost) BootID() (id string) {
	h.look(func(m *machine) { id = m.bootID() })
	return id
}

func (processHost) Firmware() (uuid, instanceID string)    { return "firmware-uuid", "" }
func (processHost) TryLock() (unlock func(), err error)    { return func() {}, nil }
func (processHost) InsideRun() bool                        { return false }
func (processHost) EndProcesses(actions.Trace)             {}
func (processHost) PretendsReboots() bool                  { return false }
func (processHost) ReachReadyTarget(context.Context) error { return nil }

func (processHost) Seize(context.Context) (unlock func(), err error) { return func() {}, nil }
func (processHost) IsPoweringOff(context.Context) (bool, error)      { return false, nil }
func (processHost) SetWatching(context.Context, bool) error          { return nil }

func (h processHost) Reboot(context.Context) error {
	h.act(func(m *machine) { m.rebootAsked = true })
	return nil
}

func (h processHost) PowerOff(context.Context) error {
	h.act(func(m *machine) { m.powerOffAsked = true })
	return nil
}

func (h processHost) ShowOutcome(_ context.Context, failed bool) error {
	h.act(func(m *machine) {
		switch {
		case failed && m.unit != "":
			m.unit = bootstrap.Failed
		case !failed && m.unit == bootstrap.Failed:
			m.unit = bootstrap.Ready
		}
	})
	return nil
}
