package driver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/agent/internal/loader"
	"github.com/nodeboot/nodeboot/agent/internal/steps"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/lock"
	"github.com/nodeboot/nodeboot/internal/node/report"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/systemd"
)

// System is all that the driver touches. The model test has a simulated one.
type System struct {
	loader.Node
	Host    Host
	Effects steps.Effects
	// Reporters returns the receivers of a config. collect writes the evidence for a failure.
	Reporters func(snapshot *loader.Snapshot, collect func(context.Context, io.Writer) error) []report.Target
	// Progress, if set, is told how far the download for a step is.
	Progress func(step string, done, total int64)
	// OnTimeout, if set, is called when the config's timeout runs out.
	OnTimeout func()
}

// Host is the kernel, the firmware and the init system.
type Host interface {
	BootID() string
	// Firmware returns the machine's UUID and the instance id, each "" unless DMI has it.
	Firmware() (uuid, instanceID string)
	// TryLock takes the lock of the state, or returns lock.ErrLocked.
	TryLock() (unlock func(), err error)
	// Seize takes it for a teardown, and stops the process that holds it. unlock is never nil.
	Seize(ctx context.Context) (unlock func(), err error)
	// InsideRun reports whether the holder of the lock started this process.
	InsideRun() bool
	// EndProcesses kills what is left of a step that was cut off on this boot.
	EndProcesses(trace actions.Trace)
	// PretendsReboots is true for a trial, whose next run counts as its next boot.
	PretendsReboots() bool
	Reboot(ctx context.Context) error
	// PowerOff does nothing in a trial.
	PowerOff(ctx context.Context) error
	// IsPoweringOff reports whether the machine is on its way to a power-off or a halt, and not to a reboot.
	IsPoweringOff(ctx context.Context) (bool, error)
	// SetWatching starts or stops the watcher.
	SetWatching(ctx context.Context, wanted bool) error
	// ReachReadyTarget lets the units start that wait for a ready node.
	ReachReadyTarget(ctx context.Context) error
	// ShowOutcome has nodeboot.service end as this process did. The lock must be free.
	ShowOutcome(ctx context.Context, failed bool) error
}

// NewSystem returns this machine.
func NewSystem(node loader.Node) System {
	effects := steps.Machine{Root: node.Root, Log: node.Log}
	return System{Node: node, Host: linux{node.Root}, Effects: effects, Reporters: reporters}
}

func reporters(s *loader.Snapshot, collect func(context.Context, io.Writer) error) []report.Target {
	env := s.ReportEnv()
	env.Collect = collect
	targets := report.Targets(s.Config.Report, env)
	if kubeconfig := s.NodeKubeconfig(); kubeconfig != "" {
		targets = append(targets, report.Kubernetes(kubeconfig, s.Root, s.Transport))
	}
	return targets
}

// ErrNotRoot is wrapped by the error for a user who may not take the lock.
var ErrNotRoot = errors.New("run nodeboot as root, or try it with --root DIR")

// systemdTimeout bounds a call to systemd, which is made even while we are being stopped.
const systemdTimeout = 30 * time.Second

// linux is the Host on this machine.
type linux struct{ root layout.Root }

func (l linux) BootID() string { return l.root.BootID() }

func (l linux) Firmware() (uuid, instanceID string) {
	return cloud.FirmwareUUID(l.root), cloud.FirmwareID(l.root)
}

func (l linux) TryLock() (func(), error) {
	held, err := lock.Try(l.root)
	return held.Release, explainDenial(err)
}

func (l linux) Seize(ctx context.Context) (func(), error) {
	release, err := lock.Seize(ctx, l.root)
	return release, explainDenial(err)
}

func explainDenial(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; %w", err, ErrNotRoot)
	}
	return err
}

func (l linux) InsideRun() bool { return lock.InsideRun(l.root) }

func (linux) EndProcesses(trace actions.Trace) { trace.End() }

func (l linux) PretendsReboots() bool { return l.root.Confined() }

func (linux) Reboot(ctx context.Context) error {
	if err := tellSystemd(ctx, (*systemd.Manager).Reboot); err != nil {
		return bootstrap.Failf(bootstrap.RebootRefused, "a reboot is due, but: %w", err).
			WithHint("Reboot the machine, then call nodeboot run again.")
	}
	return nil
}

func (l linux) PowerOff(ctx context.Context) error {
	if l.root.Confined() {
		return nil
	}
	return tellSystemd(ctx, (*systemd.Manager).PowerOff)
}

func (l linux) IsPoweringOff(ctx context.Context) (is bool, err error) {
	if !l.hasSystemd() {
		return false, nil
	}
	err = tellSystemd(ctx, func(m *systemd.Manager, ctx context.Context) (err error) {
		is, err = systemd.IsPoweringOff(ctx, m)
		return err
	})
	return is, err
}

const watchUnit = "nodeboot-watch.service"

// SetWatching starts the unit alone, since it is ordered after much, so as to be stopped before that.
func (l linux) SetWatching(ctx context.Context, wanted bool) error {
	if l.root.Confined() || !wanted && !systemd.Running() {
		return nil
	}
	return tellSystemd(ctx, func(m *systemd.Manager, ctx context.Context) error {
		if wanted {
			return m.StartAlone(ctx, watchUnit)
		}
		return m.Stop(ctx, watchUnit)
	})
}

func (l linux) hasSystemd() bool { return !l.root.Confined() && systemd.Running() }

func (l linux) ReachReadyTarget(ctx context.Context) error {
	if !l.hasSystemd() {
		return nil
	}
	return tellSystemd(ctx, (*systemd.Manager).ReachReadyTarget)
}

func (l linux) ShowOutcome(ctx context.Context, failed bool) error {
	if !l.hasSystemd() {
		return nil
	}
	return tellSystemd(ctx, func(m *systemd.Manager, ctx context.Context) error { return m.ShowOutcome(ctx, failed) })
}

func tellSystemd(ctx context.Context, call func(*systemd.Manager, context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), systemdTimeout)
	defer cancel()
	return systemd.With(ctx, func(m *systemd.Manager) error { return call(m, ctx) })
}
