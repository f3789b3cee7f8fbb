package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

func TestFirstBoot(t *testing.T) {
	n := newTrial(t, `
include: [s3://boot/base.yaml]
cluster: {name: batch}
env: {STAGE: $(tag.stage)}
actions:
  postinstall:
    - {script: "@ORIGIN@/show.sh", args: ["a b", "", 'x"y', $HOME], env: {LEVEL: 1.10}}
`)
	n.Instance.Set("meta-data/tags/instance/stage", "prod")
	n.Put("base.yaml", []byte(header+"actions: {preinstall: [{script: show.sh, args: [first]}]}"))
	n.Put("show.sh", []byte("#!/bin/sh\r\n"+
		`{ printf '[%s]' "$@"; echo " $STAGE $LEVEL $NODEBOOT_STEP $NODEBOOT_INSTANCE_TYPE"`+"\r\n"+
		"echo $cfn_preinstall $cfn_postinstall_args; } >>$TRACE\r\n"))
	n.exits(0, "run")
	n.ran(`[first] prod preinstall/1 c5.xlarge "s3://boot/show.sh" ("a b" "" "x\"y" "\$HOME") ` +
		`[a b][][x"y][$HOME] prod 1.10 postinstall/1 c5.xlarge "s3://boot/show.sh" ("a b" "" "x\"y" "\$HOME")`)
	status := n.reported(bootstrap.Ready)
	checkEqual(t, "node name", status.NodeName, world.InstanceID)
	checkEqual(t, "cluster name", status.ClusterName, "batch")
	checkEqual(t, "steps", len(status.Steps), 2)
	checkEqual(t, "the report is signed", n.Controller.Latest("").Signed, true)
	for path, want := range map[string]os.FileMode{layout.StateDir: 0o700, layout.LogDir: 0o750} {
		info, err := os.Stat(n.root.Path(path))
		must(t, err)
		checkEqual(t, "mode of "+path, info.Mode().Perm().String(), want.String())
	}
}

func TestTheErrorEventHasParallelClustersShape(t *testing.T) {
	n := newTrial(t, `
cluster: {name: batch, scheduler: slurm}
node: {role: worker, pool: gpu}
actions:
  postinstall:
    - run: "true"
    - {name: mount-data, run: "echo 'mount.nfs: access denied' >&2; exit 7"}
    - run: echo never >>$TRACE
`)
	n.env = append(n.env, "PATH=/nonexistent") // reporting needs no other program
	n.exits(1, "run")
	n.ran("")
	stamp := n.failed(bootstrap.ScriptFailed).Datetime.Format("2006-01-02T15:04:05.000") + "+00:00"
	want := `{"datetime":"` + stamp + `","version":1,"level":"ERROR",` +
		`"component":"custom-action","event-type":"custom-action-error",` +
		`"scheduler":"slurm","cluster-name":"batch","node-role":"worker","instance-id":"i-0123456789abcdef0",` +
		`"message":"postinstall script 2 (mount-data) exited with code 7",` +
		`"compute":{"name":"i-0123456789abcdef0","instance-id":"i-0123456789abcdef0","instance-type":"c5.xlarge",` +
		`"availability-zone":"us-east-1d","address":"10.0.3.7",` +
		`"hostname":"ip-10-0-3-7.ec2.internal","queue-name":"gpu"},` +
		`"detail":{"phase":"postinstall","action":"OnNodeConfigured",` +
		`"step":2,"step-id":"postinstall/2","stage":"executing",` +
		`"reason":"ScriptFailed","hint":"See its output with: nodeboot logs postinstall/2",` +
		`"error":{"exit_code":7,"stderr":"mount.nfs: access denied\n"}}}` + "\n"
	if diff := cmp.Diff(want, n.read(layout.ErrorFile)); diff != "" {
		t.Errorf("the error file differs (-want +got):\n%s", diff)
	}
	contains(t, n.read(layout.EventsFile), want)
	contains(t, n.exits(1, "status"),
		"failed in postinstall", "mount-data", "access denied", "nodeboot logs postinstall/2", "--retry")
}

