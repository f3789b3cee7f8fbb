package actions

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"iter"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Trace finds the processes of a script again, after the program that started
// it has died. It means nothing on another boot.
type Trace struct {
	// Mark is in the script's environment, for when the caller died before it learned PID.
	Mark string `json:"mark"`
	// PID leads the process group. Start tells it from a later process with the same number.
	PID   int    `json:"pid,omitempty"`
	Start uint64 `json:"start,omitempty"`
}

func newTrace() Trace { return Trace{Mark: rand.Text()} }

func (t Trace) variable() string { return "NODEBOOT_TRACE=" + t.Mark }

func (t *Trace) identify(pid int) {
	if p, ok := inspect(pid); ok {
		t.PID, t.Start = pid, p.start
	}
}

// End kills what is left of the script's process group, and waits until it is gone.
func (t Trace) End() {
	if t.PID != 0 {
		// The kernel gives out no number again while a group still has it.
		if leader, ok := inspect(t.PID); !ok || leader.start == t.Start {
			endGroup(t.PID, 0)
		}
		return
	}
	for p := range processes() {
		environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", p.pid))
		if t.Mark != "" && bytes.Contains(environment, []byte(t.variable())) {
			endGroup(p.group, 0)
		}
	}
}

// endGroup asks a process group to end, and kills it after grace.
func endGroup(group int, grace time.Duration) {
	if group <= 1 || group == syscall.Getpgrp() {
		return
	}
	if grace > 0 {
		_ = syscall.Kill(-group, syscall.SIGTERM)
		_ = syscall.Kill(-group, syscall.SIGCONT)
	}
	start := time.Now()
	pause := time.Millisecond
	for groupAlive(group) && time.Since(start) < grace+termGrace {
		if time.Since(start) >= grace {
			_ = syscall.Kill(-group, syscall.SIGKILL)
		}
		time.Sleep(pause)
		pause = min(2*pause, 50*time.Millisecond)
	}
}

func groupAlive(group int) bool {
	if syscall.Kill(-group, 0) != nil {
		return false
	}
	for p := range processes() {
		if p.group == group && !p.zombie {
			return true
		}
	}
	return false
}

// groupBusy reports whether a process of a group runs, or waits for the processor or a disk.
func groupBusy(group int) bool {
	for p := range processes() {
		if p.group == group && p.busy {
			return true
		}
	}
	return false
}

type process struct {
	pid, group int
	start      uint64
	zombie     bool
	busy       bool
}

func processes() iter.Seq[process] {
	return func(yield func(process) bool) {
		entries, _ := os.ReadDir("/proc")
		for _, entry := range entries {
			pid, _ := strconv.Atoi(entry.Name())
			if p, ok := inspect(pid); ok && !yield(p) {
				return
			}
		}
	}
}

// inspect reads /proc/PID/stat, whose fields follow a name that may hold anything.
func inspect(pid int) (process, bool) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if err != nil || len(fields) < 20 {
		return process{}, false
	}
	p := process{pid: pid, zombie: fields[0] == "Z", busy: fields[0] == "R" || fields[0] == "D"}
	p.group, _ = strconv.Atoi(fields[2])
	p.start, _ = strconv.ParseUint(fields[19], 10, 64)
	return p, true
}
