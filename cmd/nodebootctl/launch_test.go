package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
)

// mockEC2 has what moto lacks: zones without capacity, limits, prices, and client tokens that count for each zone.
type mockEC2 struct {
	mu sync.Mutex
	// refuse maps a subnet to the code with which a launch there fails.
	refuse map[string]string
	// hidden is how many more look-ups by tag find nothing, as just after a launch.
	hidden   int
	requests []url.Values
	tokens   []string
	states   []string
}

func (a fixture) mockEC2(refuse map[string]string) *mockEC2 {
	m := &mockEC2{refuse: refuse}
	a.write("node.yaml", header+"report: [{s3: s3://boot/status}]")
	a.Hook("/", func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		if r.ParseForm() != nil {
			return // a poll that was abandoned halfway, and would pass for a launch
		}
		m.mu.Lock()
		defer m.mu.Unlock()
		body, refused := m.answer(r.Form)
		if !refused {
			fmt.Fprintf(w, "<%sResponse>%s</%[1]sResponse>", r.Form.Get("Action"), body)
			return
		}
		status := http.StatusBadRequest
		if strings.HasPrefix(body, "Insufficient") {
			status = http.StatusInternalServerError
		}
		http.Error(w, "<Response><Errors><Error><Code>"+body+"</Code></Error></Errors></Response>", status)
	})
	return m
}

func set(name, format string, rows ...string) string {
	var items string
	for _, row := range rows {
		item := format
		for i, field := range strings.Fields(row) {
			item = strings.ReplaceAll(item, fmt.Sprint("$", i+1), field)
		}
		items += "<item>" + item + "</item>"
	}
	return "<" + name + ">" + items + "</" + name + ">"
}

func (m *mockEC2) instances(keep func(i int) bool) string {
	var rows []string
	for i, state := range m.states {
		if keep(i) {
			rows = append(rows, fmt.Sprint(i, " ", state))
		}
	}
	const instance = "<instanceId>i-$1</instanceId><privateIpAddress>10.0.0.$1</privateIpAddress>" +
		"<instanceState><name>$2</name></instanceState>"
	return set("instancesSet", instance, rows...)
}

func (m *mockEC2) answer(form url.Values) (body string, refused bool) {
	asked := func(i int) bool { return form.Get("InstanceId.1") == fmt.Sprint("i-", i) }
	switch form.Get("Action") {
	case "DescribeSubnets":
		const subnet = "<subnetId>$1</subnetId><availabilityZone>$2</availabilityZone>" +
			"<availableIpAddressCount>$3</availableIpAddressCount>"
		return set("subnetSet", subnet, "costly a 9", "cheap b 9", "full c 0", "unoffered d 9"), false
	case "DescribeInstanceTypeOfferings":
		return set("instanceTypeOfferingSet", "<location>$1</location>", "a", "b", "c"), false
	case "DescribeSpotPriceHistory":
		const price = "<availabilityZone>$1</availabilityZone><spotPrice>$2</spotPrice>"
		return set("spotPriceHistorySet", price, "a 0.5", "b 0.2", "c 0.1"), false
	case "DescribeInstances":
		if !form.Has("InstanceId.1") {
			m.hidden--
			asked = func(i int) bool { return m.states[i] == "running" && m.hidden < 0 }
		}
		return set("reservationSet", m.instances(asked), "one"), false
	case "TerminateInstances":
		for i := range m.states {
			if asked(i) {
				m.states[i] = "terminated"
			}
		}
		return "", false
	}
	return m.runInstances(form)
}

func (m *mockEC2) runInstances(form url.Values) (body string, refused bool) {
	m.requests = append(m.requests, form)
	if code := m.refuse[form.Get("NetworkInterface.1.SubnetId")]; code != "" {
		return code, true
	}
	if !slices.Contains(m.tokens, form.Get("ClientToken")) {
		m.tokens = append(m.tokens, form.Get("ClientToken"))
		m.states = append(m.states, "running")
	}
	return m.instances(func(i int) bool { return m.tokens[i] == form.Get("ClientToken") }), false
}

// hide makes the next look-ups by tag find nothing.
func (m *mockEC2) hide(lookUps int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.hidden = lookUps
}

// seen returns the subnets that were tried, and the state of each instance.
func (m *mockEC2) seen() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	var tried []string
	for _, request := range m.requests {
		tried = append(tried, request.Get("NetworkInterface.1.SubnetId"))
	}
	return fmt.Sprint(tried, m.states)
}

const launchLine = "launch --run-id 42 --config node.yaml --image ami-1 --type m5.large "

func ready(id string) bootstrap.Status {
	return bootstrap.Status{InstanceID: id, NodeName: "node-" + id, State: bootstrap.Ready}
}

