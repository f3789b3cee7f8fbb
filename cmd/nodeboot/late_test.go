package main

// These tests are of clouds that are late, slow or throttled, and of machines with less access than they might have.

import (
	"bytes"
	"crypto/md5"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

const (
	statusObject = "status/" + world.InstanceID + ".json"
	targetState  = "meta-data/autoscaling/target-lifecycle-state"
	roleName     = "meta-data/iam/security-credentials"
)

// refuse answers in the way of the protocol that the request has.
func refuse(w http.ResponseWriter, r *http.Request, status int, code string) {
	body := "<Error><Code>" + code + "</Code></Error>"
	switch {
	case r.Header.Get("X-Amz-Target") != "":
		body = `{"__type": "` + code + `"}`
	case strings.Contains(r.Header.Get("Authorization"), "/ec2/"):
		body = "<Response><Errors>" + body + "</Errors></Response>"
	case r.Method == http.MethodPost:
		body = "<ErrorResponse>" + body + "</ErrorResponse>"
	}
	http.Error(w, body, status)
}

// refuseWhile puts a refusal in front of all of AWS, for the signed requests that pick chooses.
func refuseWhile(n *trial, status int, code string, pick func(*http.Request) bool) {
	n.Guard(func(w http.ResponseWriter, r *http.Request) bool {
		refused := strings.HasPrefix(r.Header.Get("Authorization"), "AWS4") && pick(r)
		if refused {
			refuse(w, r, status, code)
		}
		return refused
	})
}

// forTheFirst picks all requests for a while after the first.
func forTheFirst(d time.Duration) func(*http.Request) bool {
	first := sync.OnceValue(time.Now)
	return func(*http.Request) bool { return time.Since(first()) < d }
}

func mockParameter(n *trial, value func() string) {
	n.Hook("/", func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		fmt.Fprintf(w, `{"Parameter": {"Value": %q}}`, value())
	})
}

func TestReportsOutlastALateRole(t *testing.T) {
	n := newTrial(t, "")
	withReporter(n, "s3: s3://boot/status}, {cloudformation: {stack: s, resource: Nodes}}, "+
		"{autoscaling: {group: g, hook: h}")
	n.Instance.Set(targetState, "InService")
	signals := mockQueryAPIs(n, 0)
	refuseWhile(n, http.StatusForbidden, "AccessDenied", forTheFirst(3*time.Second))
	n.exits(0, "run")
	n.exits(0, "update") // in case the machine is so slow that the run's own attempts were too few
	signals.are(t, "SUCCESS CONTINUE")
	contains(t, string(n.Get(statusObject)), `"state":"ready"`)
}

func TestADeniedReportStaysQueuedUntilThePolicyIsFixed(t *testing.T) {
	n := newTrial(t, "")
	withReporter(n, "s3: s3://boot/status")
	var fixed atomic.Bool
	refuseWhile(n, http.StatusForbidden, "AccessDenied", func(*http.Request) bool { return !fixed.Load() })
	contains(t, n.exits(0, "run"), "stays queued", "AccessDenied")
	before := len(n.Requests("PUT /boot/status"))
	checkEqual(t, "what a tick logs", n.exits(0, "update"), "")
	checkCount(t, "requests", n.Requests("PUT /boot/status"), before+1)
	fixed.Store(true)
	contains(t, n.exits(0, "update"), "reported ready to s3")
}

func TestNoEvidenceIsSentWhileTheStatusIsDenied(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{run: exit 1}]}")
	withReporter(n, "s3: s3://boot/status")
	var fixed atomic.Bool
	refuseWhile(n, http.StatusForbidden, "AccessDenied", func(*http.Request) bool { return !fixed.Load() })
	n.exits(1, "run")
	n.exits(0, "update")
	checkCount(t, "uploads", n.Requests(".tar.gz"), 0)
	fixed.Store(true)
	n.exits(0, "update")
	checkCount(t, "uploads", n.Requests(".tar.gz"), 1)
}

func TestAnExpiredTokenIsReplaced(t *testing.T) {
	n := newTrial(t, "")
	withReporter(n, "cloudformation: {stack: s, resource: Nodes}")
	signals := mockQueryAPIs(n, 0)
	refuseWhile(n, http.StatusBadRequest, "ExpiredToken", func(r *http.Request) bool {
		n.Instance.Set(roleName+"/node", `{"Code": "Success", "AccessKeyId": "a", "SecretAccessKey": "b",
			"Token": "new", "Expiration": "2999-01-01T00:00:00Z"}`)
		return r.Header.Get("X-Amz-Security-Token") != "new"
	})
	n.exits(0, "run")
	signals.are(t, "SUCCESS")
}

