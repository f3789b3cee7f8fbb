package steps

import (
	"cmp"
	"context"
	"errors"
	"net"
	"path"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/host"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
)

// mountKind mounts the filesystems of host.mounts, on every boot.
//
// The setting of a mount point is the line of fstab by which it was last mounted. An update changes
// fstab at once, but disturbs no mount, so the setting can stay behind until the next boot.
var mountKind = kind{
	steps:  mountSteps,
	checks: mountChecks,
	undo: func(ctx context.Context, runner program.Runner) error {
		return host.UnmountAll(ctx, host.Host{Runner: runner})
	},
	leftovers: func(runner program.Runner) []string { return host.DescribeUnmounts(runner.Root) },
}

const (
	mountsKey = "host.mounts"
	// remoteMountRetries covers a server, or its name, that comes up a moment after the node.
	remoteMountRetries = 2
)

func mountSteps(env *Env) []*Step {
	var wanted []string
	for _, m := range config.Applying(env.Config.Host.Mounts) {
		wanted = append(wanted, string(m.Path))
	}
	var steps []*Step
	for _, path := range slices.Backward(droppedEntries(env, mountsKey, wanted)) {
		step := mountStep(env, path, nil)
		step.Name = "remove " + step.Name
		step.Summary = "remove what an earlier config has mounted"
		steps = append(steps, step)
	}
	for _, m := range env.Config.Host.Mounts {
		step := mountStep(env, string(m.Path), &m)
		step.Summary = "mount " + m.Source
		if host.IsRemote(m) {
			step.retry = retrying(remoteMountRetries, nil)
		}
		steps = append(steps, applying(m.Conditional, step))
	}
	return steps
}

// mountStep makes a mount point as an entry has it, or with nil a plain directory.
func mountStep(env *Env, path string, entry *config.Mount) *Step {
	m := mounter{path: path, entry: entry}
	if entry != nil {
		m.line = host.FstabLine(*entry)
	}
	return &Step{
		Label:      engine.Label{Phase: hostPhase, Name: "mount " + path},
		Key:        "mount " + path,
		Value:      cmp.Or(lineDigest(m.line), "removed"),
		EveryBoot:  true,
		Settings:   m.setting(lineDigest(m.line), env.BootID),
		identity:   "mount " + path,
		reason:     bootstrap.HostSetupFailed,
		mountPoint: path,
		run:        m.run,
	}
}

func lineDigest(line string) string { return fields{"line": line}.digest() }

// placeMounts moves the files that a mount would hide behind the mounts, with the later ones that override them.
// All other files stay before. So a file can be on a mount, or hold the credentials for one.
func placeMounts(steps []*Step) []*Step {
	var hidden []state.Area
	end := 0
	for i, step := range steps {
		if step.mountPoint != "" {
			hidden = append(hidden, state.Area{Path: step.mountPoint, Tree: true})
			end = i + 1
		}
	}
	var before, behind []*Step
	for _, step := range steps[:end] {
		if overlap(step.Areas, hidden) {
			hidden = append(hidden, step.Areas...)
			behind = append(behind, step)
		} else {
			before = append(before, step)
		}
	}
	return slices.Concat(before, behind, steps[end:])
}

// mountFacts are all that the decision on a mount point goes by. Each line of fstab is given as its digest.
type mountFacts struct {
	// wanted is "" for an entry that has left the config.
	wanted string
	// isMounted says that something is there, and mountedBy is our line for that, if it is ours.
	isMounted bool
	mountedBy string
	// hasWantedSource says that what is mounted has the entry's source.
	hasWantedSource bool
	hasOtherLine    bool
	hasFiles        bool
	isUpdate        bool
	everReady       bool
}

type mountAction string

const (
	keepMount    mountAction = "keep"
	mountNow     mountAction = "mount"
	replaceMount mountAction = "unmount first"
	atNextBoot   mountAction = "at the next boot"
	refuseMount  mountAction = "refuse"
)

// planMount unmounts only what nodeboot has mounted, and only on a node that has never had work.
// An update hides no files either.
func planMount(f mountFacts) mountAction {
	switch {
	case f.hasOtherLine && f.wanted == "":
		return keepMount
	case f.hasOtherLine:
		return refuseMount
	case f.isMounted:
		return planOverMount(f)
	case f.wanted == "":
		return keepMount
	case f.hasFiles && f.isUpdate:
		return atNextBoot
	}
	return mountNow
}

// planOverMount is planMount where something is mounted.
func planOverMount(f mountFacts) mountAction {
	isForeign := f.mountedBy == ""
	switch {
	case isForeign && f.wanted != "" && !f.hasWantedSource:
		return refuseMount
	case isForeign || f.mountedBy == f.wanted:
		return keepMount
	case f.everReady || f.isUpdate:
		return atNextBoot
	}
	return replaceMount
}

