package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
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
		if body, refused := m.answer(r.Form); refused {
			http.Error(w, "<Response><Errors><Error><Code>"+body+"</Code></Error></Errors></Response>", map[bool]int{true: 500, false: 400}[strings.HasPrefix(body, "Insufficient")])
		} else {
			fmt.Fprintf(w, "<%sResponse>%s</%[1]sResponse>", r.Form.Get("Action"), body)
		}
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
	return set("instancesSet", "<instanceId>i-$1</instanceId><privateIpAddress>10.0.0.$1</privateIpAddress><instanceState><name>$2</name></instanceState>", rows...)
}

func (m *mockEC2) answer(form url.Values) (body string, refused bool) {
	asked := func(i int) bool { return form.Get("InstanceId.1") == fmt.Sprint("i-", i) }
	switch form.Get("Action") {
	case "DescribeSubnets":
		return set("subnetSet", "<subnetId>$1</subnetId><availabilityZone>$2</availabilityZone><availableIpAddressCount>$3</availableIpAddressCount>",
			"dear a 9", "cheap b 9", "full c 0", "unoffered d 9"), false
	case "DescribeInstanceTypeOfferings":
		return set("instanceTypeOfferingSet", "<location>$1</location>", "a", "b", "c"), false
	case "DescribeSpotPriceHistory":
		return set("spotPriceHistorySet", "<availabilityZone>$1</availabilityZone><spotPrice>$2</spotPrice>", "a 0.5", "b 0.2", "c 0.1"), false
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
	if m.requests = append(m.requests, form); m.refuse[form.Get("NetworkInterface.1.SubnetId")] != "" {
		return m.refuse[form.Get("NetworkInterface.1.SubnetId")], true
	}
	if !strings.Contains(fmt.Sprint(m.tokens), form.Get("ClientToken")) {
		m.tokens, m.states = append(m.tokens, form.Get("ClientToken")), append(m.states, "running")
	}
	return m.instances(func(i int) bool { return m.tokens[i] == form.Get("ClientToken") }), false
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
		"the cheapest zone, then the next": {"--spot", map[string]string{"cheap": none}, 0, "[cheap dear] [running]"},
		"no spot capacity":                 {"--spot --max-price 0.3", map[string]string{"cheap": none}, 5, "[cheap] []"},
		"all too dear":                     {"--spot --max-price 0.15", nil, 5, "[] []"},
		"limit":                            {"--spot", map[string]string{"cheap": "VcpuLimitExceeded"}, 6, "[cheap] []"},
		"no capacity":                      {"--zone a", map[string]string{"dear": none}, 7, "[dear] []"},
		"another error":                    {"--spot", map[string]string{"cheap": "InvalidAMIID.NotFound"}, 1, "[cheap] []"},
		"no usable subnet":                 {"--zone c", nil, 1, "[] []"},
		"wrong usage":                      {"--max-price 1", nil, 2, "[] []"},
	} {
		t.Run(name, func(t *testing.T) {
			a := setup(t)
			ec2 := a.mockEC2(tc.refuse)
			a.report(ready("i-0"))
			if a.exits(tc.code, launchLine+tc.flags); ec2.seen() != tc.want {
				t.Error(ec2.seen())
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
	ec2.hidden = 2
	var callers sync.WaitGroup
	for range 2 {
		callers.Go(func() {
			if out := a.exits(0, launchLine+"--zone a"); out != "i-0\t10.0.0.0\tnode-i-0\n" {
				t.Error(out)
			}
		})
	}
	callers.Wait()
	ec2.mu.Lock()
	ec2.hidden = 1
	ec2.mu.Unlock()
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

func TestTheControllersOwnFaultEndsNoInstance(t *testing.T) {
	t.Parallel()
	a := setup(t)
	ec2 := a.mockEC2(nil)
	a.exits(1, launchLine+"--status s3://no-such-bucket/status", "i-0 lives on")
	contains(t, ec2.seen(), "[running]")
}

func TestAFailureATimeoutAndADeath(t *testing.T) {
	t.Parallel()
	a := setup(t)
	ec2 := a.mockEC2(nil)
	a.report(bootstrap.Status{InstanceID: "i-0", State: bootstrap.Failed, Error: &bootstrap.Event{
		Message: "exited with code 7", Detail: bootstrap.Detail{Reason: bootstrap.ScriptFailed, Error: bootstrap.Cause{Stderr: "no export"}},
	}})
	a.exits(1, launchLine+"--keep", "ScriptFailed", "no export")
	contains(t, ec2.seen(), "[running]")
	a.exits(1, launchLine, "terminating i-0")
	a.report(bootstrap.Status{InstanceID: "i-1", State: bootstrap.Running, Phase: "join"})
	a.exits(1, launchLine+"--timeout 2s", "not ready within 2s; last heard: running join")
	contains(t, ec2.seen(), "[terminated terminated]")
	a.exits(1, "wait i-1 --status s3://boot/status", "i-1 is terminated")
	a.exits(2, "wait i-1", "nothing to wait on")
}

func TestDryRunPrintsTheRequest(t *testing.T) {
	t.Parallel()
	a := setup(t)
	ec2 := a.mockEC2(nil)
	out := a.exits(0, launchLine+"--dry-run --spot --max-price 0.3 --key k --instance-profile p --subnet cheap --security-group sg-1 --tag a=b,c "+
		"--data-volume 50 --swap-volume 8 --kms-key kms --dedicated --efa")
	if !json.Valid([]byte(out)) || ec2.seen() != "[] []" {
		t.Error(out, ec2.seen())
	}
	contains(t, strings.Join(strings.Fields(out), ""), `"HttpTokens":"required"`, `"MaxPrice":"0.3"`, `"KeyName":"k"`, `"Name":"p"`, `"Groups":["sg-1"]`,
		`"Value":"b,c"`, `"DeviceName":"/dev/sdc"`, `"Encrypted":true`, `"KmsKeyId":"kms"`, `"Tenancy":"dedicated"`, `"InterfaceType":"efa"`, `"SubnetId":"cheap"`)
	contains(t, a.exits(0, launchLine+"--dry-run --network-interface eni-1"), `"NetworkInterfaceId": "eni-1"`)
}
