//go:build faults

package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

// The fault campaign. Run it with make faults, which gives it root's mounts in a namespace of its own.

var seed = flag.Uint64("seed", 1, "decides when the kills come")

func size(short, full int) int {
	if testing.Short() {
		return short
	}
	return full
}

func TestFaultKills(t *testing.T) {
	// The lock finds an attempt that overlaps another.
	const script = `exec 9>$DIR/lock; flock -n 9 || echo overlap >>$TRACE; ` +
		`echo start$1 >>$TRACE; sleep 0.004; echo end$1 >>$TRACE`
	n := newTrial(t, `actions:
  preinstall: [{script: s3://boot/s, args: [0]}, {run: '`+script+`', args: [1]}]
  postinstall: [{script: "@ORIGIN@/s", args: [2]}, {script: s3://boot/s, args: [3]}]`)
	n.Put("s", []byte(script))
	began := time.Now()
	n.exits(0, "run")
	span := time.Since(began) // a kill comes at a random time within it
	random := rand.New(rand.NewPCG(*seed, 0))
	outcomes := map[string]int{}
	for boot := range size(60, 1000) {
		id := fmt.Sprint("i-", boot)
		n.Instance.SetID(id)
		must(t, os.WriteFile(n.dir+"/trace", nil, 0o644))
		recorded := map[int]int{} // how often each step had started when it was first seen to be recorded
		for range 1 + random.IntN(4) {
			run := n.start("run")
			time.Sleep(time.Duration(random.Int64N(int64(span))))
			_ = run.Process.Kill() // it may have exited already
			_ = run.Wait()
			// The span follows this machine's speed, so that a few kills come too late and most do not.
			if run.ProcessState.ExitCode() != -1 {
				span -= span / 10
				break
			}
			span += span / 50
			outcomes["kills"]++
			for step := range recordedSteps(n, id) {
				if _, known := recorded[step]; !known {
					recorded[step] = strings.Count(n.trace(), fmt.Sprint("start", step))
				}
			}
			checkWhole(n)
		}
		_ = n.start("run").Wait()
		checkWhole(n)
		outcomes[checkBoot(n, id, recorded)]++
	}
	t.Logf("seed %d: %v", *seed, outcomes)
	if want := size(60, 1000) / 2; outcomes["kills"] < want {
		t.Errorf("%d kills came in time, want at least %d to prove anything", outcomes["kills"], want)
	}
}

// recordedSteps counts the steps that the journal has as done. They finish in order.
func recordedSteps(n *trial, instance string) int {
	done := map[string]bool{}
	for line := range strings.Lines(n.read(layout.Journal)) {
		var record struct {
			Format   int
			Instance string
			Steps    []struct {
				Key  string
				Done bool
			}
		}
		_ = json.Unmarshal([]byte(line), &record) // a kill may have cut the last line short
		if record.Format != 0 && record.Instance != instance {
			return 0
		}
		for _, step := range record.Steps {
			if step.Done {
				done[step.Key] = true
			}
		}
	}
	return len(done)
}

func checkWhole(n *trial) {
	paths := []string{layout.StatusFile, layout.ErrorFile, layout.EventsFile, layout.SavedConfig, layout.Outbox}
	for _, path := range paths {
		content, err := os.ReadFile(n.root.Path(path))
		for line := range strings.Lines(string(content)) {
			if !json.Valid([]byte(line)) || !strings.HasSuffix(line, "\n") {
				n.t.Fatalf("%s is half written: %q", path, content)
			}
		}
		if err == nil && len(content) == 0 && path != layout.EventsFile {
			n.t.Fatalf("%s is empty", path)
		}
	}
}

func checkBoot(n *trial, id string, recorded map[int]int) string {
	trace := n.trace()
	status := n.status()
	for step, starts := range recorded {
		if strings.Count(trace, fmt.Sprint("start", step)) != starts {
			n.t.Fatalf("%s: step %d ran again after it was recorded: %s", id, step, trace)
		}
	}
	for step := 1; step < 4; step++ {
		before, _, started := strings.Cut(trace, fmt.Sprint("start", step))
		if started && !strings.HasSuffix(before, fmt.Sprint("end", step-1, " ")) {
			n.t.Fatalf("%s: step %d started before the one before it had ended: %s", id, step, trace)
		}
	}
	if strings.Contains(trace, "overlap") {
		n.t.Fatalf("%s: two attempts overlapped: %s", id, trace)
	}
	if status.State == bootstrap.Failed {
		return string(n.failed(bootstrap.TooManyRestarts).Detail.Reason)
	}
	n.reported(bootstrap.Ready)
	if status.InstanceID != id {
		n.t.Fatalf("the status is of %s, want %s: %s", status.InstanceID, id, trace)
	}
	if !strings.HasSuffix(trace, "end3") {
		n.t.Fatalf("%s: the trace is %q, want it to end with end3", id, trace)
	}
	return "ready"
}

