package main

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/nodeboot/nodeboot/internal/testing/world"
)

const (
	errorFile = "/var/log/parallelcluster/bootstrap_error_msg"
	advice    = " Please check /var/log/cfn-init.log in the head node, or check the cfn-init.log in CloudWatch logs." +
		" Please refer to https://docs.aws.amazon.com/parallelcluster/latest/ug/troubleshooting-v3.html" +
		"#troubleshooting-v3-get-logs for more details on ParallelCluster logs.\n"
)

// newCluster gives every kind of node the same custom actions.
func newCluster(t *testing.T, customActions string) *trial {
	n := newTrial(t, "")
	n.write("/opt/parallelcluster/shared/cluster-config.yaml", `
Unrelated: {Tag: !Ref x, Twice: 1, Twice: 2}
HeadNode: &node
  CustomActions: `+customActions+`
Scheduling: {Scheduler: slurm, SlurmQueues: [{Name: q0, CustomActions: null}, {<<: *node, Name: q1}]}
LoginNodes: {Pools: [{<<: [*node], Name: p1}]}`)
	n.Put("a", []byte(`printf '[%s]' "$@" >>$TRACE
case $1 in
  env) env | grep ^cfn_ | sort >>$TRACE;;
  fail) echo no space >&2; exit 7;;
esac`))
	n.Put("python", []byte("#!/bin/nonesuch\n"))
	return n
}

// runPcluster returns the stdout of a call, which is the part that must be the original's.
func runPcluster(n *trial, want int, flags string) string {
	n.t.Helper()
	var stdout strings.Builder
	cmd := exec.CommandContext(n.t.Context(), "nodeboot", strings.Fields("pcluster -r us-east-1 -s hpc "+flags)...)
	cmd.Env = n.env
	cmd.Stdout = &stdout
	cmd.Stderr = &n.output
	must(n.t, cmd.Start())
	n.wait(cmd, want)
	return strings.ReplaceAll(stdout.String(), n.Origin, "@ORIGIN@")
}

func TestPclusterRunsTheScriptsOfItsNodeEveryTime(t *testing.T) {
	n := newCluster(t, `{
    OnNodeStart: {Sequence: [{Script: "@ORIGIN@/a", Args: [1.10, a b]}, {Script: "s3://boot//a", Args: [env]}]},
    OnNodeConfigured: {Script: s3://boot/a}, OnNodeUpdated: malformed}`)
	runPcluster(n, 0, "-preinstall -n HeadNode")
	const first = `[1.10][a b][env]cfn_postinstall="s3://boot/a" cfn_postinstall_args=() ` +
		`cfn_postupdate="" cfn_postupdate_args=() ` +
		`cfn_preinstall="s3://boot//a" cfn_preinstall_args=("env")`
	runPcluster(n, 0, "-postinstall -n ComputeFleet -q q1")
	runPcluster(n, 0, "-postinstall -n LoginNode -p p1")
	runPcluster(n, 0, "-postinstall -n ComputeFleet -q q0")
	want := "Dry run, would download and execute scripts:\n  s3://boot/a with args None\n"
	checkEqual(t, "stdout of a dry run", runPcluster(n, 0, "-postinstall -n HeadNode -d"), want)
	n.ran(first + " [][]")
}

