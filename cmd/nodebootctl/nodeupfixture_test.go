package main

import (
	"archive/tar"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/url"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/internal/testing/pipelineapi"
)

// javaLine is what Cloud Pipeline always gives.
const javaLine = "nodeup --run_id 42 --ins_key pair --ins_img null --ins_type m5.large --ins_hdd 50 " +
	"--ins_platform null --kube_ip 127.0.0.1:6443 --kubeadm_token CANARY.join-token --kubeadm_cert_hash abc " +
	"--kube_node_token CANARY-node-token --region_id us-east-1 --cloud AWS "

// deployment is Cloud Pipeline with its cluster and its account. The first instance that it launches gets ready.
type deployment struct {
	fixture
	ec2  *mockEC2
	api  *pipelineapi.API
	kube *mockKube
	// socket is bound to the nodes' port, which is open once it listens.
	socket int
}

// deploy begins a parallel test.
func deploy(t *testing.T) *deployment {
	d := deployWithClosedPort(t)
	d.openPort()
	return d
}

func deployWithClosedPort(t *testing.T) *deployment {
	d := &deployment{api: pipelineapi.New(t)}
	d.fixture, d.ec2 = start(t)
	d.ec2.change(func(s *ec2State) { s.onLoopback = true })
	d.kube = d.mockCluster(nodeNamed("i-0", isReady))
	d.Guard(d.api.Answer)
	d.env = []string{
		"HOME=" + d.dir,
		"API=" + d.Origin + pipelineapi.Path,
		"API_TOKEN=" + pipelineapi.Token,
		"API_USER=from-variable",
		"KUBE_RESERVED_MEM=256Mi",
		"SYSTEM_RESERVED_MEM=300Mi",
		testNodePort + "=" + d.bindPort(),
	}
	d.write("init.sh", "#!/bin/bash\n")
	d.region("", "")
	return d
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// bindPort keeps a port from every other test, and leaves it closed.
func (d *deployment) bindPort() string {
	var err error
	d.socket, err = syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	must(d.t, err)
	d.t.Cleanup(func() { _ = syscall.Close(d.socket) })
	must(d.t, syscall.Bind(d.socket, &syscall.SockaddrInet4{Addr: [4]byte(net.IPv4(127, 0, 0, 1).To4())}))
	bound, err := syscall.Getsockname(d.socket)
	must(d.t, err)
	return fmt.Sprint(bound.(*syscall.SockaddrInet4).Port)
}

func (d *deployment) openPort() { must(d.t, syscall.Listen(d.socket, 100)) }

func (d *deployment) prefer(name, value string) {
	d.api.Change(func(s *pipelineapi.State) { s.Preferences[name] = value })
}

// region sets cluster.networks.config. keys and ruleKeys each start with a comma, and replace the usual ones.
func (d *deployment) region(keys, ruleKeys string) {
	d.prefer("cluster.networks.config", `{"tags": {"team": "all", "monitored": "true"}, "regions": [
		{"name": "westeurope", "networks": "not for AWS"},
		{"name": "us-east-1", "default": true, "networks": {"a": "costly", "c": "full"}, "security_group_ids": ["sg-1"],
		 "amis": [{"platform": "linux", "instance_mask": "*", "ami": "ami-1", "init_script": "init.sh"`+ruleKeys+`}]
		 `+keys+`}]}`)
}

// log returns the task InitializeNode of run 42.
func (d *deployment) log() string { return d.api.Log(42, "InitializeNode") }

// inBackground runs nodeup, and returns what waits for its end.
func (d *deployment) inBackground(want int, flags string, words ...string) (wait func()) {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		d.exits(want, javaLine+flags, words...)
	}()
	return func() { <-ended }
}

// awaitLog returns once the run's log has a text.
func (d *deployment) awaitLog(text string) {
	d.t.Helper()
	for giveUp := time.Now().Add(time.Minute); !strings.Contains(d.log(), text); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(giveUp) {
			d.t.Fatalf("%q is missing from:\n%s", text, d.log())
		}
	}
}

// request returns the last call of RunInstances.
func (d *deployment) request() (form url.Values) {
	d.t.Helper()
	d.ec2.change(func(s *ec2State) {
		if len(s.requests) > 0 {
			form = s.requests[len(s.requests)-1]
		}
	})
	if form == nil {
		d.t.Fatal("nothing was launched")
	}
	return form
}

// requested checks parameters of that call, each as NAME=VALUE. An empty value stands for none.
func (d *deployment) requested(parameters ...string) {
	d.t.Helper()
	form := d.request()
	for _, parameter := range parameters {
		name, want, _ := strings.Cut(parameter, "=")
		if got := form.Get(name); got != want {
			d.t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func (d *deployment) userData() string {
	data, err := base64.StdEncoding.DecodeString(d.request().Get("UserData"))
	must(d.t, err)
	return string(data)
}

var payloadLine = regexp.MustCompile(`(?m)^H4sI\S+$`)

// unpacked returns the files in the user data.
func (d *deployment) unpacked() map[string]string {
	payload := strings.NewReader(payloadLine.FindString(d.userData()))
	uncompressed, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, payload))
	must(d.t, err)
	files := map[string]string{}
	archive := tar.NewReader(uncompressed)
	for member, err := archive.Next(); err == nil; member, err = archive.Next() {
		content, _ := io.ReadAll(archive)
		files[member.Name] = string(content)
	}
	return files
}

// Conditions of a Node. Ready comes first here, where nodeup.py looks only at the fourth.
const (
	isReady   = `{"type": "Ready", "status": "True"}, {"type": "DiskPressure", "status": "False"}`
	hasFailed = `{"type": "NodeBootstrapped", "status": "False", "reason": "DiskFull",
		"message": "no room (instance i-0)"}`
	isNotReady = `{}, {}, {}, {"type": "Other", "status": "True"},
		{"type": "Ready", "status": "False", "message": "no CNI"}`
	ofAnEarlierInstance = `{"type": "NodeBootstrapped", "status": "True", "message": "done (instance i-9)"}, ` + isReady
)

func nodeNamed(name, conditions string) string {
	const format = `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": %q}, "status": {"conditions": [%s],
		"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}}`
	return fmt.Sprintf(format, name, conditions)
}

func systemPod(status string) string {
	return `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "cni", "namespace": "kube-system"}, "status": ` +
		status + `}`
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}