// Each kind of failure has its reason, and none shows a canary.
func TestFailures(t *testing.T) {
	t.Parallel()
	const query = "?X-Amz-Signature=CANARY-1234"
	script := func(keys string) string { return "actions: {preinstall: [{" + keys + "}]}" }
	for name, tc := range map[string]struct {
		keys   string
		reason bootstrap.Reason
		words  []string
	}{
		"unknown key": {
			keys:   script("skript: '@ORIGIN@/a" + query + "'"),
			reason: bootstrap.ConfigInvalid,
			words:  []string{"user-data:3:25", `did you mean "script"`},
		},
		"broken YAML": {
			keys:   "env: {A: '@ORIGIN@/a" + query + "\n",
			reason: bootstrap.ConfigInvalid,
			words:  []string{"not valid YAML"},
		},
		"bad URL": {
			keys:   script("script: 'https://u:CANARY@bad host/" + query + "'"),
			reason: bootstrap.ConfigInvalid,
			words:  []string{"not a valid"},
		},
		"missing tag": {
			keys:   "env: {A: $(tag.none)}",
			reason: bootstrap.ConfigInvalid,
			words:  []string{"no such tag"},
		},
		"lost include": {
			keys:   "include: ['@ORIGIN@/none" + query + "']",
			reason: bootstrap.DownloadNotFound,
			words:  []string{"include", "/none?REDACTED"},
		},
		"missing in S3": {
			keys:   script("script: s3://boot/none"),
			reason: bootstrap.DownloadNotFound,
			words:  []string{"NoSuchKey"},
		},
		"denied by S3": {
			keys:   script("script: s3://boot/denied"),
			reason: bootstrap.DownloadDenied,
			words:  []string{"403", "key that does not exist"},
		},
		"denied": {
			keys:   script("script: '@ORIGIN@/denied" + query + "'"),
			reason: bootstrap.DownloadDenied,
			words:  []string{"403"},
		},
		"refused": {
			keys:   "timeout: 2s\n" + script("script: 'https://u:CANARY@127.0.0.1:1/a"+query+"'"),
			reason: bootstrap.DownloadFailed,
			words:  []string{"refused", "2s ran out"},
		},
		"wrong checksum": {
			keys:   script("script: '@ORIGIN@/leak" + query + "', sha256: " + strings.Repeat("a", 64)),
			reason: bootstrap.ChecksumMismatch,
		},
		"no local file": {
			keys:   script("script: /nonexistent/a.sh"),
			reason: bootstrap.DownloadNotFound,
			words:  []string{"/nonexistent/a.sh"},
		},
		"no interpreter": {
			keys:   script(`run: "#!/bin/nonesuch\n"`),
			reason: bootstrap.ScriptFailed,
			words:  []string{`interpreter "/bin/nonesuch"`},
		},
		"leaky script": {
			keys:   script("script: '@ORIGIN@/leak" + query + "', args: [" + world.WebhookSecret + "]"),
			reason: bootstrap.ScriptFailed,
			words:  []string{"/leak?REDACTED"},
		},
		"killed": {
			keys:   script("run: kill -9 $$"),
			reason: bootstrap.ScriptFailed,
			words:  []string{"signal 9"},
		},
		"step timeout": {
			keys:   script("run: 'echo slow >&2; sleep 30', timeout: 500ms"),
			reason: bootstrap.ScriptTimeout,
			words:  []string{"500ms", "slow"},
		},
		"deadline": {
			keys:   "timeout: 2s\n" + script("name: long, run: sleep 30"),
			reason: bootstrap.DeadlineExceeded,
			words:  []string{"(long)", "2s"},
		},
		"hung download": {
			keys:   "timeout: 2s\n" + script("script: '@ORIGIN@/hang"+query+"'"),
			reason: bootstrap.DeadlineExceeded,
			words:  []string{"/hang"},
		},
		"reboot loop": {
			keys:   script("run: exit 194, every: boot"),
			reason: bootstrap.RebootRefused,
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := newTrial(t, tc.keys)
			n.Put("leak", []byte(`echo "$cfn_preinstall $1 ${cfn_preinstall#*=}" | tee /dev/stderr; exit 1`))
			n.Hook("/denied", world.Always("403"))
			n.Hook("/boot/denied", world.Always("403"))
			n.Hook("/hang", world.Always("hang"))
			n.exits(1, "run")
			n.failed(tc.reason, tc.words...)
			n.exits(1, "status")
			n.exits(0, "logs")
			all := n.everything(layout.LogDir, layout.Journal, layout.Outbox)
			omits(t, all, "CANARY", strings.TrimPrefix(world.WebhookSecret, "whsec_"))
		})
	}
}