// failsWithin runs nodeboot, and checks the controller's reason and the peak of its memory.
func failsWithin(n *trial, mib int, reason bootstrap.Reason, words ...string) {
	n.t.Helper()
	cmd := exec.CommandContext(n.t.Context(), "/usr/bin/time", "-q", "-f%M", "-o", n.dir+"/peak", "nodeboot", "run")
	cmd.Env = n.env
	cmd.Stderr = &n.output
	must(n.t, cmd.Start())
	n.wait(cmd, 1)
	peak, _ := os.ReadFile(n.dir + "/peak")
	kib, _ := strconv.Atoi(strings.TrimSpace(string(peak)))
	report := n.Controller.Latest("")
	contains(n.t, string(report.Body), append(words, `"reason":"`+string(reason)+`"`)...)
	if kib == 0 || kib > mib<<10 {
		n.t.Errorf("its peak memory was %d KiB, want 1 to %d", kib, mib<<10)
	}
}

func mountTmpfs(n *trial, path string, flags uintptr, options string) {
	must(n.t, os.MkdirAll(n.root.Path(path), 0o755))
	must(n.t, syscall.Mount("tmpfs", n.root.Path(path), "tmpfs", flags, options))
	n.t.Cleanup(func() { must(n.t, syscall.Unmount(n.root.Path(path), syscall.MNT_DETACH)) })
}

func TestFaultsOfTheMachine(t *testing.T) {
	step := func(keys string) string {
		return "timeout: 60s\nactions: {preinstall: [{" + keys + "}, {run: 'true'}]}"
	}
	small := func(n *trial) { mountTmpfs(n, "/var", 0, "size=1m") }
	for name, tc := range map[string]struct {
		keys    string
		prepare func(*trial)
		reason  bootstrap.Reason
		words   string
	}{
		"no room for a download": {
			keys:    step("script: s3://boot/big"),
			prepare: small,
			reason:  bootstrap.DiskFull,
			words:   "no space",
		},
		"a script fills the disk": {
			keys:    step("run: 'cat /dev/zero >full; true'"),
			prepare: small,
			reason:  bootstrap.DiskFull,
			words:   "no space",
		},
		"a disk that is full": {
			keys: step("run: 'true'"),
			prepare: func(n *trial) {
				small(n)
				_ = os.WriteFile(n.root.Path("/var/full"), make([]byte, 2<<20), 0o644)
			},
			reason: bootstrap.DiskFull,
			words:  "no space",
		},
		"a read-only disk": {
			keys:    step("run: 'true'"),
			prepare: func(n *trial) { mountTmpfs(n, "/", syscall.MS_RDONLY, "") },
			reason:  bootstrap.StateUnusable,
			words:   "read-only",
		},
		"noexec": {
			keys: step("run: 'true'"),
			prepare: func(n *trial) {
				mountTmpfs(n, "/var", syscall.MS_NOEXEC, "")
				contains(n.t, n.exits(1, "doctor"), "noexec")
			},
			reason: bootstrap.ScriptFailed,
			words:  "noexec",
		},
		"corrupt state": {
			prepare: func(n *trial) { n.write(layout.Journal, "\x00\x00\n") },
			reason:  bootstrap.StateUnusable,
			words:   "damaged",
		},
		"newer state": {
			prepare: func(n *trial) { n.write(layout.Journal, `{"format": 99}`) },
			reason:  bootstrap.StateUnusable,
			words:   "format 99",
		},
		"a gigabyte": {
			keys:   step("run: 'yes https://a/b?c | head -c " + fmt.Sprint(size(100, 1024)) + "M >&2; exit 1'"),
			reason: bootstrap.ScriptFailed,
			words:  "REDACTED",
		},
		"one long line": {
			keys:   step("run: 'head -c " + fmt.Sprint(size(100, 1024)) + "M /dev/zero; exit 1'"),
			reason: bootstrap.ScriptFailed,
			words:  "code 1",
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := newTrial(t, tc.keys)
			n.Put("big", make([]byte, 3<<20))
			if tc.prepare != nil {
				tc.prepare(n)
			}
			failsWithin(n, 64, tc.reason, tc.words)
		})
	}
}

func TestFaultOfAScriptThatForksWithoutEnd(t *testing.T) {
	parent := "/sys/fs/cgroup/pids"
	if _, err := os.Stat(parent); err != nil {
		parent = "/sys/fs/cgroup"
	}
	group, err := os.MkdirTemp(parent, "nodeboot-faults-")
	must(t, err)
	script := "echo $$ >" + group + "/cgroup.procs || exit; f() { f | f & sleep 60; }; f; sleep 60"
	n := newTrial(t, "actions: {preinstall: [{run: '"+script+"', timeout: 2s}]}")
	defer n.eventually("the cgroup to be empty", func() bool { return os.Remove(group) == nil })
	must(t, os.WriteFile(group+"/pids.max", []byte("100"), 0o644))
	failsWithin(n, 64, bootstrap.ScriptTimeout, "fork")
}