func TestADownloadOutlastsALateRole(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{script: s3://boot/a.sh}]}")
	n.Put("a.sh", []byte("echo ran >>$TRACE"))
	refuseWhile(n, http.StatusForbidden, "AccessDenied", forTheFirst(3*time.Second))
	n.exits(0, "run")
	n.ran("ran")
}

func TestASecretOutlastsALateRole(t *testing.T) {
	n := newTrial(t, "secrets: {db: ssm:db}\nactions: {preinstall: [{run: echo $DB >>$TRACE, env: {DB: $(secret.db)}}]}")
	mockParameter(n, func() string { return "hunter22" })
	refuseWhile(n, http.StatusBadRequest, "AccessDeniedException", forTheFirst(3*time.Second))
	n.exits(0, "run")
	n.ran("hunter22")
}

func TestAReadyNodeDoesNotWaitOutADenial(t *testing.T) {
	n := newTrial(t, "")
	n.exits(0, "run")
	n.configure("actions: {preinstall: [{script: s3://boot/a.sh}]}")
	n.Hook("/boot/a.sh", world.Always("403"))
	n.exits(1, "run", "--retry")
	checkCount(t, "requests", n.Requests("/boot/a.sh"), 1)
}

func TestALateTargetLifecycleStateIsWaitedFor(t *testing.T) {
	n := newTrial(t, "join: {command: [sh, -c, echo join >>$TRACE]}")
	withReporter(n, "autoscaling: {group: g, hook: h}")
	hook := mockQueryAPIs(n, 0)
	run := n.start("run")
	n.eventually("three looks", func() bool { return len(n.Requests("target-lifecycle-state")) >= 3 })
	n.Instance.Set(targetState, "Warmed:Stopped")
	n.wait(run, 3)
	n.reported(bootstrap.Warm)
	n.ran("")
	hook.are(t, "CONTINUE")
}

func TestAWarmInstanceDoesNotJoinWhileItsReporterIsOff(t *testing.T) {
	n := newTrial(t, "join: {command: [sh, -c, echo join >>$TRACE]}")
	withReporter(n, "autoscaling: {group: $(tag.group), hook: h}")
	n.Instance.Set("meta-data/tags/instance/another", "")
	n.Instance.Set(targetState, "Warmed:Stopped")
	contains(t, n.exits(3, "run"), "a reporter is off")
	n.ran("")
}

func TestAReusedInstanceCompletesItsHookAgain(t *testing.T) {
	n := newTrial(t, "")
	withReporter(n, "autoscaling: {group: g, hook: h}")
	n.Instance.Set(targetState, "InService")
	hook := mockQueryAPIs(n, 0)
	for _, boot := range []string{"first", "after the pool"} {
		n.reboot(boot)
		n.exits(0, "run")
		n.exits(0, "run")
		n.exits(0, "update")
	}
	hook.are(t, "CONTINUE CONTINUE")
}

func TestAReusedInstanceRetriesAThrottledAnswerAtOnce(t *testing.T) {
	n := newTrial(t, "")
	withReporter(n, "autoscaling: {group: g, hook: h}")
	n.Instance.Set(targetState, "InService")
	hook := mockQueryAPIs(n, 0)
	n.exits(0, "run")
	n.reboot("after the pool")
	var answers atomic.Int64
	refuseWhile(n, http.StatusBadRequest, "Throttling", func(r *http.Request) bool {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		return bytes.Contains(body, []byte("CompleteLifecycleAction")) && answers.Add(1) == 1
	})
	n.exits(0, "run")
	hook.are(t, "CONTINUE CONTINUE")
}

func TestAPlainRebootFindsNoHookWaitingAndSaysNothing(t *testing.T) {
	n := newTrial(t, "")
	withReporter(n, "autoscaling: {group: g, hook: h}")
	n.Instance.Set(targetState, "InService")
	mockQueryAPIs(n, 0)
	n.exits(0, "run")
	n.reboot("second")
	var attempts atomic.Int64
	refuseWhile(n, http.StatusBadRequest, "ValidationError", func(r *http.Request) bool {
		if r.FormValue("Action") == "CompleteLifecycleAction" {
			attempts.Add(1)
		}
		return true
	})
	omits(t, n.exits(0, "run")+n.exits(0, "update"), "autoscaling")
	checkEqual(t, "attempts", attempts.Load(), 2)
}

func TestAThrottledHeartbeatIsRetried(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{run: 'until [ -e $DIR/go ]; do sleep 0.1; done'}]}")
	withReporter(n, "autoscaling: {group: g, hook: h}")
	n.Instance.Set(targetState, "InService")
	hook := mockQueryAPIs(n, 0)
	// More are refused than the run has news for, and the next heartbeat that is due anyway would be refused too.
	var requests atomic.Int64
	refuseWhile(n, http.StatusBadRequest, "Throttling", func(*http.Request) bool { return requests.Add(1) <= 5 })
	run := n.start("run")
	n.eventually("a heartbeat", func() bool { return hook.has("beat") })
	n.write("go", "")
	n.wait(run, 0)
}