func TestPclusterFailures(t *testing.T) {
	t.Parallel()
	event := func(role, message, detail, node string) string {
		return fmt.Sprintf(`{"datetime":"NOW","version":0,"scheduler":"slurm","cluster-name":null,`+
			`"node-role":%q,"component":"custom-action",`+
			`"level":"ERROR","instance-id":"i-1","event-type":"custom-action-error","message":%q,`+
			`"detail":{"action":"OnNodeStart","step":2,%s},%s}`+"\n", role, message, detail, node)
	}
	const (
		machine = `"hostname":null,"instance-id":"i-1","instance-type":null,`
		compute = `"compute":{"address":null,"availability-zone":null,"compute-resource":"small",` + machine +
			`"name":"q1-dy-small-1","node-type":"dynamic","queue-name":"q1"}`
		login    = `"login":{"address":null,"availability-zone":null,` + machine + `"pool-name":"p1"}`
		download = "Failed to download OnNodeStart script 2"
		execute  = "Failed to execute OnNodeStart script 2"
		notFound = "An error occurred (404) when calling the HeadObject operation: Not Found"
	)
	timestamp := regexp.MustCompile(`\d{4}-[-\dT:]+\.\d{3}\+00:00`)
	for name, tc := range map[string]struct{ node, script, trace, stdout, file string }{
		"head": {
			node:   "HeadNode",
			script: "s3://boot/a",
			trace:  "[][fail]",
			stdout: "fetch_and_run - " + execute + " s3://boot/a, return code: 7." + advice,
			file:   "fetch_and_run - " + execute + ", return code: 7." + advice,
		},
		"login": {
			node:   "LoginNode",
			script: "s3://boot/a",
			trace:  "[][fail]",
			stdout: "fetch_and_run - " + execute + " s3://boot/a, return code: 7." + advice +
				execute + " s3://boot/a, return code: 7.\n",
			file: event("LoginNode", execute+", return code: 7.",
				`"stage":"executing","error":{"exit_code":7,"stderr":"no space\n"}`, login),
		},
		"missing in S3": {
			node:   "ComputeFleet",
			script: "s3://boot/none",
			stdout: download + " s3://boot/none using aws s3, cause: " + notFound + ".\n",
			file: event("ComputeFleet", download+" using aws s3.",
				`"stage":"downloading","error":"`+notFound+`"`, compute),
		},
		"missing at a signed URL": {
			node:   "ComputeFleet",
			script: "@ORIGIN@/none?sig=CANARY",
			stdout: download + " @ORIGIN@/none?REDACTED, HTTP status code 404.\n",
			file: event("ComputeFleet", download+" via HTTP.",
				`"stage":"downloading","error":{"status_code":404,"status_reason":"Not Found"}`, compute),
		},
		"local path": {
			node:   "ComputeFleet",
			script: "/bin/true",
			stdout: download + " /bin/true, URL must be an s3 or HTTPs.\n",
			file: event("ComputeFleet", download+", URL must be an s3 or HTTPs.",
				`"stage":"downloading","error":null`, compute),
		},
		"cannot start": {
			node:   "HeadNode",
			script: "s3://boot/python",
			trace:  "[]",
			stdout: "fetch_and_run - " + execute + " s3://boot/python, return code: 127." + advice,
			file:   "fetch_and_run - " + execute + ", return code: 127." + advice,
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := newCluster(t, `{OnNodeStart: {Sequence: [
    {Script: s3://boot/a}, {Script: "`+tc.script+`", Args: [fail]}, {Script: s3://boot/a}]}}`)
			nodeSpec := n.write("name", "q1-dy-small-1\n")
			flags := "-preinstall -q q1 -p p1 --instance-id i-1 --resource small"
			stdout := runPcluster(n, 1, flags+" -n "+tc.node+" --node-spec-file "+nodeSpec)
			if diff := cmp.Diff(tc.stdout, stdout); diff != "" {
				t.Errorf("stdout differs (-want +got):\n%s\n%s", diff, n.output.String())
			}
			file := timestamp.ReplaceAllString(n.read(errorFile), "NOW")
			if diff := cmp.Diff(tc.file, file); diff != "" {
				t.Errorf("the error file differs (-want +got):\n%s\n%s", diff, n.output.String())
			}
			omits(t, n.output.String(), "CANARY")
			n.ran(tc.trace)
		})
	}
}

