package main

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

// These tests hold real processes to the seven rules of docs/lifecycle.md.

func fileWith(content string) string { return "host: {files: [{path: /a, content: " + content + "}]}" }

func TestAFileFollowsTheConfigBackAndForth(t *testing.T) {
	t.Parallel()
	for _, back := range []string{"update", "run --retry"} {
		t.Run(back, func(t *testing.T) {
			n := newTrial(t, fileWith("A"))
			n.exits(0, "run")
			n.configure(fileWith("B"))
			n.exits(0, "run", "--retry")
			checkEqual(t, "the file", n.read("/a"), "B")
			n.configure(fileWith("A"))
			n.exits(0, strings.Fields(back)...)
			checkEqual(t, "the file", n.read("/a"), "A")
		})
	}
}

func TestTheTopLayersFileWinsInAnUpdateToo(t *testing.T) {
	const include = "include: [s3://boot/v.yaml]\n"
	n := newTrial(t, include+fileWith("top"))
	n.publish(fileWith("included-1"))
	n.exits(0, "run")
	n.publish(fileWith("included-2"))
	n.exits(0, "update")
	checkEqual(t, "the file with its override", n.read("/a"), "top")
	n.configure(include)
	n.exits(0, "update")
	checkEqual(t, "the file without its override", n.read("/a"), "included-2")
}

func TestAQueryAndASecretsLocationArePartOfAFile(t *testing.T) {
	keys := func(version string) string {
		return "secrets: {s: 'file:/secret-" + version + "'}\n" +
			"host: {files: [{path: /a, source: '@ORIGIN@/a?ref=" + version + "'}, {path: /b, content: $(secret.s)}]}"
	}
	n := newTrial(t, keys("v1"))
	offer := func(version, content string) {
		n.Put("a", []byte("object-"+content))
		n.write("/secret-"+version, "secret-"+content)
	}
	files := func() string { return n.read("/a") + " " + n.read("/b") }
	offer("v1", "one")
	n.exits(0, "run")
	offer("v2", "two")
	n.configure(keys("v2"))
	n.exits(0, "update")
	checkEqual(t, "the files after the update", files(), "object-two secret-two")
	offer("v2", "three")
	n.idles(0)
	n.exits(0, "update", "--force")
	checkEqual(t, "the files after --force", files(), "object-three secret-three")
}

func TestASecretFromAnUpdateStaysHiddenOnLaterBoots(t *testing.T) {
	const script = "actions: {preinstall: [{run: '! cat $NODEBOOT_ROOT/a >&2', every: boot}]}\n"
	n := newTrial(t, script)
	n.exits(0, "run")
	n.write("/db", "CANARY-first")
	n.configure(script + "secrets: {db: 'file:/db'}\n" + fileWith("password=$(secret.db)"))
	n.exits(0, "update")
	// The entry is gone and the store has another value, but the file still holds the first.
	n.configure(script)
	n.exits(0, "update")
	n.write("/db", "CANARY-second")
	n.reboot("second")
	n.exits(1, "run")
	n.failed(bootstrap.ScriptFailed, "password=REDACTED")
	standIn(n, "journalctl", "cat $NODEBOOT_ROOT/a")
	n.exits(0, "collect", "-o", n.root.Path("/b.tar.gz"))
	omits(t, n.everything(layout.LogDir, layout.StateDir)+untar(t, []byte(n.read("/b.tar.gz"))), "CANARY")
}

func TestAFailedUpdateIsNotInForce(t *testing.T) {
	n := newTrial(t, `include: [s3://boot/v.yaml]
actions: {preinstall: [{run: echo boot-$V >>$TRACE, every: boot}], postupdate: [{run: "true"}]}`)
	n.publish("env: {V: A}")
	n.exits(0, "run")
	n.publish("env: {V: B}\n" + fileWith("B"))
	n.exits(0, "update")
	digestOfB := n.status().ConfigDigest
	n.publish("secrets: {s: 'file:/missing'}\nenv: {V: C, S: $(secret.s)}\n" + fileWith("C"))
	n.exits(1, "update")

	n.reboot("second")
	n.exits(0, "run")
	n.ran("boot-A boot-B")
	n.updated(bootstrap.UpdateFailed)
	checkEqual(t, "the digest", n.status().ConfigDigest, digestOfB)
	checkEqual(t, "the state of the file's step", n.status().Steps[0].State, bootstrap.StepPending)

	n.publish("env: {V: B}\n" + fileWith("B"))
	n.exits(0, "update")
	n.updated(bootstrap.UpdateDone)
	checkEqual(t, "the file after the rollback", n.read("/a"), "B")
}

