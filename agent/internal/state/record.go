// Package state keeps what a node must remember across crashes and boots.
//
// The journal decides. One of its lines changes the record, the steps, the last
// Status and the queued reports together, so no crash leaves them at odds.
// config.json holds what is too large for that, under ids that the journal names.
package state

import (
	"cmp"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/policy"
)

// Record is what is known of the node as a whole. Package lifecycle computes the next one.
type Record struct {
	// State is empty until the first run.
	State   bootstrap.State `json:"state,omitempty"`
	Started bootstrap.Time  `json:"started,omitzero"`
	// Finished is set once that run has ended as ready or failed.
	Finished bootstrap.Time `json:"finished,omitzero"`
	// Busy is set from the start of a run or an update to its end. Whoever finds it set follows a crash.
	Busy bool `json:"busy,omitempty"`

	// ByTick marks a run that a tick has taken up. No unit restarts that, so the next tick does.
	ByTick bool `json:"by-tick,omitempty"`

	// Boot is the boot of the last run.
	Boot string `json:"boot,omitempty"`
	// Pretended counts the reboots that a trial under a root left out.
	Pretended int `json:"pretended,omitempty"`
	// RebootDue is set from the moment a step asks for a reboot until the next boot.
	RebootDue bool `json:"reboot-due,omitempty"`
	// EarlierBoot is the time of the last Status from before this boot.
	EarlierBoot bootstrap.Time `json:"earlier-boot,omitzero"`

	// Loaded is set once Config is a valid config that this bootstrap runs.
	Loaded bool `json:"loaded,omitempty"`
	// LastValid is the id of the config that was loaded last, while a later one has not loaded. A teardown goes by it.
	LastValid string `json:"last-valid,omitempty"`
	// LoadedOn is the boot on which it was loaded, and LoadedAt the start of that run.
	LoadedOn string         `json:"loaded-on,omitempty"`
	LoadedAt bootstrap.Time `json:"loaded-at,omitzero"`
	// Complete is set once the node has been ready with Config.
	Complete bool `json:"complete,omitempty"`
	// EverReady is never cleared.
	EverReady bool `json:"ever-ready,omitempty"`
	// JoinStarted is set before a join first runs, and never cleared. From then on the node may have workloads.
	JoinStarted bool `json:"join-started,omitempty"`

	// Sources, Config and Applied are ids in Configs. Applied is the config of the last update that succeeded.
	Sources string `json:"sources,omitempty"`
	Config  string `json:"config,omitempty"`
	Applied string `json:"applied,omitempty"`
	Update  Update `json:"update,omitzero"`

	// Generation counts the configs that have come into force. The ledger knows an update by the number after it.
	Generation int `json:"generation,omitempty"`
	// Earlier holds the digests of the last configs that were in force before the present one.
	Earlier []string `json:"earlier,omitempty"`

	Recovery Recovery `json:"recovery,omitzero"`
	// Termination is set from a teardown until the next run.
	Termination *bootstrap.Termination `json:"termination,omitempty"`

	// Tags are read once, so that a config means the same on every boot. The loader also notes missing ones here.
	Tags map[string]string `json:"tags,omitempty"`
	// Signed holds what each source has had of signed documents, by a hash of its URL. None older is taken from there.
	Signed  map[string]policy.History `json:"signed,omitempty"`
	Machine Machine                   `json:"machine,omitzero"`
	// Settings are those that the machine has, whatever a later config says.
	Settings Settings `json:"settings,omitempty"`
	// OnDisk says for each mount point of host.storage whether it last had a disk, and not a plain directory.
	OnDisk map[string]bool `json:"on-disk,omitempty"`
	// Marked holds the keys of steps that have work to do, such as a restart, each with the boot on which that came up.
	Marked map[string]string `json:"marked,omitempty"`
	// KubeletName is the name of this machine's Node, where that has turned out not to be the config's node.name.
	KubeletName string `json:"kubelet-name,omitempty"`
	// Format1 is set until the steps of a state of format 1 have been given their keys.
	Format1 *Format1 `json:"format-1,omitempty"`
}

// MarkedOn returns the keys that were marked on a boot. A later boot has started all units anew.
func (r Record) MarkedOn(boot string) []string {
	var keys []string
	for key, markedOn := range r.Marked {
		if markedOn == boot {
			keys = append(keys, key)
		}
	}
	return keys
}

// Update is what is known of updates since the bootstrap.
type Update struct {
	// Attempted is the digest of the config that was tried last. Without it, that is the bootstrap's.
	Attempted string            `json:"attempted,omitempty"`
	Last      *bootstrap.Update `json:"last,omitempty"`
	// Waiting is a change that update.spread holds back.
	Waiting *bootstrap.Update `json:"waiting,omitempty"`
	// Rejected is a config that cannot be fetched or is invalid.
	Rejected *bootstrap.Update `json:"rejected,omitempty"`
	// RollsBack is set while Last is to be undone should it fail. Rollbacks counts the attempts at that.
	RollsBack bool `json:"rolls-back,omitempty"`
	Rollbacks int  `json:"rollbacks,omitempty"`
	// OverLeftovers is set if Last began on files that an earlier failed update had left, and that no undo brings back.
	OverLeftovers bool `json:"over-leftovers,omitempty"`
}

