// Package layout names the places on a node that nodeboot reads and writes.
package layout

import (
	"errors"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
)

// The paths, before they are put under a Root.
const (
	// ImageDir is what the image says for itself. A policy takes its documents without a signature.
	ImageDir  = "/etc/nodeboot"
	ConfigDir = ImageDir + "/config.d"
	Policy    = ImageDir + "/policy.yaml"

	RunDir   = "/run/nodeboot"
	LockFile = RunDir + "/lock"
	// TeardownLock is taken before LockFile, so that one teardown does not stop another.
	TeardownLock = RunDir + "/teardown-lock"
	// UnitMark holds the outcome that systemd was last told of. TickMark is there while ticks cannot work.
	UnitMark = RunDir + "/unit-outcome"
	TickMark = RunDir + "/tick-failed"

	StateDir     = "/var/lib/nodeboot"
	Journal      = StateDir + "/journal.jsonl"
	SavedConfig  = StateDir + "/config.json"
	Outbox       = StateDir + "/outbox.json" // only in format 1
	Kubeconfig   = StateDir + "/kubeconfig"
	Downloads    = StateDir + "/downloads"
	Preterminate = StateDir + "/preterminate"
	Ledger       = StateDir + "/files.jsonl"
	MetricsList  = StateDir + "/metrics-files.json"
	// Backups are outside the state, which holds no secret.
	Backups         = StateDir + "-backups"
	BackupsInMemory = RunDir + "/backups"
	// WorkDir is outside the state, since other users must be able to enter it. WorkLink leads into it.
	WorkDir  = StateDir + "-work"
	WorkLink = StateDir + "/work"

	LogDir     = "/var/log/nodeboot"
	StatusFile = LogDir + "/status.json"
	ErrorFile  = LogDir + "/bootstrap_error.json"
	EventsFile = LogDir + "/events.jsonl"
	StepLogs   = LogDir + "/steps"
	// FailedUpdateLog is the output of the step that has failed the last update to be rolled back.
	FailedUpdateLog = LogDir + "/failed-update.log"
)

// Root is the directory that stands for "/". The empty Root is the machine's own.
type Root string

// NewRoot returns the Root for a directory that a user named.
func NewRoot(dir string) (Root, error) {
	if dir == "" {
		return "", nil
	}
	abs, err := filepath.Abs(dir)
	return Root(strings.TrimSuffix(abs, "/")), err
}

// Confined reports whether this is a trial under a directory, which must leave the machine alone.
func (r Root) Confined() bool { return r != "" }

// Path puts an absolute path under the root.
func (r Root) Path(elem ...string) string {
	return filepath.Join(string(r), filepath.Join("/", filepath.Join(elem...)))
}

// Find locates a file that is only read: under the root if it is there, else where path says.
func (r Root) Find(path string) string {
	if _, err := os.Lstat(r.Path(path)); err == nil {
		return r.Path(path)
	}
	return path
}

// StepLog is the file that holds the output of a step.
func (r Root) StepLog(id string) string {
	return r.Path(StepLogs, strings.ReplaceAll(id, "/", "-")+".log")
}

// BootID identifies the running boot.
func (r Root) BootID() string {
	id, _ := os.ReadFile(r.Find("/proc/sys/kernel/random/boot_id")) // without /proc, all boots are one
	return strings.TrimSpace(string(id))
}

// MakeDirs creates the directories for state and logs.
func (r Root) MakeDirs() error {
	return errors.Join(r.makeDir(StateDir, 0o700), r.MakeOperatorDir(LogDir))
}

// MakeOperatorDir creates a directory that root and the group adm may read.
func (r Root) MakeOperatorDir(path string) error {
	if _, err := os.Stat(r.Path(path)); err == nil {
		return nil // an administrator may have chosen other rights
	}
	if err := r.makeDir(path, 0o750); err != nil {
		return err
	}
	if adm, err := user.LookupGroup("adm"); err == nil {
		gid, _ := strconv.Atoi(adm.Gid)
		_ = os.Chown(r.Path(path), -1, gid) // only root may; others keep their own group
	}
	return nil
}

func (r Root) makeDir(path string, mode fs.FileMode) error {
	if err := atomicfile.MakeDirs(filepath.Dir(r.Path(path)), atomicfile.Unchanged); err != nil {
		return err
	}
	if err := os.MkdirAll(r.Path(path), mode); err != nil {
		return err
	}
	return os.Chmod(r.Path(path), mode)
}