func TestANodeThatFailsALaterBootTakesNoNewScript(t *testing.T) {
	const frozen = "update: {enabled: false}\nactions:\n  preinstall:\n    - {run: test ! -e $DIR/broken, every: boot}\n"
	n := newTrial(t, frozen)
	n.exits(0, "run")
	broken := n.write("broken", "")
	n.reboot("second")
	n.exits(1, "run")
	must(t, os.Remove(broken))
	n.configure(frozen + "    - run: echo new >>$TRACE")
	n.reboot("third")
	n.exits(0, "run")
	n.exits(0, "update")
	n.ran("")
}

// A new boot id after a kill is all that a process can see of a power cut.
func TestAStepThatWasNotSyncedRunsAgainAfterAPowerCut(t *testing.T) {
	n := newTrial(t, `actions:
  preinstall:
    - script: s3://boot/write
    - run: "[ $NODEBOOT_ATTEMPT -gt 1 ] || kill -9 $NODEBOOT_PID"
    - script: s3://boot/late`)
	n.Put("write", []byte("echo written >>$TRACE"))
	n.Put("late", []byte("echo late >>$TRACE"))
	n.exits(-1, "run")
	var journal string
	for line := range strings.Lines(n.read(layout.Journal)) {
		if !strings.Contains(line, `"synced":`) { // on a slow machine, the sync may have come before the kill
			journal += line
		}
	}
	n.write(layout.Journal, journal)
	downloads, _ := filepath.Glob(n.root.Path(layout.Downloads, "*"))
	checkCount(t, "downloads", downloads, 1)
	must(t, os.Truncate(downloads[0], 0))
	n.write(layout.StatusFile, "")
	n.reboot("second")

	contains(t, n.exits(3, "status"), "after a power cut")
	n.exits(0, "run")
	n.ran("written written late")
	n.reboot("third")
	n.exits(0, "run")
	n.ran("written written late")
}

func TestMistakesOfUseChangeNothing(t *testing.T) {
	n := newReady(t)
	n.publish("env: {V: two}")
	n.exits(0, "update")
	snapshot := func() string {
		return fmt.Sprint(len(n.Controller.Reports()), treeOf(t, n.root.Path("/var")))
	}
	before := snapshot()
	n.write("invalid.yaml", header+"evn: {}")
	n.write("other.yaml", "#cloud-config")
	for _, source := range []string{"typo.yaml", "invalid.yaml", "other.yaml"} {
		for _, command := range []string{"run", "update"} {
			contains(t, n.exits(1, command, "--config", filepath.Join(n.dir, source)), "stays as it is")
		}
	}
	contains(t, n.exits(2, "run", "--from", "postupdate/1"), "no step")
	checkEqual(t, "the state, the logs and the number of reports", snapshot(), before)
	n.reboot("second")
	n.exits(0, "run")
	n.idles(0)
}

// treeOf returns the names and contents of all files beneath a directory.
func treeOf(t *testing.T, dir string) (all string) {
	must(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		content, _ := os.ReadFile(path)
		all += path + "\n" + string(content)
		return err
	}))
	return all
}

func TestAReadyNodeStaysReadyWhileTheMetadataServiceIsOut(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{run: echo $NODEBOOT_INSTANCE_TYPE >>$TRACE, every: boot}]}")
	n.write("/sys/class/dmi/id/product_uuid", "ec2-this-machine")
	n.exits(0, "run")
	n.Hook("/latest/api/token", world.Always("503"))
	n.exits(0, "run")
	n.reported(bootstrap.Ready)

	n.Hook("/latest/api/token", world.Always("403"))
	n.reboot("second")
	n.exits(0, "run")
	n.ran("c5.xlarge c5.xlarge")

	n.write("/sys/class/dmi/id/product_uuid", "ec2-a-copy")
	n.reboot("third")
	contains(t, n.exits(1, "run"), "MetadataUnavailable")
	n.ran("c5.xlarge c5.xlarge")
}

