package main

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

// standIn puts a script under the root in place of one of the image's programs.
func standIn(n *trial, name, script string) {
	must(n.t, os.Chmod(n.write("/usr/bin/"+name, "#!/bin/sh\n"+script), 0o755))
}

func TestSecretsAreReadOnEachAttemptAndShownNowhere(t *testing.T) {
	n := newTrial(t, `secrets: {a: "file:/secret", unused: "ssm:/never"}
actions:
  preinstall:
    - script: "@ORIGIN@/a?token=$(secret.a)"
      env: {A: "<$(secret.a)>"}
      retries: 1`)
	n.write("/secret", "CANARY one&\n")
	n.Put("a", []byte(`echo "$A" | tee -a $TRACE
printf CANARY >&2; sleep 0.1; echo ' one&' >&2
echo CANARY-two >$NODEBOOT_ROOT/secret
exit 1`))
	n.exits(1, "run")
	n.ran("<CANARY one&> <CANARY-two>")
	n.failed(bootstrap.ScriptFailed)
	omits(t, n.everything(layout.LogDir, layout.Journal, layout.SavedConfig, layout.Outbox), "CANARY")
	checkCount(t, "requests with the first secret", n.Requests("/a?token=CANARY%20one%26"), 1)
	// Any POST but a report would be a request for the unused secret.
	checkCount(t, "POST requests", n.Requests("POST /"), len(n.Requests("/report")))

	must(t, os.Remove(n.root.Path("/secret")))
	n.exits(1, "run", "--retry")
	n.failed(bootstrap.SecretUnavailable, "file:/secret")
}

func TestAJoinByCommandAndItsChecks(t *testing.T) {
	n := newTrial(t, `join:
  command: [sh, -c, 'echo "$0 $NODEBOOT_NODE_LABELS $NODEBOOT_NODE_TAINTS" >>$TRACE', $(node.name)]
  labels: {b: 2, a: 1}
  taints: ["karpenter.sh/unregistered:NoExecute"]
ready:
  timeout: 3s
  checks: [{http: "@ORIGIN@/health"}, {run: echo check >>$TRACE}]`)
	n.Put("health", nil)
	n.Hook("/health", world.Faults("503", "404"))
	n.exits(0, "run")
	n.ran(world.InstanceID + " a=1,b=2 karpenter.sh/unregistered:NoExecute check")

	n.Hook("/health", world.Always("503"))
	n.reboot("second")
	n.exits(1, "run")
	event := n.failed(bootstrap.CheckFailed, "/health: HTTP 503", "ready.timeout of 3s")
	checkEqual(t, "event type", event.EventType, "bootstrap-error")
	checkEqual(t, "component", event.Component, "bootstrap")
}

func TestAFailedJoinCommand(t *testing.T) {
	n := newTrial(t, "join: {command: [sh, -c, 'echo no server >&2; exit 1']}")
	n.exits(1, "run")
	n.failed(bootstrap.JoinFailed, "sh exited with code 1", "no server")
}

const kubeadmJoin = `secrets: {join: "file:/token"}
join: {timeout: 3s, kubeadm: {endpoint: "127.0.0.1:1", token: $(secret.join), unsafeSkipCAVerification: true}}`

// The stand-in rejects one token and leaves half a join, rotates the secret, and accepts the next.
func TestKubeadmGetsAFreshTokenAndACleanMachine(t *testing.T) {
	n := newTrial(t, kubeadmJoin)
	n.write("/token", "aaaaaa.aaaaaaaaaaaaaaaa")
	n.write("/etc/kubernetes/pki/ca.crt", "not ours")
	standIn(n, "kubeadm", `[ $1 = version ] && echo v1.29.0 && exit
cd $NODEBOOT_ROOT
echo $* | cut -c-13 >>$TRACE
grep -o -e 'v1beta.' -e '[ab]*\.[ab]\{16\}' $3 >>$TRACE
ls etc/kubernetes/pki etc/kubernetes/kubelet.conf | grep -v : >>$TRACE
grep -q bbbbbb $3 && exit
touch etc/kubernetes/kubelet.conf
echo bbbbbb.bbbbbbbbbbbbbbbb >token
echo could not find a JWS signature >&2
exit 1`)
	n.exits(1, "run")
	n.ran("join --config v1beta3 aaaaaa.aaaaaaaaaaaaaaaa ca.crt " +
		"join --config v1beta3 bbbbbb.bbbbbbbbbbbbbbbb ca.crt")
	n.failed(bootstrap.CredentialsUnavailable, "join/2 (registered)") // a join that says it succeeded is not believed

	n.write("/etc/kubernetes/kubelet.conf", "of this instance")
	n.Instance.SetID("i-other")
	n.configure("")
	n.exits(0, "run")
	checkEqual(t, "the first instance's kubelet.conf", n.read("/etc/kubernetes/kubelet.conf"), "")
	checkEqual(t, "the image's ca.crt", n.read("/etc/kubernetes/pki/ca.crt"), "not ours")
}