// mounter carries out planMount.
type mounter struct {
	path string
	// entry and line are not set for one that has left the config.
	entry *config.Mount
	line  string
}

func (m mounter) setting(digest, boot string) state.Settings {
	return state.Settings{mountsKey + " " + m.path: {Digest: digest, Boot: boot}}
}

func (m mounter) facts(env *Env, found host.MountState, had state.Setting) mountFacts {
	facts := mountFacts{
		wanted:          lineDigest(m.line),
		isMounted:       found.Source != "",
		mountedBy:       lineDigest(found.Line), // systemd has gone by that at the start of this boot
		hasWantedSource: m.entry != nil && path.Clean(found.Source) == path.Clean(m.entry.Source),
		hasOtherLine:    found.HasOtherLine,
		hasFiles:        found.HasFiles,
		isUpdate:        env.IsUpdate,
		everReady:       env.EverReady,
	}
	if had.Boot == env.BootID && had.Digest != "" {
		facts.mountedBy = had.Digest
	}
	return facts
}

func (m mounter) run(ctx context.Context, a *attempt) (engine.Result, error) {
	env := a.env
	point := host.MountPoint{Host: a.host(), Path: m.path}
	found := point.Inspect()
	had, known := env.Has[mountsKey+" "+m.path]
	facts := m.facts(env, found, had)
	action := planMount(facts)
	if action == refuseMount {
		return engine.Failed, bootstrap.Failf(bootstrap.HostSetupFailed, "%s", whyNotMounted(found)).
			WithHint("Take it out of the image's /etc/fstab and cloud-init's mounts, or out of host.mounts.")
	}
	if !known { // so that a later config removes the line, whatever becomes of this attempt
		if err := env.KeepSettings(m.setting("", ""), true); err != nil {
			return engine.Failed, state.Failure(err)
		}
	}
	if action == atNextBoot {
		return done(m.postpone(ctx, a, point, facts))
	}
	if err := m.apply(ctx, point, action, found); err != nil {
		return engine.Failed, err
	}
	// The files beneath it were written to another filesystem, or to memory on an earlier boot.
	isInMemory := m.entry != nil && (m.entry.Type == "tmpfs" || m.entry.Type == "ramfs")
	result := engine.Done
	if had.Digest != facts.wanted || isInMemory && had.Boot != env.BootID {
		lost, err := env.Invalidate(state.Area{Path: m.path, Tree: true})
		if err != nil {
			return engine.Failed, state.Failure(err)
		}
		if lost {
			result = engine.DoneThenReplan
		}
	}
	return result, a.keepSettings(true)
}

func whyNotMounted(found host.MountState) string {
	if found.HasOtherLine {
		return "/etc/fstab has a line for it that is not from host.mounts"
	}
	return found.Source + " is mounted there already"
}

func (m mounter) postpone(ctx context.Context, a *attempt, point host.MountPoint, facts mountFacts) error {
	why := m.path + " is in use"
	if !facts.isMounted {
		why = m.path + " has files that a mount would hide"
		facts.mountedBy = ""
	}
	a.Emit(engine.Warning{Step: a.step.Label, Message: why + ", so this change takes effect at the next boot"})
	if err := a.env.KeepSettings(m.setting(facts.mountedBy, a.env.BootID), true); err != nil {
		return state.Failure(err)
	}
	return point.SetLine(ctx, m.line)
}

func (m mounter) apply(ctx context.Context, point host.MountPoint, action mountAction, found host.MountState) error {
	if action == replaceMount {
		if err := point.Unmount(ctx); err != nil {
			return err
		}
	}
	if err := point.SetLine(ctx, m.line); err != nil || m.entry == nil || action == keepMount {
		return err
	}
	err := point.Mount(ctx, *m.entry)
	if err != nil && ctx.Err() == nil {
		return errors.Join(err, point.SetLine(ctx, found.Line)) // later boots must not wait for what does not mount
	}
	return err
}

func mountChecks(env *Env) []Check {
	var checks []Check
	for _, m := range config.Applying(env.Config.Host.Mounts) {
		if slices.Contains(host.RemoteTypes, m.Type) {
			checks = append(checks, needPrograms(env, "mount."+m.Type)...)
		}
		server, _, isExport := strings.Cut(m.Source, ":/")
		if isExport && strings.HasPrefix(m.Type, "nfs") {
			address := net.JoinHostPort(strings.Trim(server, "[]"), nfsPort(m.Options))
			reach := func(ctx context.Context) (string, error) {
				return "accepts connections", env.Transport.Reach(ctx, address)
			}
			checks = append(checks, Check{"NFS server " + address, bootstrap.HostSetupFailed, reach})
		}
	}
	return checks
}

func nfsPort(options string) string {
	for option := range strings.SplitSeq(options, ",") {
		if port, isPort := strings.CutPrefix(option, "port="); isPort {
			return port
		}
	}
	return "2049"
}
