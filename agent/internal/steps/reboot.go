package steps

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	// shutdownNote is where logind notes what "shutdown -r +1" has scheduled.
	shutdownNote = "/run/systemd/shutdown/scheduled"
	// imminent tells a script's reboot from one for the night, such as that of unattended-upgrades.
	imminent = time.Hour
)

// rebootWatch finds a reboot that has been scheduled since a step's first attempt.
type rebootWatch struct {
	started   sync.Once
	before    string
	takenOver bool
}

func (w *rebootWatch) start(env *Env) {
	w.started.Do(func() { w.before = readShutdownNote(env) })
}

func readShutdownNote(env *Env) string {
	note, _ := env.Disk.Read(env.Root.Path(shutdownNote)) // mostly there is none
	return string(note)
}

// scheduled returns the time of the reboot, or zero.
func (w *rebootWatch) scheduled(env *Env) time.Time {
	note := readShutdownNote(env)
	lines := strings.Split(note, "\n")
	isReboot := slices.Contains(lines, "MODE=reboot") || slices.Contains(lines, "MODE=kexec")
	if note == w.before || !isReboot {
		return time.Time{}
	}
	var microseconds int64
	for _, line := range lines {
		if digits, isTime := strings.CutPrefix(line, "USEC="); isTime {
			microseconds, _ = strconv.ParseInt(digits, 10, 64) // without a time, it counts as due
		}
	}
	return time.UnixMicro(microseconds)
}

// takeOver reports whether an imminent reboot has been scheduled, in this attempt or an earlier one.
// It cancels that, or it could cut off the steps beside this one.
func (w *rebootWatch) takeOver(ctx context.Context, a *attempt) bool {
	if at := w.scheduled(a.env); !at.IsZero() && time.Until(at) < imminent {
		a.note("a reboot has been scheduled, so nodeboot does it before the next step")
		_, _ = a.runner(nil).Output(ctx, "shutdown", "-c")
		w.takenOver = true
	}
	return w.takenOver
}
