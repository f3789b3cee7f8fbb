package main

import (
	"encoding/json"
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
	n.Put("show.sh", []byte("#!/bin/sh\r\n{ printf '[%s]' \"$@\"; echo \" $STAGE $LEVEL $NODEBOOT_STEP $NODEBOOT_INSTANCE_TYPE\"\r\n"+
		"echo $cfn_preinstall $cfn_postinstall_args; } >>$TRACE\r\n"))
	n.exits(0, "run")
	n.ran(`[first] prod preinstall/1 c5.xlarge "s3://boot/show.sh" ("a b" "" "x\"y" "\$HOME") ` +
		`[a b][][x"y][$HOME] prod 1.10 postinstall/1 c5.xlarge "s3://boot/show.sh" ("a b" "" "x\"y" "\$HOME")`)
	status := n.reported(bootstrap.Ready)
	if status.NodeName != world.InstanceID || status.ClusterName != "batch" || len(status.Steps) != 2 || !n.Controller.Latest("").Signed {
		t.Errorf("%+v", status)
	}
	for path, want := range map[string]os.FileMode{layout.StateDir: 0o700, layout.LogDir: 0o750} {
		if info, err := os.Stat(n.root.Path(path)); err != nil || info.Mode().Perm() != want {
			t.Errorf("%s: %v, %v", path, info, err)
		}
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
	want := `{"datetime":"` + stamp + `","version":1,"level":"ERROR","component":"custom-action","event-type":"custom-action-error",` +
		`"scheduler":"slurm","cluster-name":"batch","node-role":"worker","instance-id":"i-0123456789abcdef0",` +
		`"message":"postinstall script 2 (mount-data) exited with code 7",` +
		`"compute":{"name":"i-0123456789abcdef0","instance-id":"i-0123456789abcdef0","instance-type":"c5.xlarge",` +
		`"availability-zone":"us-east-1d","address":"10.0.3.7","hostname":"ip-10-0-3-7.ec2.internal","queue-name":"gpu"},` +
		`"detail":{"phase":"postinstall","action":"OnNodeConfigured","step":2,"step-id":"postinstall/2","stage":"executing",` +
		`"reason":"ScriptFailed","hint":"See its output with: nodeboot logs postinstall/2",` +
		`"error":{"exit_code":7,"stderr":"mount.nfs: access denied\n"}}}` + "\n"
	if diff := cmp.Diff(want, n.read(layout.ErrorFile)); diff != "" {
		t.Error(diff)
	}
	contains(t, n.read(layout.EventsFile), want)
	contains(t, n.exits(1, "status"), "failed in postinstall", "mount-data", "access denied", "nodeboot logs postinstall/2", "--retry")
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
		"unknown key":    {script("skript: '@ORIGIN@/a" + query + "'"), bootstrap.ConfigInvalid, []string{"user-data:3:25", `did you mean "script"`}},
		"broken YAML":    {"env: {A: '@ORIGIN@/a" + query + "\n", bootstrap.ConfigInvalid, []string{"not valid YAML"}},
		"bad URL":        {script("script: 'https://u:CANARY@bad host/" + query + "'"), bootstrap.ConfigInvalid, []string{"not a valid"}},
		"missing tag":    {"env: {A: $(tag.none)}", bootstrap.ConfigInvalid, []string{"no such tag"}},
		"lost include":   {"include: ['@ORIGIN@/none" + query + "']", bootstrap.DownloadNotFound, []string{"include", "/none?REDACTED"}},
		"missing in S3":  {script("script: s3://boot/none"), bootstrap.DownloadNotFound, []string{"NoSuchKey"}},
		"denied by S3":   {script("script: s3://boot/denied"), bootstrap.DownloadDenied, []string{"403", "key that does not exist"}},
		"denied":         {script("script: '@ORIGIN@/denied" + query + "'"), bootstrap.DownloadDenied, []string{"403"}},
		"refused":        {"timeout: 2s\n" + script("script: 'https://u:CANARY@127.0.0.1:1/a"+query+"'"), bootstrap.DownloadFailed, []string{"refused", "2s ran out"}},
		"wrong checksum": {script("script: '@ORIGIN@/leak" + query + "', sha256: " + strings.Repeat("a", 64)), bootstrap.ChecksumMismatch, nil},
		"no local file":  {script("script: /nonexistent/a.sh"), bootstrap.DownloadNotFound, []string{"/nonexistent/a.sh"}},
		"no interpreter": {script(`run: "#!/bin/nonesuch\n"`), bootstrap.ScriptFailed, []string{`interpreter "/bin/nonesuch"`}},
		"leaky script":   {script("script: '@ORIGIN@/leak" + query + "', args: [" + world.WebhookSecret + "]"), bootstrap.ScriptFailed, []string{"/leak?REDACTED"}},
		"killed":         {script("run: kill -9 $$"), bootstrap.ScriptFailed, []string{"signal 9"}},
		"step timeout":   {script("run: 'echo slow >&2; sleep 30', timeout: 500ms"), bootstrap.ScriptTimeout, []string{"500ms", "slow"}},
		"deadline":       {"timeout: 2s\n" + script("name: long, run: sleep 30"), bootstrap.DeadlineExceeded, []string{"(long)", "2s"}},
		"hung download":  {"timeout: 2s\n" + script("script: '@ORIGIN@/hang"+query+"'"), bootstrap.DeadlineExceeded, []string{"/hang"}},
		"reboot loop":    {script("run: exit 194, every: boot"), bootstrap.RebootRefused, nil},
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
			for _, canary := range []string{"CANARY", strings.TrimPrefix(world.WebhookSecret, "whsec_")} {
				if all := n.everything(layout.LogDir, layout.Journal, layout.Outbox); strings.Contains(all, canary) {
					t.Errorf("%s shows in:\n%s", canary, all)
				}
			}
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
	if event := n.failed(bootstrap.DownloadNotFound); event.Detail.Stage != "downloading" || event.Detail.Step != 2 {
		t.Errorf("%s", event.Line())
	}

	n.Put("late", []byte("echo late >>$TRACE"))
	n.exits(0, "run", "--retry")
	n.ran("a b c late")
	if n.read(layout.ErrorFile) != "" {
		t.Error("a ready node still has its error file")
	}
}

func TestABackgroundDownloadIsTriedAgainWhenItsPhaseBegins(t *testing.T) {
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
	if attempts := n.status().Steps[0].Attempts; attempts != 3 {
		t.Errorf("%d attempts", attempts)
	}
}

func TestEarlyBootFaultsPass(t *testing.T) {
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
		t.Errorf("the sequence went from %d to %d", outage, ready.Sequence)
	}
}

