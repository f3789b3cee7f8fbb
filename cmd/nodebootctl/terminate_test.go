package main

import (
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

func failed(id string) bootstrap.Status {
	return bootstrap.Status{InstanceID: id, State: bootstrap.Failed, Error: &bootstrap.Event{
		Message: "exited with code 7",
		Detail:  bootstrap.Detail{Reason: bootstrap.ScriptFailed, Error: bootstrap.Cause{Stderr: "no export"}},
	}}
}

func TestAFailedNodeIsTerminated(t *testing.T) {
	a, ec2 := start(t)
	a.report(failed("i-0"))
	a.exits(1, launchLine+"--keep", "ScriptFailed", "no export")
	wantSeen(t, ec2, "[running]")
	contains(t, a.exits(1, launchLine+"--json", "terminating i-0"), `"gone":"terminated"`)
	wantSeen(t, ec2, "[terminated]")
}

func TestOurOwnInstanceIsTerminatedAtTheTimeout(t *testing.T) {
	a, ec2 := start(t)
	a.report(bootstrap.Status{InstanceID: "i-0", State: bootstrap.Running, Phase: "join"})
	a.exits(1, launchLine+"--timeout 3s", "not ready within 3s; last status: running in join")
	wantSeen(t, ec2, "[terminated]")
}

func TestAnInstanceThatCannotBeSeenIsKept(t *testing.T) {
	t.Parallel()
	anothers := func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		r.URL.Path = "/boot/status/i-9.json"
		next.ServeHTTP(w, r)
	}
	for name, hook := range map[string]world.Hook{
		"denied":                    world.Always("403"),
		"denied for a moment":       world.Faults("404", "403"),
		"S3 is down":                world.Always("503"),
		"S3 never answers":          world.Always("hang"),
		"another instance's Status": anothers,
	} {
		t.Run(name, func(t *testing.T) {
			a, ec2 := start(t)
			a.report(failed("i-9"))
			a.Hook("/boot/status/i-0.json", hook)
			a.exits(1, launchLine+"--timeout 3s", "i-0 was not terminated: the Status could not be read")
			wantSeen(t, ec2, "[running]")
		})
	}
}

func TestAnInstanceThatMayReportElsewhereIsKept(t *testing.T) {
	t.Parallel()
	const typo = "--status s3://boot/typo"
	const cluster = "--kubeconfig kubeconfig --skip-checks"
	for name, tc := range map[string]struct{ config, flags, want string }{
		"another prefix":                       {"report: [{s3: s3://boot/status}]", typo, "[running]"},
		"an include that is not read":          {"include: [/etc/site.yaml]", typo, "[running]"},
		"a join that shows on no Node":         {"join: {command: [a]}", cluster, "[running]"},
		"a config that leaves it to the image": {"", typo, "[terminated]"},
	} {
		t.Run(name, func(t *testing.T) {
			a, ec2 := start(t)
			a.mockCluster()
			a.write("node.yaml", header+tc.config)
			a.exits(1, launchLine+"--timeout 3s "+tc.flags, "warning: the config does not report", "not ready within 3s")
			wantSeen(t, ec2, tc.want)
		})
	}
}

func TestANodeThatHasYetToJoinIsKeptIfAnUnreadIncludeMayGiveItMoreTime(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string]string{"alone": "", "beside another prefix": " --status s3://boot/other"} {
		t.Run(name, func(t *testing.T) {
			a, ec2 := start(t)
			a.mockCluster()
			a.env = []string{noBootAllowance + "=1"}
			a.write("node.yaml", header+`timeout: 3s
include: [/etc/site.yaml]
kubernetes: {credentials: {kubeconfig: /etc/kubeconfig}}`)
			a.exits(1, launchLine+"--kubeconfig kubeconfig --skip-checks"+flags, "may give it more time")
			wantSeen(t, ec2, "[running]")
		})
	}
}