// Shown is what the Status says of updates.
func (u Update) Shown() *bootstrap.Update {
	shown := cmp.Or(u.Rejected, u.Waiting, u.Last)
	if shown == nil || u.Last == nil {
		return shown
	}
	withKeys := *shown
	withKeys.NotApplied = u.Last.NotApplied
	return &withKeys
}

// Recovery is what is known of a row of failures that the timer follows up.
type Recovery struct {
	Policy RecoveryPolicy `json:"policy,omitzero"`
	// Since is the time of the first failure.
	Since bootstrap.Time `json:"since,omitzero"`
	// RetryAt is set from a failure until the next try begins.
	RetryAt bootstrap.Time `json:"retry-at,omitzero"`
	// Digest is that of the config that has failed. It is empty for one that did not load.
	Digest string `json:"digest,omitempty"`
	// PowerOffDue is set once the last try has failed, if the policy says so.
	PowerOffDue bool `json:"power-off-due,omitempty"`
}

// RecoveryPolicy is the config's recovery. It is zero for none.
type RecoveryPolicy struct {
	Every    time.Duration `json:"every-ns"`
	For      time.Duration `json:"for-ns"`
	PowerOff bool          `json:"power-off,omitempty"`
}

// Machine stands in for the metadata service while that is out.
type Machine struct {
	Cloud string `json:"cloud"`
	Facts Facts  `json:"facts"`
	// Firmware is the machine's UUID, where DMI has one.
	Firmware string `json:"firmware,omitempty"`
}

// Facts has the fields of cloud.Facts.
type Facts struct {
	ID       string `json:"id"`
	Type     string `json:"type,omitempty"`
	Zone     string `json:"zone,omitempty"`
	Region   string `json:"region,omitempty"`
	Address  string `json:"address,omitempty"`
	Hostname string `json:"hostname,omitempty"`
	Name     string `json:"name,omitempty"`
	Account  string `json:"account,omitempty"`
	Group    string `json:"group,omitempty"`
	Image    string `json:"image,omitempty"`
	Market   string `json:"market,omitempty"`
}

// Settings holds what a step can set only once, such as the kubelet's flags at a join.
// Each name is a config key, followed by a space and an entry's name where that key is a list.
type Settings map[string]Setting

// Setting is the digest of a value. It is empty for a value that is not set.
type Setting struct {
	Digest string `json:"digest,omitempty"`
	// Boot is set for one that lapses at a reboot unless its step runs again. It is the last boot on which that ran.
	Boot string `json:"boot,omitempty"`
}

// Step is what is known of one step.
type Step struct {
	// Key is the fingerprint of an action, or the key of a resource.
	Key string `json:"key"`
	// Value is the digest of what a resource is to be. An action has none.
	Value string `json:"value,omitempty"`
	Areas []Area `json:"areas,omitempty"`
	// Once marks an action that must not run again, even if it leaves the config and comes back.
	Once bool `json:"once,omitempty"`
	// ID is the id under which it last ran, and so the name of its log.
	ID   string `json:"id,omitempty"`
	Boot string `json:"boot,omitempty"`

	Done bool `json:"done,omitempty"`
	// Warned is set beside Done for a step that has failed, and was allowed to.
	Warned bool `json:"warned,omitempty"`
	// Reason and Message are those of that failure.
	Reason  bootstrap.Reason `json:"reason,omitempty"`
	Message string           `json:"message,omitempty"`
	// Outputs are the values that a finished script has left for later steps.
	Outputs map[string]string `json:"outputs,omitempty"`
	// Unsynced is set on a finished step until its writes are known to be on disk.
	Unsynced bool `json:"unsynced,omitempty"`
	// Redo is set on a step that had finished, but whose writes a power cut may have lost.
	Redo bool `json:"redo,omitempty"`

	Starts     int            `json:"starts,omitempty"`
	Attempts   int            `json:"attempts,omitempty"`
	Started    bootstrap.Time `json:"started,omitzero"`
	DurationMS int64          `json:"duration-ms,omitempty"`
	// Trace is set while a process of the step may be running.
	Trace actions.Trace `json:"trace,omitzero"`
}

// Steps holds the records of steps by their keys.
type Steps map[string]Step

// Area is a path that a resource writes.
type Area struct {
	Path string `json:"path"`
	// Tree is set if it may write anything beneath Path, as an archive does.
	Tree bool `json:"tree,omitempty"`
}

// Overlaps reports whether two areas may have a file in common.
func (a Area) Overlaps(b Area) bool { return a.Path == b.Path || a.holds(b) || b.holds(a) }

func (a Area) holds(b Area) bool {
	return a.Tree && strings.HasPrefix(b.Path, strings.TrimSuffix(a.Path, "/")+"/")
}

// Outbox holds the reports that receivers have not had yet, by the receivers' keys.
type Outbox struct {
	Queued map[string]Report `json:"queued,omitempty"`
	// Answered holds the last dedup key that each receiver has had its answer to.
	Answered map[string]string `json:"answered,omitempty"`
	// Repeated holds when a receiver was last sent the last Status again.
	Repeated map[string]bootstrap.Time `json:"repeated,omitempty"`
}

// Report is a queued report.
type Report struct {
	// Status is nil where the receiver is to get the journal's last one.
	Status *bootstrap.Status `json:"status,omitempty"`
	// ResendUntil keeps it queued even after a delivery, while an earlier request may still overwrite that.
	ResendUntil bootstrap.Time `json:"resend-until,omitzero"`
	// Delivered is set while it is queued only for that reason.
	Delivered bool `json:"delivered,omitempty"`
}