func TestAPhaseIsDownloadedInParallelAndBeforeItRuns(t *testing.T) {
	n := newTrial(t, `actions:
  preinstall: [{script: s3://boot/a}, {script: "@ORIGIN@/b"}]
  postinstall: [{script: s3://boot/c}, {script: s3://boot/late}]`)
	var together sync.WaitGroup // no reply until all three requests are in
	together.Add(3)
	for _, path := range []string{"/boot/a", "/b", "/boot/c"} {
		name := path[len(path)-1:]
		n.Put(name, []byte("echo "+name+" >>$TRACE"))
		arrive := sync.OnceFunc(together.Done)
		n.Hook(path, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			arrive()
			together.Wait()
			next.ServeHTTP(w, r)
		})
	}
	n.exits(1, "run")
	n.ran("a b")
	event := n.failed(bootstrap.DownloadNotFound)
	checkEqual(t, "stage", event.Detail.Stage, "downloading")
	checkEqual(t, "step", event.Detail.Step, 2)

	n.Put("late", []byte("echo late >>$TRACE"))
	n.exits(0, "run", "--retry")
	n.ran("a b c late")
	checkEqual(t, "the error file of a ready node", n.read(layout.ErrorFile), "")
}

func TestABackgroundDownloadIsRetriedWhenItsPhaseBegins(t *testing.T) {
	n := newTrial(t, `actions: {preinstall: [{run: "true"}], postinstall: [{script: s3://boot/a}]}`)
	n.Put("a", []byte("echo a >>$TRACE"))
	n.Hook("/boot/a", world.Faults("403"))
	n.exits(0, "run")
	n.ran("a")
}

func TestRetriesAndLocalScripts(t *testing.T) {
	n := newTrial(t, `actions:
  preinstall:
    - {run: 'echo try$NODEBOOT_ATTEMPT >>$TRACE; [ $NODEBOOT_ATTEMPT = 3 ]', retries: 2}
    - run: |
        printf '#!/bin/sh\necho $0 >>$TRACE' >$DIR/in-place; chmod +x $DIR/in-place
        printf 'echo copied >>$TRACE\r\n' >$DIR/from-windows
    - script: "@DIR@/in-place"
    - script: "@DIR@/from-windows"`)
	n.exits(0, "run")
	n.ran("try1 try2 try3 @DIR@/in-place copied")
	checkEqual(t, "attempts", n.status().Steps[0].Attempts, 3)
}

func TestEarlyBootFaultsAreRetried(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{script: s3://boot/a}]}")
	n.Put("a", []byte("echo a >>$TRACE"))
	n.Hook("/latest/api/token", world.Faults("hang", "503"))
	n.Hook("/latest/dynamic/instance-identity/document", world.Faults("500", "401"))
	n.Hook("/latest/meta-data/iam/security-credentials/", world.Faults("404", "404", "404"))
	n.exits(0, "run")
	n.ran("a")
}

func TestAMetadataOutageIsReported(t *testing.T) {
	n := newTrial(t, "")
	n.write("/etc/nodeboot/config.d/10-base.yaml", header+webhook+"timeout: 3s")
	n.Hook("/latest/api/token", world.Always("hang"))
	n.exits(1, "run")
	n.failed(bootstrap.MetadataUnavailable, "hop limit")

	n.Hook("/latest/api/token", nil)
	outage := n.status().Sequence
	n.exits(0, "run")
	if ready := n.reported(bootstrap.Ready); ready.Sequence <= outage {
		t.Errorf("the sequence is %d, want more than %d", ready.Sequence, outage)
	}
}

func TestOffACloudNothingAsksTheMetadataService(t *testing.T) {
	n := newTrial(t, "")
	n.write("/run/cloud-init/instance-data.json",
		`{"v1": {"instance_id": "iid-7", "local_hostname": "N1.corp.test other.test"}}`)
	n.write("/var/lib/cloud/instance/user-data.txt", header+webhook+"actions: {preinstall: [{script: s3://boot/a}]}")
	n.exits(1, "run", "--cloud", "none")
	node := n.failed(bootstrap.CredentialsUnavailable).Compute
	checkEqual(t, "instance id", node.InstanceID, "iid-7")
	checkEqual(t, "node name", node.Name, "n1.corp.test")
	checkCount(t, "metadata requests", n.Requests("/latest/"), 0)
}

func TestUnconfiguredIsNeverFinal(t *testing.T) {
	n := newTrial(t, "")
	n.Instance.Set("user-data", "#cloud-config\nruncmd: [nodeboot run]\n")
	contains(t, n.exits(0, "run"), "user-data holds a cloud-config")
	contains(t, n.exits(0, "status"), "unconfigured")
	n.configure("")
	n.exits(0, "run")
	n.reported(bootstrap.Ready)
}

func TestAReportIsQueuedUntilItIsDelivered(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{run: echo a >>$TRACE}]}")
	n.Hook("/report", world.Always("reset"))
	contains(t, n.exits(0, "run"), "stays queued")
	n.Hook("/report", nil)
	n.exits(0, "run")
	n.exits(0, "run")
	n.ran("a")
	n.reported(bootstrap.Ready)
	checkEqual(t, "reports", len(n.Controller.Reports()), 1)
}