func TestCapacity(t *testing.T) {
	t.Parallel()
	const none = "InsufficientInstanceCapacity"
	for name, tc := range map[string]struct {
		flags  string
		refuse map[string]string
		code   int
		want   string
	}{
		"the cheapest zone, then the next": {
			flags: "--spot", refuse: map[string]string{"cheap": none}, want: "[cheap costly] [running]",
		},
		"no spot capacity": {
			flags: "--spot --max-price 0.3", refuse: map[string]string{"cheap": none}, code: 5, want: "[cheap] []",
		},
		"limit": {
			flags: "--spot", refuse: map[string]string{"cheap": "VcpuLimitExceeded"}, code: 6, want: "[cheap] []",
		},
		"no capacity": {
			flags: "--zone a", refuse: map[string]string{"costly": none}, code: 7, want: "[costly] []",
		},
		"another error": {
			flags: "--spot", refuse: map[string]string{"cheap": "InvalidAMIID.NotFound"}, code: 1, want: "[cheap] []",
		},
		"all too expensive": {flags: "--spot --max-price 0.15", code: 5, want: "[] []"},
		"no usable subnet":  {flags: "--zone c", code: 1, want: "[] []"},
		"wrong usage":       {flags: "--max-price 1", code: 2, want: "[] []"},
	} {
		t.Run(name, func(t *testing.T) {
			a := setup(t)
			ec2 := a.mockEC2(tc.refuse)
			a.report(ready("i-0"))
			a.exits(tc.code, launchLine+tc.flags)
			if got := ec2.seen(); got != tc.want {
				t.Errorf("subnets and instances: got %s, want %s", got, tc.want)
			}
		})
	}
}

func TestTheSameRunIDFindsTheSameInstance(t *testing.T) {
	t.Parallel()
	a := setup(t)
	ec2 := a.mockEC2(nil)
	a.report(ready("i-0"))
	a.report(ready("i-1"))
	// Two callers do not see each other's instance at first. Then a third lands in another zone.
	ec2.hide(2)
	var callers sync.WaitGroup
	for range 2 {
		callers.Go(func() {
			const want = "i-0\t10.0.0.0\tnode-i-0\n"
			if got := a.exits(0, launchLine+"--zone a"); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
	callers.Wait()
	ec2.hide(1)
	contains(t, a.exits(0, launchLine+"--zone b --json", "terminating i-1"), `"instance-id":"i-0"`)
	contains(t, ec2.seen(), "[running terminated]")
}

func TestAnotherClusterHasItsOwnRunIDs(t *testing.T) {
	t.Parallel()
	a := setup(t)
	ec2 := a.mockEC2(nil)
	a.report(ready("i-0"))
	a.report(ready("i-1"))
	contains(t, a.exits(0, launchLine), "i-0")
	a.write("node.yaml", header+"cluster: {name: other}\nreport: [{s3: s3://boot/status}]")
	contains(t, a.exits(0, launchLine), "i-1")
	contains(t, ec2.seen(), "[running running]")
}

func TestTheControllersOwnErrorTerminatesNoInstance(t *testing.T) {
	t.Parallel()
	a := setup(t)
	ec2 := a.mockEC2(nil)
	a.exits(1, launchLine+"--status s3://no-such-bucket/status", "i-0 was not terminated")
	contains(t, ec2.seen(), "[running]")
}

func TestAFailureATimeoutAndADeath(t *testing.T) {
	t.Parallel()
	a := setup(t)
	ec2 := a.mockEC2(nil)
	a.report(bootstrap.Status{InstanceID: "i-0", State: bootstrap.Failed, Error: &bootstrap.Event{
		Message: "exited with code 7",
		Detail:  bootstrap.Detail{Reason: bootstrap.ScriptFailed, Error: bootstrap.Cause{Stderr: "no export"}},
	}})
	a.exits(1, launchLine+"--keep", "ScriptFailed", "no export")
	contains(t, ec2.seen(), "[running]")
	a.exits(1, launchLine, "terminating i-0")
	a.report(bootstrap.Status{InstanceID: "i-1", State: bootstrap.Running, Phase: "join"})
	a.exits(1, launchLine+"--timeout 2s", "not ready within 2s; last status: running join")
	contains(t, ec2.seen(), "[terminated terminated]")
	a.exits(1, "wait i-1 --status s3://boot/status", "i-1 is terminated")
	a.exits(2, "wait i-1", "nothing to wait on")
}

func TestDryRunPrintsTheRequest(t *testing.T) {
	t.Parallel()
	a := setup(t)
	ec2 := a.mockEC2(nil)
	out := a.exits(0, launchLine+"--dry-run --spot --max-price 0.3 --key k --instance-profile p --subnet cheap "+
		"--security-group sg-1 --tag a=b,c --data-volume 50 --swap-volume 8 --kms-key kms --dedicated --efa")
	if !json.Valid([]byte(out)) {
		t.Errorf("got %s, want valid JSON", out)
	}
	if got, want := ec2.seen(), "[] []"; got != want {
		t.Errorf("subnets and instances: got %s, want %s", got, want)
	}
	contains(t, strings.Join(strings.Fields(out), ""),
		`"HttpTokens":"required"`, `"MaxPrice":"0.3"`, `"KeyName":"k"`, `"Name":"p"`, `"Groups":["sg-1"]`,
		`"Value":"b,c"`, `"DeviceName":"/dev/sdc"`, `"Encrypted":true`, `"KmsKeyId":"kms"`,
		`"Tenancy":"dedicated"`, `"InterfaceType":"efa"`, `"SubnetId":"cheap"`)
	contains(t, a.exits(0, launchLine+"--dry-run --network-interface eni-1"), `"NetworkInterfaceId": "eni-1"`)
}