func TestANodeAtWorkIsKeptOnlyIfAnUnreadIncludeMayGiveItMoreTime(t *testing.T) {
	t.Parallel()
	for include, want := range map[string]string{"[/etc/site.yaml]": "[running]", "[]": "[terminated]"} {
		t.Run(want, func(t *testing.T) {
			a, ec2 := start(t)
			a.env = []string{noBootAllowance + "=1"}
			a.write("node.yaml", header+"report: [{s3: s3://boot/status}]\ntimeout: 3s\ninclude: "+include)
			a.report(bootstrap.Status{InstanceID: "i-0", State: bootstrap.Running, Phase: "join"})
			a.exits(1, launchLine, "not ready within 3s")
			wantSeen(t, ec2, want)
		})
	}
}

func TestInAPodOnlyANodeOfTheClusterIsWaitedForThere(t *testing.T) {
	a, ec2 := start(t)
	a.env = []string{"KUBERNETES_SERVICE_HOST=127.0.0.1"}
	a.write("node.yaml", header+"report: [{webhook: https://controller.test}]")
	a.exits(2, launchLine, "nothing to wait on")
	a.write("node.yaml", header+"join: {eks: {name: a, endpoint: b, certificateAuthority: Y2E=, cidr: c}}")
	a.exits(1, launchLine, "using the service account of this pod")
	wantSeen(t, ec2, "[] []")
}

func TestALaunchThatIsCutOffSaysThatThereMayBeAnInstance(t *testing.T) {
	a, _ := start(t)
	a.Guard(func(w http.ResponseWriter, r *http.Request) bool {
		isLaunch := r.ParseForm() == nil && r.PostForm.Get("Action") == "RunInstances"
		if isLaunch {
			fmt.Fprint(w, "<RunInstancesResponse><instancesSet></wrong>")
		}
		return isLaunch
	})
	a.exits(1, launchLine, "may have launched an instance", "terminate --run-id")
}

func TestAFoundInstanceIsNeverTerminatedForSilence(t *testing.T) {
	a, ec2 := start(t)
	ec2.add("running")
	a.exits(1, launchLine+"--timeout 1s", "i-0 was not terminated: an earlier call launched it")
	wantSeen(t, ec2, "[] [running]")
}

func TestAnInstanceFoundByItsClientTokenIsNotOurs(t *testing.T) {
	a, ec2 := start(t)
	a.exits(1, launchLine+"--timeout 1s --keep")
	ec2.change(func(s *ec2State) {
		s.instances[0].launched = time.Now().Add(-time.Minute)
		s.hidden = 100
	})
	a.exits(1, launchLine+"--timeout 1s", "an earlier call launched it")
	wantSeen(t, ec2, "[running]")
}

func TestAnInstanceFromWhileWeWereRefusedIsNotOurs(t *testing.T) {
	a, ec2 := start(t)
	a.exits(1, launchLine+"--timeout 1s --keep")
	ec2.change(func(s *ec2State) { s.hidden = 100 })
	// The other caller launches at the time of our first request, and ours are refused for longer than the slack.
	first := sync.OnceValue(func() time.Time {
		ec2.change(func(s *ec2State) { s.instances[0].launched = time.Now() })
		return time.Now()
	})
	a.Guard(func(w http.ResponseWriter, r *http.Request) bool {
		isLaunch := r.ParseForm() == nil && r.PostForm.Get("Action") == "RunInstances"
		throttled := isLaunch && time.Since(first()) < 5*time.Second
		if throttled {
			const body = "<Response><Errors><Error><Code>RequestLimitExceeded</Code></Error></Errors></Response>"
			http.Error(w, body, http.StatusServiceUnavailable)
		}
		return throttled
	})
	a.exits(1, launchLine+"--timeout 1s", "an earlier call launched it")
	wantSeen(t, ec2, "[running]")
}