func TestATickPutsRightWhatAKillHasLeft(t *testing.T) {
	n := newReady(t)
	n.publish("env: {V: two}\nactions: {postupdate: [{run: cp $NODEBOOT_ROOT" + layout.StatusFile + " $DIR/progress}]}")
	n.exits(0, "update")
	progress, err := os.ReadFile(filepath.Join(n.dir, "progress"))
	must(t, err)
	n.write(layout.StatusFile, string(progress)) // as if the kill had come right after the journal's line
	checkEqual(t, "the update in status.json", n.status().Update.State, bootstrap.UpdateRunning)
	n.exits(0, "update")
	n.updated(bootstrap.UpdateDone)
}

func TestATickPutsRightAProgressReportThatLandedLate(t *testing.T) {
	const object = "status/" + world.InstanceID + ".json"
	n := newTrial(t, "actions: {preinstall: [{run: 'until [ -e $DIR/go ]; do sleep 0.02; done'}]}")
	withReporter(n, "s3: s3://boot/status")
	var first sync.Once
	late := make(chan func(), 1)
	n.Hook("/boot/"+object, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		held := false
		first.Do(func() { held = true })
		if !held {
			next.ServeHTTP(w, r)
			return
		}
		body, _ := io.ReadAll(r.Body)
		request := r.Clone(t.Context())
		request.Body = io.NopCloser(bytes.NewReader(body))
		late <- func() { next.ServeHTTP(httptest.NewRecorder(), request) }
		n.write("go", "")
		<-r.Context().Done()
	})
	stored := func() (status bootstrap.Status) {
		must(t, json.Unmarshal(n.Get(object), &status))
		return status
	}
	n.exits(0, "run")
	(<-late)()
	checkEqual(t, "the object's state after the late PUT", stored().State, bootstrap.Running)
	n.exits(0, "update")
	checkEqual(t, "the object's state after a tick", stored().State, bootstrap.Ready)
}

func TestTheSequenceGrowsPastAClean(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{run: sleep 0.3; test -e $DIR/go}]}")
	n.exits(1, "run")
	n.exits(0, "clean")
	n.configure("")
	n.exits(0, "run")
	n.reported(bootstrap.Ready) // which takes the report with the highest sequence
}

func TestADryRunAfterAFailureSaysWhatARunWouldDo(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{name: first, run: 'true'}, {name: second, run: 'false'}]}")
	n.exits(1, "run")
	said := n.exits(0, "run", "--dry-run")
	contains(t, said, "would run no step", "--retry")
	omits(t, said, "second")
	contains(t, n.exits(0, "run", "--dry-run", "--retry"), "first   (done)", "second  run: false")
}

func TestReportersHearOfASIGTERM(t *testing.T) {
	n := newTrial(t, threeSteps)
	run := n.start("run")
	n.awaitTrace("1 2")
	must(t, run.Process.Signal(syscall.SIGTERM))
	n.wait(run, 3)
	step := n.reported(bootstrap.Running).Steps[1]
	checkEqual(t, "the state of the step that was cut off", step.State, bootstrap.StepPending)
	checkEqual(t, "its attempts", step.Attempts, 1)
}

func TestAReporterThatSentNothingIsNotLoggedAsReported(t *testing.T) {
	n := newTrial(t, kubeadmJoin)
	withReporter(n, "port: "+freePort(t))
	said := n.exits(1, "run") // before there is a kubeconfig, and no node that has failed listens
	contains(t, said, "reported failed to webhook")
	omits(t, said, "to Kubernetes", "to port")

	n.configure("")
	withReporter(n, "autoscaling: {group: g, hook: h}")
	n.Instance.Set("meta-data/autoscaling/target-lifecycle-state", "Terminated")
	mockQueryAPIs(n, 0)
	omits(t, n.exits(0, "run", "--retry"), "to autoscaling")
}

func TestASecretThatNeverArrivesDoesNotOutliveTheTimeout(t *testing.T) {
	const keys = "secrets: {s: 'file:@DIR@/fifo'}\nactions: {preinstall: [{run: 'true', env: {S: $(secret.s)}}]}\n"
	n := newTrial(t, keys+"timeout: 2s")
	must(t, syscall.Mkfifo(filepath.Join(n.dir, "fifo"), 0o600))
	n.exits(1, "run")
	n.failed(bootstrap.DeadlineExceeded, "cannot read the secret file:")

	n.exits(0, "clean")
	n.configure(keys)
	run := n.start("run")
	n.eventually("the step", func() bool { return strings.Count(n.output.String(), "inline: started") == 2 })
	must(t, run.Process.Signal(syscall.SIGTERM))
	n.wait(run, 3)
}