func TestOffACloudNothingAsksTheMetadataService(t *testing.T) {
	n := newTrial(t, "")
	n.write("/run/cloud-init/instance-data.json", `{"v1": {"instance_id": "iid-7", "local_hostname": "N1.corp.test other.test"}}`)
	n.write("/var/lib/cloud/instance/user-data.txt", header+webhook+"actions: {preinstall: [{script: s3://boot/a}]}")
	n.exits(1, "run", "--cloud", "none")
	if node := n.failed(bootstrap.CredentialsUnavailable).Compute; node.InstanceID != "iid-7" || node.Name != "n1.corp.test" {
		t.Errorf("%+v", node)
	}
	if asked := n.Requests("/latest/"); len(asked) > 0 {
		t.Errorf("asked %v", asked)
	}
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

func TestAReportIsOwedUntilItIsDelivered(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{run: echo a >>$TRACE}]}")
	n.Hook("/report", world.Always("reset"))
	contains(t, n.exits(0, "run"), "stays queued")
	n.Hook("/report", nil)
	n.exits(0, "run")
	n.exits(0, "run")
	n.ran("a")
	if n.reported(bootstrap.Ready); len(n.Controller.Reports()) != 1 {
		t.Errorf("%d reports", len(n.Controller.Reports()))
	}
}

func TestARefusedReportFailsNothingAndIsDropped(t *testing.T) {
	n := newTrial(t, "")
	n.Hook("/report", world.Always("403"))
	contains(t, n.exits(0, "run"), "refused the report: HTTP 403")
	n.Hook("/report", nil)
	if n.exits(0, "run"); len(n.Controller.Reports()) != 0 {
		t.Error("it was sent again")
	}
}

func TestProgressIsReportedAndCoalesced(t *testing.T) {
	n := newTrial(t, "actions:\n  preinstall:\n"+strings.Repeat("  - run: 'true'\n", 50)+"  - run: until [ -e $DIR/go ]; do sleep 0.02; done")
	run := n.start("run")
	n.eventually("progress", func() bool {
		step, _ := n.Controller.Latest("").Current()
		return step.ID == "preinstall/51"
	})
	n.write("go", "")
	n.wait(run, 0)
	reports := n.Controller.Reports()
	if len(reports) > 25 || !slices.IsSortedFunc(reports, func(a, b world.Report) int { return int(a.Sequence) - int(b.Sequence) }) {
		t.Errorf("%d reports, or out of order", len(reports))
	}
	for line := range strings.Lines(n.read(layout.EventsFile)) {
		must(t, json.Unmarshal([]byte(line), new(bootstrap.Event)))
	}
}

func TestOutputIsBoundedEverywhere(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{run: 'echo first >&2; seq 1500000 >&2; exit 1'}]}")
	printed := n.exits(1, "run")
	stderr, log := n.failed(bootstrap.ScriptFailed).Detail.Error.Stderr, n.read(layout.StepLogs+"/preinstall-1.log")
	if len(stderr) != 4096 || !strings.HasSuffix(stderr, "1500000\n") || len(printed) > 1<<20 {
		t.Errorf("%d bytes of stderr, %d printed", len(stderr), len(printed))
	}
	if len(log) > 5<<20 || !strings.HasPrefix(log, "first\n") || !strings.HasSuffix(log, "1500000\n") {
		t.Errorf("the log has %d bytes", len(log))
	}
}

func TestOutputCannotDriveATerminal(t *testing.T) {
	n := newTrial(t, `actions: {preinstall: [{name: "a\e[2Jb", run: "printf '\\033]0;title\\007\\033[31mred\\010' >&2; exit 1"}]}`)
	printed := n.exits(1, "run") + n.exits(1, "status")
	if contains(t, printed, "red"); strings.ContainsAny(printed, "\x1b\a\b") {
		t.Errorf("%q", printed)
	}
}