func TestAnInstanceIsKeptIfTheAPIServerHasFallenSilent(t *testing.T) {
	a, ec2 := start(t)
	var lists atomic.Int64
	a.Hook("/api/v1/nodes", func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		w.Header().Set("Content-Type", "application/json")
		if r.URL.Query().Has("watch") {
			_ = http.NewResponseController(w).Flush()
		} else if lists.Add(1) == 1 {
			fmt.Fprint(w, `{"apiVersion": "v1", "kind": "NodeList", "items": []}`)
			return
		}
		<-r.Context().Done()
	})
	a.write("node.yaml", header)
	a.writeKubeconfig()
	a.exits(1, launchLine+"--kubeconfig kubeconfig --skip-checks --timeout 3s", "the Node could not be read")
	wantSeen(t, ec2, "[running]")
}

func TestAStoppedInstanceIsKept(t *testing.T) {
	a, ec2 := start(t)
	a.Hook("/boot/status/i-0.json", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		ec2.change(func(s *ec2State) { s.instances[0].state = "stopped" })
		next.ServeHTTP(w, r)
	})
	a.exits(1, launchLine, "i-0 is stopped", "was not terminated")
	wantSeen(t, ec2, "[stopped]")
}

func TestTheControllersOwnErrorTerminatesNoInstance(t *testing.T) {
	a, ec2 := start(t)
	a.exits(1, launchLine+"--skip-checks --status s3://no-such-bucket/status", "i-0 was not terminated")
	wantSeen(t, ec2, "[running]")
}

func TestTerminate(t *testing.T) {
	a, ec2 := start(t)
	ec2.add("running")
	ec2.add("stopped")
	ec2.add("running")
	ec2.add("running")
	ec2.change(func(s *ec2State) {
		s.instances[2].tags["nodeboot:cluster"] = "other"
		s.instances[3].tags = map[string]string{"nodeboot:run-id": "43", "nodeboot:cluster": "other"}
	})
	for range 2 {
		if got, want := a.exits(0, "terminate --run-id 42"), "i-0\ni-1\n"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	a.exits(1, "terminate --run-id 43", `give --cluster-name "other"`)
	wantSeen(t, ec2, "[terminated terminated running running]")
	a.exits(0, "terminate --run-id 43 --cluster-name other")
	wantSeen(t, ec2, "[terminated terminated running terminated]")
	a.exits(0, "terminate i-2")
	wantSeen(t, ec2, "[terminated terminated terminated terminated]")
}

func TestTerminateFindsAnInstanceThatShowsAfterTheOneItReplaced(t *testing.T) {
	a, ec2 := start(t)
	ec2.add("terminated")
	ec2.add("running")
	ec2.change(func(s *ec2State) { s.instances[1].hidden = 1 })
	a.exits(0, "terminate --run-id 42")
	wantSeen(t, ec2, "[terminated terminated]")
}

func TestAStoppedInstanceOfTheRunIsNamed(t *testing.T) {
	a, ec2 := start(t)
	ec2.add("stopped")
	a.report(ready("i-1"))
	a.exits(0, launchLine, "i-0 has the same run id, and is stopped")
	wantSeen(t, ec2, "[stopped running]")
}

func TestTheLastInstanceThatEC2TookBackIsPrinted(t *testing.T) {
	a, ec2 := start(t)
	const reclaimed = "Server.SpotInstanceTermination"
	ec2.change(func(s *ec2State) { s.takeBack = map[string]string{"cheap": reclaimed, "costly": reclaimed} })
	contains(t, a.exits(5, launchLine+"--spot --json"), `"instance-id":"i-1"`, `"gone":"terminated"`)
}

func TestTerminateSaysWhatItCannotFind(t *testing.T) {
	a, _ := start(t)
	a.exits(1, "terminate --run-id 7", "no instance has the run id 7")
	a.exits(1, "terminate nonsense", "InvalidInstanceID.Malformed")
	a.exits(2, "terminate", "give an instance id or --run-id")
	a.exits(2, "terminate i-1 --run-id 7", "not both")
}
