package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

// TestMain puts this test binary on PATH as nodeboot, so that every test drives a real process.
func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"nodeboot": main}) }

// noExitPause spares each process the second that the race detector sleeps before an exit.
const noExitPause = "GORACE=atexit_sleep_ms=0"

func TestScripts(t *testing.T) {
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script",
		Setup: func(env *testscript.Env) error {
			env.Vars = append(env.Vars, noExitPause, "NODEBOOT_CLOUD=none", "NODEBOOT_ROOT="+env.WorkDir+"/root")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// exits CODE COMMAND...
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				got := "exit status 0"
				if err := ts.Exec(args[1], args[2:]...); err != nil {
					got = err.Error()
				}
				if got != "exit status "+args[0] {
					ts.Fatalf("%s, want %s", got, args[0])
				}
			},
		},
	})
}

// trial is a node under a root, in a world of its own.
type trial struct {
	*world.World
	t    *testing.T
	dir  string
	root layout.Root
	env  []string
	// output is all that nodeboot printed so far.
	output lockedBuffer
}

type lockedBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

const (
	header  = "apiVersion: nodeboot/v1\n"
	webhook = "report: [{webhook: {url: '@ORIGIN@/report', secret: " + world.WebhookSecret + "}}]\n"
)

// newTrial starts a parallel test with user data that has the given keys and a webhook.
func newTrial(t *testing.T, keys string) *trial {
	t.Helper()
	t.Parallel()
	dir := t.TempDir()
	w, err := world.Start(dir)
	must(t, err)
	t.Cleanup(w.Close)
	n := &trial{World: w, t: t, dir: dir, root: layout.Root(filepath.Join(dir, "root"))}
	n.env = append(w.Env(),
		noExitPause,
		"NODEBOOT_ROOT="+string(n.root),
		"TRACE="+filepath.Join(dir, "trace"),
		"DIR="+dir,
	)
	n.configure(keys)
	return n
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (n *trial) fill(text string) string {
	return strings.NewReplacer("@ORIGIN@", n.Origin, "@S3@", n.S3, "@DIR@", n.dir).Replace(text)
}

func (n *trial) configure(keys string) { n.Instance.Set("user-data", n.fill(header+webhook+keys)) }

// write makes a file and returns its path.
// A relative name is in the trial's directory, an absolute one under its root.
func (n *trial) write(name, content string) string {
	n.t.Helper()
	path := filepath.Join(n.dir, name)
	if filepath.IsAbs(name) {
		path = n.root.Path(name)
	}
	must(n.t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(n.t, os.WriteFile(path, []byte(n.fill(content)), 0o644))
	return path
}

// read returns a file under the root, or "".
func (n *trial) read(path string) string {
	content, _ := os.ReadFile(n.root.Path(path))
	return string(content)
}

func (n *trial) reboot(id string) { n.write("/proc/sys/kernel/random/boot_id", id) }

func (n *trial) start(args ...string) *exec.Cmd {
	n.t.Helper()
	return startInto(n, &n.output, args...)
}

func startInto(n *trial, output *lockedBuffer, args ...string) *exec.Cmd {
	n.t.Helper()
	cmd := exec.CommandContext(n.t.Context(), "nodeboot", args...)
	cmd.Env = n.env
	cmd.Stdout, cmd.Stderr = output, output
	must(n.t, cmd.Start())
	return cmd
}

func (n *trial) wait(cmd *exec.Cmd, want int) {
	n.t.Helper()
	_ = cmd.Wait() // the exit code says more than the error
	if cmd.ProcessState.ExitCode() != want {
		n.t.Fatalf("%v: %v, want %d\n%s", cmd.Args, cmd.ProcessState, want, n.output.String())
	}
}

// exits runs nodeboot, checks its exit code and returns what it printed.
func (n *trial) exits(want int, args ...string) string {
	n.t.Helper()
	before := len(n.output.String())
	n.wait(n.start(args...), want)
	return n.output.String()[before:]
}

func (n *trial) trace() string {
	content, _ := os.ReadFile(filepath.Join(n.dir, "trace"))
	return strings.Join(strings.Fields(string(content)), " ")
}

// ran checks all that scripts have appended to $TRACE.
func (n *trial) ran(want string) {
	n.t.Helper()
	if got := n.trace(); got != n.fill(want) {
		n.t.Fatalf("the scripts wrote %q, want %q\n%s", got, n.fill(want), n.output.String())
	}
}

func (n *trial) eventually(what string, ok func() bool) {
	n.t.Helper()
	deadline := time.Now().Add(30 * time.Second)
	for !ok() {
		if time.Now().After(deadline) {
			n.t.Fatalf("timed out waiting for %s\n%s", what, n.output.String())
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func (n *trial) awaitTrace(want string) {
	n.t.Helper()
	n.eventually(want, func() bool { return n.trace() == want })
}

func (n *trial) status() bootstrap.Status {
	n.t.Helper()
	var status bootstrap.Status
	must(n.t, json.Unmarshal([]byte(n.read(layout.StatusFile)), &status))
	return status
}

// reported checks that the controller's newest report is the Status on disk, in the given state.
func (n *trial) reported(want bootstrap.State) bootstrap.Status {
	n.t.Helper()
	status := n.status()
	if status.State != want {
		n.t.Fatalf("the state is %s, want %s\n%s", status.State, want, n.output.String())
	}
	if diff := cmp.Diff(status, n.Controller.Latest(status.InstanceID).Status); diff != "" {
		n.t.Fatalf("the status differs (-disk +controller):\n%s\n%s", diff, n.output.String())
	}
	return status
}

// failed checks that the error file and the controller have the same event, with this reason and these words.
func (n *trial) failed(reason bootstrap.Reason, words ...string) bootstrap.Event {
	n.t.Helper()
	event := *n.reported(bootstrap.Failed).Error
	if file := n.read(layout.ErrorFile); file != string(event.Line()) {
		n.t.Errorf("the error file is %s, the report has %s", file, event.Line())
	}
	if event.Detail.Reason != reason || event.Detail.Hint == "" {
		n.t.Errorf("want %s with a hint, got %s", reason, event.Line())
	}
	contains(n.t, event.Message+"\n"+event.Detail.Hint+"\n"+event.Detail.Error.Stderr, words...)
	return event
}

func contains(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Errorf("%q is missing from:\n%s", word, text)
		}
	}
}

// omits checks that text has none of the words.
func omits(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if strings.Contains(text, word) {
			t.Errorf("%q must not be in:\n%s", word, text)
		}
	}
}

func checkEqual[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

// checkCount checks the length of a list, and shows the list if that is wrong.
func checkCount(t *testing.T, what string, got []string, want int) {
	t.Helper()
	if len(got) != want {
		t.Errorf("got %d %s, want %d: %q", len(got), what, want, got)
	}
}

// everything returns what nodeboot printed and reported, and all files beneath some paths of the root.
func (n *trial) everything(paths ...string) string {
	n.t.Helper()
	all := n.output.String()
	for _, report := range n.Controller.Reports() {
		all += string(report.Body)
	}
	for _, path := range paths {
		err := filepath.WalkDir(n.root.Path(path), func(path string, _ fs.DirEntry, err error) error {
			content, _ := os.ReadFile(path)
			all += string(content)
			return err
		})
		if !errors.Is(err, fs.ErrNotExist) {
			must(n.t, err)
		}
	}
	return all
}
