package actions

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
)

func run(t *testing.T, script string, command Command) (string, error) {
	var out strings.Builder
	command.Path = filepath.Join(t.TempDir(), "script")
	command.Stdout = &out
	command.Env = append(BaseEnv(), command.Env...)
	if err := Install(strings.NewReader(script), command.Path); err != nil {
		return "", err
	}
	err := command.Run(t.Context())
	return out.String(), err
}

func TestScriptsAsPeopleSaveThem(t *testing.T) {
	for script, want := range map[string]string{
		"#!/bin/sh\r\necho a\r\n":                      "a\n",
		"\ufeff#!/bin/sh\necho a\r":                    "a\n",
		"\xff\xfee\x00c\x00h\x00o\x00\r\x00\n\x00":     "\n",
		"# note\n#!/bin/sh\necho a":                    "a\n",
		"":                                             "",
		"printf 'a\rb'; cat":                           "a\rb",
		"exec > >(cat); echo trailing":                 "trailing\n",
		"#!/bin/sh\ntail -c 4 \"$0\"; exit\n\x00\r\n.": "\x00\r\n.",
	} {
		if got, err := run(t, script, Command{}); got != want || err != nil {
			t.Errorf("%q: got %q (error %v), want %q", script, got, err, want)
		}
	}
}

// The loop stands for a tee that waits for the processor on a busy machine.
func TestOutputThatIsStillOnItsWayIsKept(t *testing.T) {
	const script = `end=$((${EPOCHREALTIME/[.,]/} + 200000))
		busy() { while ((${EPOCHREALTIME/[.,]/} < end)); do :; done; }
		exec > >(busy; cat | cat)
		echo last words`
	if got, err := run(t, script, Command{}); got != "last words\n" || err != nil {
		t.Errorf("got %q (error %v), want the script's last line", got, err)
	}
}

func TestADaemonDoesNotHoldItsScriptUp(t *testing.T) {
	for _, daemon := range []string{"sleep 600", "while :; do :; done"} {
		out, err := run(t, daemon+" & echo $!", Command{})
		pid, _ := strconv.Atoi(strings.TrimSpace(out))
		if pid == 0 || err != nil {
			t.Fatalf("%s: got output %q (error %v), want the daemon's pid", daemon, out, err)
		}
		if p, ok := inspect(pid); !ok || p.zombie {
			t.Errorf("%s has ended, want it to outlive its script", daemon)
		}
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
}

func TestABinaryForAnotherMachineIsNotFedToAShell(t *testing.T) {
	if _, err := run(t, "\x7fELF\x00\x00\necho ran", Command{}); !errors.Is(err, syscall.ENOEXEC) {
		t.Errorf("got %v, want ENOEXEC", err)
	}
}

func TestLegacyVariablesSurviveEval(t *testing.T) {
	args := []string{"a b", "", `say "hi"`, "$(echo no)", "`no`", `back\`, "line\nbreak"}
	const script = `eval "a=$cfn_postinstall_args"; ` +
		`printf '[%s]' "${a[@]}" "$cfn_postinstall" "$cfn_preinstall" "$cfn_preinstall_args"`
	got, err := run(t, script, Command{Env: LegacyEnv(map[Phase]Call{Postinstall: {"s3://b/k", args}})})
	if want := "[" + strings.Join(args, "][") + `]["s3://b/k"][""][()]`; got != want || err != nil {
		t.Errorf("got %q (error %v), want %q", got, err, want)
	}
}

func TestBaseEnv(t *testing.T) {
	t.Setenv("HOME", "")
	t.Setenv("PATH", "")
	t.Setenv("NOTIFY_SOCKET", "/run/x")
	const want = "/\n[]\n"
	if got, err := run(t, `[ -n "$HOME" ] && ls -d / && echo "[$NOTIFY_SOCKET]"`, Command{}); got != want {
		t.Errorf("got %q (error %v), want %q", got, err, want)
	}
}

func TestATimeoutEndsTheWholeGroup(t *testing.T) {
	out, err := run(t, "trap '' TERM; sleep 60 & echo $!; wait", Command{Timeout: time.Second})
	child, _ := strconv.Atoi(strings.TrimSpace(out))
	if child == 0 {
		t.Fatalf("got output %q (error %v), want the child's pid", out, err)
	}
	if p, ok := inspect(child); ok && !p.zombie {
		t.Errorf("child %d is still running, want it killed", child)
	}
	if got := bootstrap.AsFailure(err, "").Reason; got != bootstrap.ScriptTimeout {
		t.Errorf("got reason %q (error %v), want %s", got, err, bootstrap.ScriptTimeout)
	}
}

func TestATraceFindsItsProcessesAndNoOthers(t *testing.T) {
	trace := newTrace()
	cmd := exec.CommandContext(t.Context(), "sleep", "60")
	cmd.Env = []string{trace.variable()}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	Trace{PID: cmd.Process.Pid, Start: 1}.End()
	newTrace().End()
	if !groupAlive(cmd.Process.Pid) {
		t.Fatal("killed the process of another trace")
	}
	trace.End()
	if got, want := fmt.Sprint(cmd.Wait()), "signal: killed"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestScriptsWrittenWhileOthersForkAreNeverBusy(t *testing.T) {
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() {
			for range 50 {
				if _, err := run(t, "#!/bin/sh\n", Command{}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	all.Wait()
}

func TestNoexecIsNamed(t *testing.T) {
	for _, dir := range []string{"/proc/self/status", "/sys/kernel/uevent_seqnum", "/dev/shm"} {
		var mount syscall.Statfs_t
		if syscall.Statfs(dir, &mount) == nil && mount.Flags&syscall.MS_NOEXEC != 0 {
			if err := startFailure(dir, os.ErrPermission); !strings.Contains(err.Error(), "noexec") {
				t.Errorf("got %v, want an error that names noexec", err)
			}
			return
		}
	}
	t.Skip("this machine has no filesystem that is mounted noexec")
}
