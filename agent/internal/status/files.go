// Package status is the one observer of a run. It turns the engine's events
// into the Status, the log of events, the error file and log lines.
package status

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/disk"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// ErrNoStatus says that nodeboot has not run on this machine.
var ErrNoStatus = errors.New("nodeboot has not run on this machine yet")

// emptyStatusError is as good as no Status: whoever waits for one goes on waiting.
type emptyStatusError struct{ path string }

func (e emptyStatusError) Error() string {
	return e.path + " is empty, as after a power cut; the next run or update writes it again"
}

func (emptyStatusError) Is(target error) bool { return target == ErrNoStatus }

// Files are what operators read. None is synced, since the journal can restore them.
type Files struct {
	Disk disk.FS
	Root layout.Root

	eventsMu sync.Mutex
}

// ReadStatus reads status.json.
func (f *Files) ReadStatus() (bootstrap.Status, error) {
	var status bootstrap.Status
	path := f.Root.Path(layout.StatusFile)
	text, err := f.Disk.Read(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return status, ErrNoStatus
	case err != nil:
		return status, err
	case strings.Trim(string(text), "\x00") == "":
		return status, emptyStatusError{path}
	}
	if err := json.Unmarshal(text, &status); err != nil {
		return bootstrap.Status{}, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return status, nil
}

// WriteStatus replaces status.json.
func (f *Files) WriteStatus(status bootstrap.Status) error {
	text, err := json.Marshal(status)
	if err != nil {
		return err
	}
	return f.Disk.Write(f.Root.Path(layout.StatusFile), append(text, '\n'), 0o644)
}

// WriteResult writes or removes the error file. The Status goes last, since waiters act on it.
func (f *Files) WriteResult(status bootstrap.Status) error {
	_ = f.Disk.MakeDirs() // if it matters, a write fails
	path := f.Root.Path(layout.ErrorFile)
	var err error
	if failure := status.Failure(); failure != nil {
		err = f.Disk.Write(path, failure.Line(), 0o644)
	} else {
		err = f.Disk.Remove(path)
	}
	return errors.Join(err, f.WriteStatus(status))
}

// HasErrorFileOf reports whether the error file is the one that goes with a Status.
func (f *Files) HasErrorFileOf(status bootstrap.Status) bool {
	text, err := f.Disk.Read(f.Root.Path(layout.ErrorFile))
	if status.Failure() == nil {
		return err != nil || status.State == bootstrap.Running // it stays while the node is tried again
	}
	return string(text) == string(status.Failure().Line())
}

// appendEvent adds to the log of events. An event that a full disk has no room for is dropped whole.
func (f *Files) appendEvent(event bootstrap.Event) {
	f.eventsMu.Lock()
	defer f.eventsMu.Unlock()
	file, err := f.Disk.Open(f.Root.Path(layout.EventsFile), 0o644)
	if err != nil {
		return
	}
	defer file.Close()
	size, err := file.Size()
	if err != nil {
		return
	}
	if _, err := file.WriteAt(event.Line(), size); err != nil {
		_ = file.Truncate(size)
	}
}

// writeConsole writes a failure where a cloud keeps it after the machine is gone.
func (f *Files) writeConsole(event bootstrap.Event) {
	const flags = os.O_WRONLY | os.O_APPEND | syscall.O_NOCTTY | syscall.O_NONBLOCK
	console, err := os.OpenFile(f.Root.Path("/dev/console"), flags, 0)
	if err != nil {
		return
	}
	defer console.Close()
	_ = console.SetWriteDeadline(time.Now().Add(time.Second)) // a serial line may be stuck
	line := strings.TrimSpace(printable.Text(string(event.Line())))
	fmt.Fprintf(console, "\nnodeboot: %s: %s\nnodeboot: %s\n", event.Detail.Reason, printable.Line(event.Message), line)
}
