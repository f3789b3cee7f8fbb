package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

// calls records what a mock was told.
type calls struct {
	mu   sync.Mutex
	list []string
}

func (c *calls) add(call string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.list = append(c.list, call)
}

// String leaves out repeats of progress, whose number depends on timing.
func (c *calls) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return strings.Join(slices.DeleteFunc(slices.Clone(c.list), func(call string) bool { return call == "beat" || call == "RUNNING" }), " ")
}

func (c *calls) has(call string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Contains(c.list, call)
}

func (c *calls) are(t *testing.T, want string) {
	t.Helper()
	if got := c.String(); got != want {
		t.Fatalf("the receiver got %q, want %q", got, want)
	}
}

// withReporter adds a reporter, in a layer beneath the user data.
func (n *trial) withReporter(reporter string) {
	n.write("/etc/nodeboot/config.d/report.yaml", header+"report: [{"+reporter+"}]")
}

// mockQueryAPIs takes exactly the requests of AWS's references for these three actions. early is how many completions come too soon.
func (n *trial) mockQueryAPIs(early int) *calls {
	got := new(calls)
	const hook = "AutoScalingGroupName=g&InstanceId=" + world.InstanceID
	n.Hook("/", func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		body, _ := io.ReadAll(r.Body)
		form, _ := url.ParseQuery(string(body))
		action, call := form.Get("Action"), form.Get("Status")+form.Get("LifecycleActionResult")
		service, want := "autoscaling", hook+"&LifecycleActionResult="+call+"&LifecycleHookName=h&Version=2011-01-01"
		switch action {
		case "SignalResource":
			service, want = "cloudformation", "LogicalResourceId=Nodes&StackName=s&Status="+call+"&UniqueId="+world.InstanceID+"&Version=2010-05-15"
		case "RecordLifecycleActionHeartbeat":
			call, want = "beat", hook+"&LifecycleHookName=h&Version=2011-01-01"
		default:
			if n.Controller.Latest("").State == bootstrap.Running {
				n.t.Error("the hook was completed before the webhook had the outcome")
			}
			if early--; early >= 0 {
				http.Error(w, "<ErrorResponse><Error><Code>ValidationError</Code><Message>No active Lifecycle Action found</Message></Error></ErrorResponse>", http.StatusBadRequest)
				return
			}
		}
		if form.Encode() != "Action="+action+"&"+want || !strings.Contains(r.Header.Get("Authorization"), "/us-east-1/"+service+"/") {
			n.t.Errorf("a request that AWS would refuse: %s", body)
		}
		got.add(call)
		fmt.Fprintf(w, "<%sResponse><%[1]sResult/></%[1]sResponse>", action)
	})
	return got
}

func TestCloudFormationIsSignalledOnceForEachInstance(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{run: 'true', reboot: true}]}")
	n.withReporter("cloudformation: {stack: s, resource: Nodes}")
	signals := n.mockQueryAPIs(0)
	n.exits(3, "run")
	signals.are(t, "")
	n.exits(0, "run")
	n.exits(0, "update", "--force")
	n.exits(0, "run", "--retry")
	n.reboot("second")
	n.exits(0, "run")
	signals.are(t, "SUCCESS")
}

func TestAWaitConditionGetsTheReason(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{name: "+strings.Repeat("é", 3000)+", run: exit 7}]}")
	n.withReporter("cloudformation: {handle: '@ORIGIN@/handle?Signature=CANARY%2F1'}")
	got := new(calls)
	n.Hook("/handle", func(_ http.ResponseWriter, r *http.Request, _ http.Handler) {
		body, _ := io.ReadAll(r.Body)
		var signal struct{ Status, UniqueID, Reason string }
		_ = json.Unmarshal(body, &signal)
		got.add(fmt.Sprintf("%s %s %q %v %s %s %.33s", r.Method, r.URL.RawQuery, r.Header["Content-Type"], len(body) < 4050, signal.Status, signal.UniqueID, signal.Reason))
	})
	if strings.Contains(n.exits(1, "run"), "CANARY") {
		t.Error("the handle's signature was logged")
	}
	got.are(t, "PUT Signature=CANARY%2F1 [] true FAILURE "+world.InstanceID+" ScriptFailed: preinstall script 1")
}