func TestALogReaderThatStallsDoesNotStallTheRun(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{run: 'seq 9000; echo last; exit 1'}]}")
	unread, stalled, err := os.Pipe()
	must(t, err)
	defer unread.Close()
	defer stalled.Close()
	run := exec.CommandContext(t.Context(), "nodeboot", "run")
	run.Env = n.env
	run.Stderr = stalled
	must(t, run.Start())
	n.wait(run, 1)
	n.failed(bootstrap.ScriptFailed)
	contains(t, n.exits(0, "logs"), "9000\nlast\n")
}

func TestAFailedFetchDoesNotRestartTheSpread(t *testing.T) {
	n := newReady(t)
	n.publish("env: {V: late}\nupdate: {spread: 1000h}")
	n.exits(0, "update")
	since := n.updated(bootstrap.UpdateWaiting).Started
	n.Hook("/boot/v.yaml", world.Always("403"))
	n.exits(1, "update")
	n.Hook("/boot/v.yaml", nil)
	n.exits(0, "update")
	checkEqual(t, "the start of the wait", n.updated(bootstrap.UpdateWaiting).Started.Sub(since.Time), time.Duration(0))
}

func TestTheStateStaysTheSizeOfTheConfig(t *testing.T) {
	keys := func(version int) string {
		var files []string
		for i := range 10 {
			files = append(files, fmt.Sprintf("{path: /v%02d/%d, content: x}", version, i))
		}
		return prunes + hostFiles(files...) // without prune, the ledger has a line for each file that stays
	}
	n := newTrial(t, "actions: {preinstall: [{script: s3://boot/a}, {script: s3://boot/a, args: [never]}]}")
	n.Put("a", []byte("exit 1"))
	n.exits(1, "run")
	n.configure(keys(0))
	n.exits(0, "run", "--retry")
	downloads, _ := filepath.Glob(n.root.Path(layout.Downloads, "*"))
	checkCount(t, "downloads of steps that left the config", downloads, 0)

	var sizes []int
	for version := 1; version <= 15; version++ {
		n.configure(keys(version))
		n.exits(0, "update")
		sizes = append(sizes, len(treeOf(t, n.root.Path(layout.StateDir))))
	}
	const digestsKept = 8
	if full := sizes[digestsKept-1]; sizes[len(sizes)-1] > full+full/50 {
		t.Errorf("the state has grown from update to update: %d", sizes)
	}
}

func TestVerboseLogsDecisionsAndRequestsButNoSecret(t *testing.T) {
	n := newTrial(t, "secrets: {s: 'file:/s'}\nactions: {preinstall: [{script: '@ORIGIN@/$(secret.s)?t=CANARY-query'}]}")
	n.write("/s", "CANARY-path")
	n.Put("CANARY-path", []byte("true"))
	said := n.exits(0, "run", "--verbose")
	contains(t, said, "DEBUG", ": fresh", "bytes from user-data", "GET "+n.Origin+"/REDACTED: 20")
	omits(t, said, "CANARY")
	omits(t, n.exits(0, "run"), "DEBUG")
	n.env = append(n.env, "NODEBOOT_VERBOSE=1")
	contains(t, n.exits(0, "update"), ": idle")
}

// The script ignores SIGTERM, so the run lasts 3 s longer than its timeout.
func TestTheWatchdogIsNotFedPastTheTimeout(t *testing.T) {
	n := newTrial(t, `timeout: 3s
actions: {preinstall: [{run: "trap 'echo timeout >>$TRACE' TERM; sleep 9; sleep 9"}]}`)
	address := &net.UnixAddr{Net: "unixgram", Name: "@nodeboot-test-" + rand.Text()}
	socket, err := net.ListenUnixgram("unixgram", address)
	must(t, err)
	t.Cleanup(func() { must(t, socket.Close()) })
	var pings atomic.Int64
	go func() {
		for message := make([]byte, 64); ; pings.Add(1) {
			if _, err := socket.Read(message); err != nil {
				return
			}
		}
	}()
	n.env = append(n.env, "NOTIFY_SOCKET="+address.Name, "WATCHDOG_USEC=200000")
	run := n.start("run")
	n.awaitTrace("timeout")
	beforeTimeout := pings.Load()
	n.wait(run, 1)
	// Fed all along, it would get 60 more.
	if after := pings.Load() - beforeTimeout; beforeTimeout == 0 || after > 10 {
		t.Errorf("got %d pings before the timeout and %d after it, want them to end there", beforeTimeout, after)
	}
}