func TestPclusterNamesAMalformedEntry(t *testing.T) {
	t.Parallel()
	for entry, want := range map[string]string{
		"s3://boot/a": ":4:32: OnNodeStart must have a Script",
		"{Sequence: [{Script: s3://boot/a}, {Args: [x]}]}": "OnNodeStart.Sequence[1] must have a Script",
		"{Sequence: s3://boot/a}":                          "OnNodeStart.Sequence must be a list",
		"{Script: s3://boot/a, Args: x}":                   "OnNodeStart.Args must be a list",
		"{Script: s3://boot/a, Args: [{a: b}]}":            "OnNodeStart.Args[0] must be text",
	} {
		t.Run(want, func(t *testing.T) {
			n := newCluster(t, "{OnNodeStart: "+entry+"}")
			contains(t, runPcluster(n, 1, "-preinstall -n HeadNode"), want)
			n.ran("")
		})
	}
}

func TestPclusterUpdatesOnlyWhileTheStackDoes(t *testing.T) {
	n := newCluster(t, "{OnNodeUpdated: {Script: s3://boot/a, Args: [fail]}}")
	stack := func(status string) {
		n.Hook("/", func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			fmt.Fprintf(w, "<DescribeStacksResponse><DescribeStacksResult><Stacks><member><StackStatus>%s</StackStatus>"+
				"</member></Stacks></DescribeStacksResult></DescribeStacksResponse>", status)
		})
	}
	n.Hook("/", world.Always("403"))
	contains(t, runPcluster(n, 1, "-postupdate -n HeadNode"), "Node of type: 'HeadNode' failed to get the stack status")
	stack("CREATE_COMPLETE")
	contains(t, runPcluster(n, 0, "-postupdate -n HeadNode"), "in state CREATE_COMPLETE, doing nothing")
	stack("UPDATE_IN_PROGRESS")
	runPcluster(n, 1, "-postupdate -n HeadNode")
	n.ran("[fail]")
	checkEqual(t, "the error file after an update", n.read(errorFile), "")
}

func TestPclusterTellsSyslogAndWaitsForTheCloudWatchAgent(t *testing.T) {
	n := newCluster(t, "{OnNodeStart: {Script: s3://boot/a, Args: [fail]}}")
	n.write("/opt/aws/amazon-cloudwatch-agent/bin/amazon-cloudwatch-agent", "")
	short, err := os.MkdirTemp("", "dev") // the path of a socket has at most 107 bytes
	must(t, err)
	defer os.RemoveAll(short)
	must(t, os.Symlink(short, n.root.Path("/dev")))
	must(t, os.Symlink(string(n.root), short+"/root"))
	n.env = append(n.env, "NODEBOOT_ROOT="+short+"/root")
	syslog, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: short + "/log"})
	must(t, err)
	defer func() { must(t, syslog.Close()) }()

	began := time.Now()
	runPcluster(n, 1, "-preinstall -n ComputeFleet -q q1")
	if took := time.Since(began); took < 5*time.Second {
		t.Errorf("it exited after %v, want a wait of at least 5s", took)
	}
	must(t, syslog.SetReadDeadline(time.Now().Add(time.Second)))
	line := make([]byte, 1024)
	_, err = syslog.Read(line)
	must(t, err)
	contains(t, string(line), "<13>", " parallelcluster[", "Failed to execute OnNodeStart script 1")
}

func TestTheShimPassesItsArgumentsOn(t *testing.T) {
	n := newCluster(t, "{OnNodeStart: {Script: s3://boot/a, Args: [fail]}}")
	python, err := exec.LookPath("python3")
	if err != nil && os.Getenv("CI") == "" {
		t.Skip("the shim needs python3")
	}
	const shim = "../../packaging/pcluster/custom_action_executor.py"
	cmd := exec.CommandContext(t.Context(), python, shim, "-q", "", "-n", "HeadNode", "-preinstall")
	cmd.Env = n.env
	cmd.Stderr = &n.output
	must(t, cmd.Start())
	n.wait(cmd, 1)
	n.ran("[fail]")
}