const signedWebhook = header + `secrets: {key: ssm:key}
report: [{webhook: {url: '@ORIGIN@/report', secret: $(secret.key)}}]
actions: {preinstall: [{run: sleep 1.2}, {run: sleep 1.2}, {run: 'until [ -e $DIR/go ]; do sleep 0.1; done'}]}`

func TestAReportersSecretIsReadOnce(t *testing.T) {
	n := newTrial(t, "")
	n.Instance.Set("user-data", n.fill(signedWebhook))
	mockParameter(n, func() string { return world.WebhookSecret })
	run := n.start("run")
	n.eventually("two reports", func() bool { return len(n.Controller.Reports()) >= 2 })
	n.write("go", "")
	n.wait(run, 0)
	n.reported(bootstrap.Ready)
	checkEqual(t, "reads", len(n.Requests("POST /"))-len(n.Requests("POST /report")), 1)
}

func TestAResultIsNotLostToASecretThatWasJustRotated(t *testing.T) {
	n := newTrial(t, "")
	n.Instance.Set("user-data", n.fill(signedWebhook))
	var rotated atomic.Bool
	mockParameter(n, func() string {
		if rotated.Load() {
			return world.WebhookSecret
		}
		return "whsec_b2xkLW9sZC1vbGQtb2xk"
	})
	run := n.start("run")
	n.eventually("a report", func() bool { return len(n.Requests("POST /report")) > 0 })
	rotated.Store(true)
	n.write("go", "")
	n.wait(run, 0)
	n.reported(bootstrap.Ready)
}

func TestTagsComeFromTheAPIWhereTheMetadataHasNone(t *testing.T) {
	n := newTrial(t, `actions: {preinstall: [{run: 'echo "$@" >>$TRACE', args: [$(tag.Name), $(tag.cost/center)]}]}`)
	n.Hook("/", func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		body, _ := io.ReadAll(r.Body)
		const want = "Action=DescribeTags&Filter.1.Name=resource-id&Filter.1.Value.1=" + world.InstanceID
		checkEqual(t, "the request", string(body), want+"&Version=2016-11-15")
		contains(t, r.Header.Get("Authorization"), "/us-east-1/ec2/")
		fmt.Fprint(w, `<DescribeTagsResponse><tagSet><item><key>Name</key><value>42</value></item>
			<item><key>cost/center</key><value>r&amp;d</value></item></tagSet></DescribeTagsResponse>`)
	})
	n.exits(0, "run")
	n.ran("42 r&d")
	checkEqual(t, "calls", len(n.Requests("POST /"))-len(n.Requests("POST /report")), 1)
}

func TestAReporterWithoutItsTagIsOff(t *testing.T) {
	n := newTrial(t, "")
	withReporter(n, "cloudPipeline: {url: '@ORIGIN@/pipeline', token: t, runId: $(tag.Name)}")
	refuseWhile(n, http.StatusForbidden, "UnauthorizedOperation", func(*http.Request) bool { return true })
	contains(t, n.exits(0, "run"), "a reporter is off", "$(tag.Name)", "ec2:DescribeTags", "UnauthorizedOperation")
	n.reported(bootstrap.Ready)
	checkCount(t, "requests", n.Requests("/pipeline"), 0)
	checkEqual(t, "what a tick logs", n.exits(0, "update"), "")
	contains(t, n.exits(1, "doctor"), "it is off")

	n.Instance.Set("meta-data/tags/instance/Name", "42")
	n.Hook("/pipeline/run/42/log", func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		fmt.Fprint(w, `{"status": "OK"}`)
	})
	contains(t, n.exits(0, "update"), "reported ready to cloudPipeline")
	checkEqual(t, "what the next tick logs", n.exits(0, "update"), "")
}

func TestAStackIsSignalledOnceItsTagTurnsUp(t *testing.T) {
	n := newTrial(t, "")
	withReporter(n, "cloudformation: {stack: $(tag.stack), resource: Nodes}")
	n.Instance.Set("meta-data/tags/instance/another", "")
	signals := mockQueryAPIs(n, 0)
	contains(t, n.exits(0, "run"), "a reporter is off")
	n.Instance.Set("meta-data/tags/instance/stack", "s")
	n.exits(0, "update")
	n.exits(0, "update")
	signals.are(t, "SUCCESS")
}