func TestAWarmPool(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{run: echo pre >>$TRACE; sleep 0.5}]}\njoin: {command: [sh, -c, echo join >>$TRACE]}")
	n.withReporter("autoscaling: {hook: h}")
	n.Instance.Set("meta-data/tags/instance/aws:autoscaling:groupName", "g")
	target := func(state string) { n.Instance.Set("meta-data/autoscaling/target-lifecycle-state", state) }
	hook := n.mockQueryAPIs(2)

	target("Warmed:Running")
	for boot := range 4 { // more often than a step may be started
		n.reboot(fmt.Sprint(boot))
		n.exits(3, "run")
	}
	n.exits(0, "update")
	n.reported(bootstrap.Warm)
	n.ran("pre")
	if hook.are(t, "CONTINUE"); !hook.has("beat") {
		t.Error("no heartbeat")
	}

	target("InService")
	n.exits(0, "update")
	n.reported(bootstrap.Ready)
	n.ran("pre join")
	n.idles(0)
	n.reboot("later")
	n.exits(0, "run")
	hook.are(t, "CONTINUE CONTINUE")

	for _, state := range []string{"Warmed:Running", "InService"} { // back into the pool, and out again
		target(state)
		n.exits(0, "update")
	}
	hook.are(t, "CONTINUE CONTINUE CONTINUE")
}

func TestAFailureAbandonsTheLaunch(t *testing.T) {
	n := newTrial(t, "unknownKey: 1")
	n.withReporter("autoscaling: {group: g, hook: h}}, {s3: s3://boot/status/")
	hook := n.mockQueryAPIs(0)
	n.exits(1, "run")
	hook.are(t, "ABANDON")
	if stored := n.Get("status/" + world.InstanceID + ".json"); !bytes.Equal(stored, n.Controller.Latest("").Body) {
		t.Errorf("S3 has %s", stored)
	}
}

func TestCloudPipeline(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{run: test -e $DIR/go}]}\nsecrets: {api: 'file:/token'}")
	n.write("/token", "CANARY-jwt\n")
	n.withReporter("cloudPipeline: {url: '@ORIGIN@/pipeline/restapi/', token: $(secret.api), runId: 42}}, {cloudPipeline: {url: 'https://a', token: none, runId: pool-1}")
	log := new(calls)
	n.Hook("/pipeline/restapi/run/42/log", func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		var entry struct {
			RunID                                     int
			Date, Status, TaskName, LogText, Instance string
		}
		decoder := json.NewDecoder(r.Body)
		decoder.DisallowUnknownFields()
		if decoder.Decode(&entry) != nil || r.Header.Get("Authorization") != "Bearer CANARY-jwt" ||
			!regexp.MustCompile(`^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3}$`).MatchString(entry.Date) {
			t.Errorf("%+v", entry)
		}
		if log.add(entry.Status); entry.Status == "SUCCESS" {
			fmt.Fprint(w, `{"status": "ERROR", "message": "Access is denied for CANARY-jwt"}`)
		} else {
			fmt.Fprint(w, `{"status": "OK"}`)
		}
	})
	n.exits(1, "run")
	n.write("go", "")
	contains(t, n.exits(0, "run", "--retry"), "refused the report", "Access is denied for REDACTED")
	log.are(t, "FAILURE SUCCESS")
}

func freePort(t *testing.T) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
}

func TestThePortIsOpenOnlyWhileTheNodeIsReady(t *testing.T) {
	n, port := newTrial(t, "actions: {preinstall: [{run: test -e $DIR/go}]}"), freePort(t)
	n.withReporter("port: " + port)
	open := func() bool {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", "127.0.0.1:"+port)
		return err == nil && conn.Close() == nil
	}
	if n.exits(1, "run"); open() {
		t.Error("a failed node listens")
	}
	n.write("go", "")
	if n.exits(0, "run", "--retry"); !open() {
		t.Error("a ready node does not listen")
	}
	n.exits(0, "clean")
	n.eventually("the port to close", func() bool { return !open() })
}