// Setting the clock would affect the whole machine. To a run that resumes, stored times that are far off look the same.
func TestFaultOfAClockThatJumps(t *testing.T) {
	for _, year := range []string{"1971", "2999"} {
		t.Run(year, func(t *testing.T) {
			n := newTrial(t, `timeout: 4s
actions: {preinstall: [{run: 'true', reboot: true}, {run: echo ran >>$TRACE}, {run: sleep 60}]}`)
			n.exits(3, "run")
			thisYear := time.Now().UTC().Format(`"2006-`)
			for _, path := range []string{layout.Journal, layout.StatusFile} {
				n.write(path, strings.ReplaceAll(n.read(path), thisYear, `"`+year+"-"))
			}
			failsWithin(n, 64, bootstrap.DeadlineExceeded, "script 3")
			n.ran("ran")
		})
	}
}

func TestFaultsOfServers(t *testing.T) {
	for fault, reason := range map[string]bootstrap.Reason{
		"stall": bootstrap.DeadlineExceeded,
		"hang":  bootstrap.DeadlineExceeded,
		"cut":   bootstrap.DownloadFailed,
		"reset": bootstrap.DownloadFailed,
		"429":   bootstrap.DownloadFailed,
		"503":   bootstrap.DownloadFailed,
	} {
		for path, source := range map[string]string{"/a": "@ORIGIN@/a", "/boot/a": "s3://boot/a"} {
			t.Run(fault+path, func(t *testing.T) {
				n := newTrial(t, "timeout: 3s\nactions: {preinstall: [{script: '"+source+"'}]}")
				n.Put("a", []byte("echo ran >>$TRACE\n#                                   "))
				n.Hook(path, world.Always(fault))
				failsWithin(n, 64, reason, "3s ran out")
				n.ran("")
			})
		}
	}
}

func TestFaultOfInputPastItsLimit(t *testing.T) {
	for name, input := range world.Oversized() {
		t.Run(name, func(t *testing.T) {
			n := newTrial(t, "")
			n.write("/etc/nodeboot/config.d/report.yaml", header+webhook)
			n.Instance.Set("user-data", input)
			failsWithin(n, 100, bootstrap.ConfigInvalid, "limit")
		})
	}
}

func TestFaultOfAFleetThatIsThrottled(t *testing.T) {
	n := newTrial(t, "")
	var (
		mu       sync.Mutex
		arrivals = map[string][]time.Time{}
		served   time.Time
	)
	// Each agent is refused four times, and after that S3 serves 50 requests a second.
	n.Hook("*", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.URL.Path == "/report" {
			next.ServeHTTP(w, r)
			return
		}
		mu.Lock()
		defer mu.Unlock()
		arrivals[r.URL.Path] = append(arrivals[r.URL.Path], time.Now())
		if len(arrivals[r.URL.Path]) <= 4 || time.Since(served) < 20*time.Millisecond {
			http.Error(w, "<Error><Code>SlowDown</Code></Error>", http.StatusServiceUnavailable)
			return
		}
		served = time.Now()
		fmt.Fprint(w, "true")
	})
	config := n.write("node.yaml", header+webhook+"actions: {preinstall: [{script: 's3://boot/$(instance.id)'}]}")
	n.env = append(n.env, "AWS_ACCESS_KEY_ID=a", "AWS_SECRET_ACCESS_KEY=b", "AWS_REGION=us-east-1")
	agents := make([]*exec.Cmd, size(50, 200))
	for i := range agents {
		n.write(fmt.Sprint("node", i, "/etc/machine-id"), fmt.Sprint("m", i))
		agents[i] = n.start("run", "--cloud", "none", "--config", config, "--root", fmt.Sprint(n.dir, "/node", i))
	}
	var pauses []time.Duration
	for i, agent := range agents {
		n.wait(agent, 0)
		id := fmt.Sprint("m", i)
		checkEqual(t, "the reported state of "+id, n.Controller.Latest(id).State, bootstrap.Ready)
		mu.Lock()
		times := arrivals["/boot/"+id]
		pauses = append(pauses, times[4].Sub(times[3]))
		mu.Unlock()
	}
	// Without jitter, every agent's fourth pause would be 800 ms or a little more.
	slices.Sort(pauses)
	early, late := pauses[len(pauses)/10], pauses[len(pauses)*9/10]
	t.Logf("the fourth pause: from %v to %v", early, late)
	if early > 600*time.Millisecond || late-early < 200*time.Millisecond {
		t.Errorf("the pauses are from %v to %v, want them to start by 600ms and spread over 200ms", early, late)
	}
}