func TestATagThatCannotBeSeenIsNotBlamedOnTheConfig(t *testing.T) {
	n := newTrial(t, "env: {A: $(tag.a)}")
	refuseWhile(n, http.StatusBadRequest, "InvalidAction", func(*http.Request) bool { return true })
	n.exits(1, "run")
	n.failed(bootstrap.ConfigInvalid, "InstanceMetadataTags=enabled")
}

func TestALaunchIsAbandonedWithoutItsTargetState(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{run: exit 1}]}")
	withReporter(n, "autoscaling: {group: g, hook: h}")
	n.Hook("/latest/"+targetState, world.Always("503"))
	hook := mockQueryAPIs(n, 0)
	n.exits(1, "run")
	hook.are(t, "ABANDON")
}

func TestASlowMetadataService(t *testing.T) {
	n := newTrial(t, "")
	n.Hook("/latest/api/token", world.Slow(2500*time.Millisecond))
	n.Hook("/latest/user-data", world.Slow(5500*time.Millisecond))
	n.exits(0, "run")
	n.reported(bootstrap.Ready)
}

func TestAPublicObjectNeedsNoRole(t *testing.T) {
	n := newTrial(t, "actions: {preinstall: [{script: s3://boot/a.sh}]}")
	n.Put("a.sh", []byte("echo ran >>$TRACE"))
	n.Instance.Remove(roleName)
	contains(t, n.exits(0, "doctor"), "✓ credentials: none for AWS")
	n.exits(0, "run")
	n.ran("ran")
}

func TestDoctorFailsAMachineWithoutTheRoleThatAReporterNeeds(t *testing.T) {
	n := newTrial(t, "")
	withReporter(n, "s3: s3://boot/status")
	n.Instance.Remove(roleName)
	contains(t, n.exits(1, "doctor"), "✗ credentials")
}

func TestDoctorGivesAReporterTheRemedyForItsOwnFault(t *testing.T) {
	n := newTrial(t, "")
	withReporter(n, "s3: s3://no-such-bucket/status}, {autoscaling: {hook: h}")
	n.Instance.Set("meta-data/tags/instance/another", "")
	out := n.exits(1, "doctor")
	contains(t, out, "Check the bucket's name", "Name the group")
	omits(t, out, bootstrap.DownloadFailed.Remedy())
}

func TestABucketWithObjectLockTakesTheStatus(t *testing.T) {
	n := newTrial(t, "")
	withReporter(n, "s3: s3://boot/status")
	n.exits(0, "run")
	n.Hook("/boot/"+statusObject, func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		body, _ := io.ReadAll(r.Body)
		sum := md5.Sum(body)
		if r.Header.Get("Content-Md5") != base64.StdEncoding.EncodeToString(sum[:]) {
			refuse(w, r, http.StatusBadRequest, "InvalidRequest")
		}
	})
	contains(t, n.exits(0, "run", "--retry"), "reported ready to s3")
}

func TestAnIPv6OnlyInstanceHasAnAddress(t *testing.T) {
	n := newTrial(t, "")
	n.Instance.Set("dynamic/instance-identity/document", `{"instanceId": "i-6", "region": "us-east-1", "privateIp": null}`)
	n.Instance.Set("meta-data/ipv6", "2001:db8::7")
	n.exits(0, "run")
	checkEqual(t, "the address", n.status().Address, "2001:db8::7")
}

func TestAPublicBlobOfAnotherTenant(t *testing.T) {
	n := newTrial(t, "")
	onAzure(n, "actions: {preinstall: [{script: 'https://other.blob.core.windows.net/public/a.sh'}]}")
	n.env = append(n.env, "NODEBOOT_AZURE_BLOB_ENDPOINT="+n.Origin)
	n.Put("public/a.sh", []byte("echo ran >>$TRACE"))
	n.Hook("/public/a.sh", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.Header.Get("Authorization") != "" {
			http.Error(w, "InvalidAuthenticationInfo", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
	n.exits(0, "run")
	n.ran("ran")
}

func TestAzuresCustomDataCountsWhereTheUserDataIsNotOurs(t *testing.T) {
	t.Parallel()
	says := func(word string) string { return header + "actions: {preinstall: [{run: echo " + word + " >>$TRACE}]}" }
	for userData, want := range map[string]string{"": "custom", `{"role": "web"}`: "custom", says("user"): "user"} {
		t.Run(want, func(t *testing.T) {
			n := newTrial(t, "")
			onAzureWith(n, userData)
			n.write("/var/lib/cloud/instance/user-data.txt", says("custom"))
			n.exits(0, "run")
			n.ran(want)
		})
	}
}
