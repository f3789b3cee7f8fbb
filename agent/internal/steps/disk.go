package steps

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/host"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
)

// diskKind mounts storage and turns swap on, on every boot.
var diskKind = kind{
	steps:  diskSteps,
	checks: diskChecks,
	undo: func(ctx context.Context, runner program.Runner) error {
		return host.Host{Runner: runner}.ForgetMounts(ctx)
	},
	leftovers: func(runner program.Runner) []string { return host.DescribeMounts(runner.Root) },
}

// diskSteps chooses a swap disk before storage takes all unused ones. A swap file may lie on that storage.
func diskSteps(env *Env) []*Step {
	swap := env.Config.Host.Swap
	var steps []*Step
	if swap != nil && swap.Device != "" {
		steps = append(steps, applying(swap.Conditional, swapStep(env, *swap)))
	}
	for _, storage := range env.Config.Host.Storage {
		steps = append(steps, applying(storage.Conditional, storageStep(storage)))
	}
	if swap != nil && swap.Device == "" {
		steps = append(steps, applying(swap.Conditional, swapStep(env, *swap)))
	}
	return steps
}

func storageStep(storage config.Storage) *Step {
	name := "storage " + string(storage.Mount)
	devices := strings.Join(storage.Devices, " ")
	value := fields{"devices": devices, "filesystem": host.FilesystemOf(storage), "options": storage.Options}.digest()
	return &Step{
		Label:     engine.Label{Phase: hostPhase, Name: name},
		Summary:   fmt.Sprintf("mount %s as %s, formatting only blank disks", devices, host.FilesystemOf(storage)),
		Key:       name,
		Value:     value,
		EveryBoot: true,
		Settings:  state.Settings{storageSetting(storage): {Digest: value}},
		identity:  storage.Identity(),
		getsEnv:   true,
		reason:    bootstrap.HostSetupFailed,
		run: func(ctx context.Context, a *attempt) (engine.Result, error) {
			return mount(ctx, a, storage)
		},
	}
}

func storageSetting(storage config.Storage) string { return "host.storage " + string(storage.Mount) }

// mount also has the files beneath the mount point written again when they are lost or hidden:
// on a new filesystem, and when a disk takes the place of a plain directory or gives it up.
func mount(ctx context.Context, a *attempt, storage config.Storage) (engine.Result, error) {
	mountPoint := string(storage.Mount)
	result := engine.Done
	invalidate := func() error {
		lost, err := a.env.Invalidate(state.Area{Path: mountPoint, Tree: true})
		if lost {
			result = engine.DoneThenReplan
		}
		return state.Failure(err)
	}
	machine := a.host()
	machine.BeforeFormat = invalidate
	entry := diskEntry{isNew: isNewEntry(a.env, storage), optional: storage.Optional}
	history := host.History{
		MayBeWorkloads: mayBeWorkloads(a.env, entry, hasCredentials(a.env)),
		HadDisk:        a.env.OnDisk[mountPoint],
	}
	outcome, err := machine.Mount(ctx, storage, history)
	if err != nil {
		return engine.Failed, err
	}
	onDisk := outcome != host.NoDisk
	if hasMoved(a.env, storage, onDisk) {
		if err := invalidate(); err != nil {
			return engine.Failed, err
		}
	}
	if err := a.env.KeepOnDisk(mountPoint, onDisk); err != nil || !onDisk {
		return result, state.Failure(err)
	}
	return result, a.keepSettings(outcome == host.Created)
}

// hasMoved reports whether a mount point has changed between a disk and a plain directory.
func hasMoved(env *Env, storage config.Storage, onDisk bool) bool {
	if isNewEntry(env, storage) {
		return onDisk
	}
	wasOnDisk, known := env.OnDisk[string(storage.Mount)] // format 1 did not record it
	return known && wasOnDisk != onDisk
}

// diskEntry is an entry of host.storage, or host.swap.
type diskEntry struct {
	// isNew is set if no earlier run has applied it.
	isNew    bool
	optional bool
}

// mayBeWorkloads reports whether a blank disk may belong to a workload, so that an entry must not take it.
// Once a node may have workloads, only a person can say that it does not.
func mayBeWorkloads(env *Env, entry diskEntry, hasCredentials bool) bool {
	// Without a join of ours, the kubelet's credentials may have come with the image. So they spare a new entry.
	joinedByOthers := hasCredentials && !entry.isNew
	switch {
	case !env.EverReady && !env.JoinStarted && !joinedByOthers:
		return false
	case entry.isNew:
		loadedByHand := env.EverReady && env.JustLoaded // such a node never loads a config by itself
		return !env.Retried && !loadedByHand
	case entry.optional:
		return true
	default:
		return !env.Retried
	}
}

// hasCredentials reports whether the kubelet has credentials, so that the cluster may have attached volumes.
func hasCredentials(env *Env) bool {
	_, err := os.Stat(env.NodeKubeconfig())
	return err == nil
}

// isNewEntry reports whether no earlier run has applied an entry.
func isNewEntry(env *Env, storage config.Storage) bool {
	_, known := env.OnDisk[string(storage.Mount)]
	_, knownFromFormat1 := env.Has[storageSetting(storage)]
	return !known && !knownFromFormat1
}

const swapSetting = "host.swap"

func swapStep(env *Env, swap config.Swap) *Step {
	place := swap.Device + string(swap.File)
	size := fmt.Sprint(int64(swap.Size), swap.Ratio, int64(swap.Min), int64(swap.Max))
	value := fields{"place": place, "size": size}.digest()
	return &Step{
		Label:     engine.Label{Phase: hostPhase, Name: "swap"},
		Summary:   "swap to " + place,
		Key:       "swap",
		Value:     value,
		EveryBoot: true,
		Settings:  state.Settings{swapSetting: {Digest: value, Boot: env.BootID}},
		identity:  swap.Identity(),
		getsEnv:   true,
		reason:    bootstrap.HostSetupFailed,
		run: func(ctx context.Context, a *attempt) (engine.Result, error) {
			_, hadSwap := env.Has[swapSetting]
			entry := diskEntry{isNew: !hadSwap}
			outcome, err := a.host().Swap(ctx, swap, mayBeWorkloads(env, entry, hasCredentials(env)))
			if err != nil {
				return engine.Failed, err
			}
			return done(a.keepSettings(outcome == host.Created))
		},
	}
}

func diskChecks(env *Env) []Check {
	var checks []Check
	for _, storage := range config.Applying(env.Config.Host.Storage) {
		for _, device := range storage.Devices {
			if !storage.Optional && strings.HasPrefix(device, "/") {
				checks = append(checks, needDisk(env, device))
			}
		}
		checks = append(checks, needPrograms(env, "wipefs", "mkfs."+host.FilesystemOf(storage))...)
		if len(storage.Devices) > 1 && storage.Filesystem != "btrfs" {
			checks = append(checks, needPrograms(env, "mdadm")...)
		}
	}
	if swap := env.Config.Host.Swap; swap != nil && !swap.Skipped() {
		checks = append(checks, needPrograms(env, "mkswap", "swapon")...)
	}
	return checks
}

func needDisk(env *Env, device string) Check {
	return Check{"disk " + device, bootstrap.HostSetupFailed, func(context.Context) (string, error) {
		path, err := hostOf(env, program.Runner{Root: env.Root}).FindDisk(device)
		if path != device {
			return "is attached as " + path, err
		}
		return "is attached", err
	}}
}