func TestARefusedReportFailsNothingAndIsDropped(t *testing.T) {
	n := newTrial(t, "")
	n.Hook("/report", world.Always("403"))
	contains(t, n.exits(0, "run"), "refused the report: HTTP 403")
	n.Hook("/report", nil)
	n.exits(0, "run")
	checkEqual(t, "reports after the refusal", len(n.Controller.Reports()), 0)
}

func TestProgressIsReportedAndCoalesced(t *testing.T) {
	quickSteps := strings.Repeat("  - run: 'true'\n", 50)
	n := newTrial(t, fmt.Sprintf(`actions:
  preinstall:
%s  - run: until [ -e $DIR/go ]; do sleep 0.02; done`, quickSteps))
	run := n.start("run")
	n.eventually("progress", func() bool {
		step, _ := n.Controller.Latest("").Current()
		return step.ID == "preinstall/51"
	})
	n.write("go", "")
	n.wait(run, 0)
	var sequences []uint64
	for _, report := range n.Controller.Reports() {
		sequences = append(sequences, report.Sequence)
	}
	if len(sequences) > 25 || !slices.IsSorted(sequences) {
		t.Errorf("got reports with the sequences %v, want at most 25, in order", sequences)
	}
	for line := range strings.Lines(n.read(layout.EventsFile)) {
		must(t, json.Unmarshal([]byte(line), new(bootstrap.Event)))
	}
}

func TestOutputIsBoundedEverywhere(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{run: 'echo first >&2; seq 1500000 >&2; exit 1'}]}")
	printed := n.exits(1, "run")
	stderr := n.failed(bootstrap.ScriptFailed).Detail.Error.Stderr
	log := n.read(layout.StepLogs + "/preinstall-1.log")
	checkEqual(t, "bytes of stderr in the event", len(stderr), 4096)
	checkEqual(t, "stderr ends with the last line", strings.HasSuffix(stderr, "1500000\n"), true)
	checkEqual(t, "the log starts with the first line", strings.HasPrefix(log, "first\n"), true)
	checkEqual(t, "the log ends with the last line", strings.HasSuffix(log, "1500000\n"), true)
	if len(printed) > 1<<20 {
		t.Errorf("it printed %d bytes, want at most 1 MiB", len(printed))
	}
	if len(log) > 5<<20 {
		t.Errorf("the log has %d bytes, want at most 5 MiB", len(log))
	}
}

func TestOutputCannotDriveATerminal(t *testing.T) {
	n := newTrial(t, `actions:
  preinstall:
    - name: "a\e[2Jb"
      run: "printf '\\033]0;title\\007\\033[31mred\\010' >&2; exit 1"`)
	printed := n.exits(1, "run") + n.exits(1, "status")
	contains(t, printed, "red")
	if strings.ContainsAny(printed, "\x1b\a\b") {
		t.Errorf("it printed %q, want no control characters", printed)
	}
}