func TestAKubeadmThatWouldIgnoreTheKubeletsSettingsDoesNotJoin(t *testing.T) {
	n := newTrial(t, strings.Replace(kubeadmJoin, "timeout: 3s", "kubelet: {config: {maxPods: 1}}", 1))
	n.write("/token", "abcdef.0123456789abcdef")
	standIn(n, "kubeadm", "[ $1 = version ] && echo v1.24.17 || echo ran >>$TRACE")
	n.exits(1, "run")
	n.failed(bootstrap.ConfigInvalid, "v1.24.17 would ignore join.kubelet.config")
	n.ran("")
}

func TestSomebodyElsesJoinIsLeftAlone(t *testing.T) {
	n := newTrial(t, kubeadmJoin)
	standIn(n, "kubeadm", "echo ran >>$TRACE")
	n.write("/etc/kubernetes/kubelet.conf", "theirs")
	n.exits(1, "run")
	n.failed(bootstrap.JoinFailed, "did not make")
	n.exits(0, "clean")
	n.ran("")
	checkEqual(t, "kubelet.conf", n.read("/etc/kubernetes/kubelet.conf"), "theirs")
}

func TestATrialNeverRunsTheMachinesOwnKubeadm(t *testing.T) {
	n := newTrial(t, kubeadmJoin)
	must(t, os.Chmod(n.write("bin/kubeadm", "#!/bin/sh\necho ran >>$TRACE"), 0o755))
	n.env = append(n.env, "PATH="+n.dir+"/bin")
	n.exits(1, "run")
	n.failed(bootstrap.JoinFailed, "leaves the machine alone")
	n.ran("")
}

func TestNodeadmGetsANodeConfig(t *testing.T) {
	n := newTrial(t, `join:
  eks: {name: batch, endpoint: "https://e", certificateAuthority: Y2E=, cidr: 10.100.0.0/16}
  taints: ["a=b:NoSchedule"]
  reserved: {system: {memory: 1Ki}}`)
	n.Instance.Set("meta-data/local-hostname", "ip-10-0-3-7.corp.test other.test")
	standIn(n, "nodeadm", `echo $1 $2 $NODEBOOT_NODE_NAME >>$TRACE; cat ${3#file://} >>$TRACE
echo 'Loaded configuration {"config": {"auth": "CANARY"}}' >&2; exit 1`)
	n.exits(1, "run")
	n.failed(bootstrap.JoinFailed, "Loaded configuration")
	omits(t, n.everything(layout.LogDir), "CANARY")
	n.ran(`init --config-source ip-10-0-3-7.ec2.internal ` +
		`{"apiVersion":"node.eks.aws/v1alpha1","kind":"NodeConfig","spec":{"cluster":` +
		`{"apiServerEndpoint":"https://e","certificateAuthority":"Y2E=","cidr":"10.100.0.0/16","name":"batch"},` +
		`"kubelet":{"config":{"systemReserved":{"memory":"1024"}},"flags":["--register-with-taints=a=b:NoSchedule"]}}}`)
	n.exits(1, "may-start", "nodeadm")
}

func TestOnlyANodeThatHasBeenReadyGoesOnWithoutANodeConfigThatCannotBeRead(t *testing.T) {
	const keys = `join: {eks: {name: batch, endpoint: "https://e", certificateAuthority: Y2E=, cidr: 10.100.0.0/16}}
---
apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig`
	const nodeadm = "echo $1 >>$TRACE; exit 1"

	n := newTrial(t, keys)
	standIn(n, "nodeadm", nodeadm)
	n.exits(1, "run")
	n.failed(bootstrap.ConfigInvalid, "nodeadm refuses the user data")
	n.ran("")

	n.configure("")
	n.exits(0, "run", "--retry")
	n.configure(keys)
	contains(t, n.exits(1, "run", "--retry"), "going on without the NodeConfig")
	n.ran("init")
}

func TestWithoutJoinEKSNodeadmIsNotHeld(t *testing.T) {
	n := newTrial(t, "")
	n.exits(0, "may-start", "nodeadm")
	n.exits(0, "run")
	n.exits(0, "may-start", "nodeadm")
}

func TestAWrongClockIsNamedWhenAJoinHangs(t *testing.T) {
	n := newTrial(t, "")
	n.configure(strings.Replace(kubeadmJoin, "127.0.0.1:1", strings.TrimPrefix(n.Origin, "https://"), 1))
	n.write("/token", "aaaaaa.aaaaaaaaaaaaaaaa")
	standIn(n, "kubeadm", "[ $1 = version ] || sleep 60")
	const clusterInfo = "/api/v1/namespaces/kube-public/configmaps/cluster-info"
	n.Hook(clusterInfo, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.Header().Set("Date", "Mon, 01 Jan 2001 00:00:00 GMT")
	})
	n.exits(1, "run")
	n.failed(bootstrap.ClockSkew, "off the API server's")
}
