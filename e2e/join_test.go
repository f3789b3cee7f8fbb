//go:build e2e

package e2e_test

import (
	"encoding/json"
	"fmt"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/ssm"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/e2e/lab"
)

// kubeadm starts the join key of a config. More of its keys may follow, indented by two.
func kubeadm(endpoint, token, hash string) string {
	return fmt.Sprintf("join:\n  kubeadm: {endpoint: '%s', token: '%s', caCertHashes: ['%s']}\n", endpoint, token, hash)
}

func joins(cluster *lab.Cluster) string { return kubeadm(lab.APIServer, lab.Token, cluster.CAHash) }

// bootKube boots a Kubernetes node, and deletes its Node when the test ends.
func bootKube(t *testing.T, cluster *lab.Cluster, spec lab.Spec) *lab.Node {
	spec.Files = lab.KubeFiles(spec.Files)
	n := lab.Boot(t, spec)
	t.Cleanup(func() { cluster.Kubectl(t, "delete node --ignore-not-found --wait=false "+n.ID) })
	return n
}

// staticPod is a pod in kube-system, which a kubelet runs from a file.
func staticPod(image string) map[string]string {
	return map[string]string{"etc/kubernetes/manifests/agent.yaml": `apiVersion: v1
kind: Pod
metadata: {name: agent, namespace: kube-system}
spec: {containers: [{name: agent, image: "` + image + `"}]}`}
}

const bootstrapped = ` -o 'jsonpath={.status.conditions[?(@.type=="NodeBootstrapped")]['"'status','reason'"']}'`

// storeSecrets puts the join token in SSM, and a canary in Secrets Manager.
func storeSecrets(t *testing.T) {
	moto := lab.AWS(t, lab.Moto)
	_, err := ssm.NewFromConfig(moto).PutParameter(t.Context(), &ssm.PutParameterInput{
		Name:  aws.String("/batch/join"),
		Value: aws.String(lab.Token),
		Type:  "SecureString",
	})
	lab.Must(t, err)
	_, err = secretsmanager.NewFromConfig(moto).CreateSecret(t.Context(), &secretsmanager.CreateSecretInput{
		Name:         aws.String("db"),
		SecretString: aws.String("CANARY-db"),
	})
	lab.Must(t, err)
}

func TestFromUserDataToReadyAndThroughAReboot(t *testing.T) {
	c := newController(t)
	cluster := lab.StartCluster(t)
	storeSecrets(t)
	keys := kubeadm(lab.APIServer, "$(secret.join)", cluster.CAHash) + `
  labels: {pool: $(node.pool)}
  taints: ["example.com/starting:NoSchedule"]
  reserved: {kube: {cpu: 300m, memory: {ratio: 0.5, min: 256Mi, max: 1Gi}}}
node: {pool: gpu}
secrets: {join: "ssm:/batch/join", db: "secretsmanager:db"}
report: [{s3: s3://boot/status}, {port: 8888}]
actions: {postinstall: [{run: 'echo $DB; echo ${#DB} >/trace', env: {DB: $(secret.db)}}]}
ready: {checks: [{unit: containerd}, {tcp: "127.0.0.1:10250"}, ` +
		`{http: "http://127.0.0.1:10248/healthz"}, {run: "! test -e /hold"}]}`
	n := bootKube(t, cluster, lab.Spec{Files: staticPod(lab.Busybox), UserData: c.config(keys)})
	first := c.outcome(bootstrap.Ready)
	n.Await("! systemctl is-active nodeboot")
	equal(t, cluster.Kubectl(t, "get node "+n.ID+bootstrapped), "True Bootstrapped")
	contains(t, cluster.Kubectl(t, "describe node "+n.ID),
		"pool=gpu", "example.com/starting:NoSchedule", "1700m", "all steps have finished")
	contains(t, n.Run("cat /trace /var/lib/kubelet/kubeadm-flags.env"), "9\n", "memory=1073741824")
	const everything = "(journalctl; cat /var/log/nodeboot/*.* /var/log/nodeboot/steps/* /var/lib/nodeboot/*.*)"
	prints(t, n, everything+" | grep -c -e CANARY -e 0123456789abcdef || true", "0")
	lab.Shell(t, "exec 3<>/dev/tcp/$1/8888", n.IP)
	var stored bootstrap.Status
	lab.Must(t, json.Unmarshal([]byte(lab.Get(t, "status/"+n.ID+".json")), &stored))
	if stored.Sequence != first.Sequence {
		t.Errorf("the status in S3 has sequence %d, want %d: %+v", stored.Sequence, first.Sequence, stored)
	}

	n.Run("touch /hold")
	n.Reboot()
	cluster.Await(t, "get node "+n.ID+bootstrapped+" | grep 'False Bootstrapping'")
	n.Run("rm /hold")
	second := c.outcomeAfter(first, bootstrap.Ready)
	equal(t, cluster.Kubectl(t, "get node "+n.ID+" -o jsonpath={.status.nodeInfo.bootID}"), second.BootID)
	n.Await("! systemctl is-active nodeboot")
	lab.Shell(t, "exec 3<>/dev/tcp/$1/8888", n.IP)
	n.Run("systemctl kill -s KILL nodeboot-port-8888")
	n.Await("systemctl show nodeboot-port-8888 | grep NRestarts=1 && exec 3<>/dev/tcp/127.0.0.1/8888")

	// As in an image made from this machine, the credentials are now another instance's.
	n.Run("sed -i s/" + n.ID + "/i-other/ /etc/kubernetes/nodeboot-join.json; systemctl restart kubelet")
	prints(t, n, "systemctl is-active kubelet || nodeboot clean 2>/dev/null", "inactive")
	prints(t, n, "ls /etc/kubernetes /etc/kubernetes/pki | grep -c -e conf -e crt -e json || true", "0")
}

func TestKubeletFlagsThatARetryCannotApplyStayInNotApplied(t *testing.T) {
	c := newController(t)
	cluster := lab.StartCluster(t)
	publish := func(maxPods string) string {
		return lab.Put(t, "flags.yaml", header+"join: {kubeadm: {kubeletArgs: {max-pods: "+maxPods+"}}}")
	}
	n := bootKube(t, cluster, lab.Spec{UserData: c.config("include: [" + publish("40") + "]\n" + joins(cluster))})
	c.outcome(bootstrap.Ready)
	n.Await("! systemctl is-active nodeboot")
	n.Run("systemctl stop nodeboot-update.timer nodeboot-update.service")
	const notApplied = "nodeboot status | sed -n 's/.*not applied: //p'"

	publish("50")
	for _, command := range []string{"update", "run --retry", "run --retry", "update --force"} {
		n.Run("nodeboot " + command)
		prints(t, n, notApplied, "join.kubeadm")
	}
	contains(t, n.Run("cat /var/lib/kubelet/kubeadm-flags.env"), "--max-pods=40")
	publish("40")
	n.Run("nodeboot update")
	prints(t, n, notApplied, "")
}

// Not parallel, since the API server is everyone's.
func TestTheWaitOutlastsTheAPIServer(t *testing.T) {
	c := startController(t)
	cluster := lab.StartCluster(t)
	n := bootKube(t, cluster, lab.Spec{Files: map[string]string{lab.CNIConfig: ""}, UserData: c.config(joins(cluster))})
	n.Await("nodeboot status | grep -E 'ready/1 +node +running'")
	cluster.KillAPI()
	time.Sleep(2 * time.Second)
	cluster.StartAPI(t)
	turned := lab.WatchReady(t, cluster, n.ID)
	n.Run("echo '" + lab.KubeFiles(nil)[lab.CNIConfig] + "' >/" + lab.CNIConfig)
	t.Logf("from the Node turning Ready to the webhook: %v", c.outcome(bootstrap.Ready).At.Sub(<-turned))
}

func TestEachFailureOfAJoinHasItsReason(t *testing.T) {
	t.Parallel()
	cluster := lab.StartCluster(t)
	const awaitStaticPod = "actions: {postinstall: [{run: 'until kubectl --kubeconfig /etc/kubernetes/kubelet.conf " +
		"-n kube-system get pod agent-$NODEBOOT_NODE_NAME; do sleep 1; done'}]}"
	for name, tc := range map[string]struct {
		keys   string
		files  map[string]string
		reason bootstrap.Reason
		words  string
	}{
		"wrong token": {
			keys:   kubeadm(lab.APIServer, "abcdef.aaaaaaaaaaaaaaaa", cluster.CAHash),
			reason: bootstrap.JoinRejected,
			words:  "expired",
		},
		"wrong CA hash": {
			keys:   kubeadm(lab.APIServer, lab.Token, "sha256:"+strings.Repeat("0", 64)),
			reason: bootstrap.ClusterCAMismatch,
			words:  cluster.CAHash,
		},
		"dead server": {
			keys:   kubeadm(lab.Host+":1", lab.Token, cluster.CAHash) + "  timeout: 5s",
			reason: bootstrap.APIServerUnreachable,
			words:  "connection refused",
		},
		"unknown name": {
			keys:   kubeadm("api.lab.test:6443", lab.Token, cluster.CAHash) + "  timeout: 5s",
			reason: bootstrap.APIServerNotResolved,
			words:  "api.lab.test",
		},
		"bad flag": {
			keys:   strings.Replace(joins(cluster), "]}", "], kubeletArgs: {nonesuch: 1}}", 1),
			reason: bootstrap.KubeletCrashing,
			words:  "crashing: failed to parse kubelet flag",
		},
		"no network": {
			keys:   joins(cluster) + "ready: {timeout: 8s}",
			files:  map[string]string{lab.CNIConfig: ""},
			reason: bootstrap.NodeNotReady,
			words:  "NetworkPluginNotReady",
		},
		"missing image": {
			keys:   joins(cluster) + awaitStaticPod,
			files:  staticPod(lab.Registry + "/none:1"),
			reason: bootstrap.ImagePullFailure,
			words:  "none:1",
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newController(t)
			n := bootKube(t, cluster, lab.Spec{Files: tc.files, UserData: c.config(tc.keys)})
			failure := c.failure(tc.reason, tc.words)
			t.Logf("from nodeboot's start to the webhook: %v", failure.At.Sub(failure.Started.Time))
			if failure.Phase == "ready" {
				cluster.Await(t, "describe node "+n.ID+" | grep -E 'Warning +"+string(tc.reason)+"'")
			}
		})
	}
}

func TestAKillInMidJoin(t *testing.T) {
	t.Parallel()
	for _, after := range []string{"/etc/kubernetes/pki/ca.crt", "/var/lib/kubelet/pki/kubelet-client-current.pem"} {
		t.Run(path.Base(after), func(t *testing.T) {
			c := newController(t)
			cluster := lab.StartCluster(t)
			standIn := `#!/bin/sh
if [ $1 = join -a $NODEBOOT_ATTEMPT = 1 ] 2>/dev/null; then
	/opt/k8s/bin/kubeadm "$@" & until [ -e ` + after + ` ]; do sleep 0.01; done; kill -9 $! $NODEBOOT_PID; sleep 60
fi
exec /opt/k8s/bin/kubeadm "$@"`
			bootKube(t, cluster, lab.Spec{
				UserData: c.config(joins(cluster)),
				Files:    map[string]string{"usr/local/bin/kubeadm": standIn},
			})
			ready := c.outcome(bootstrap.Ready)
			if got := ready.Steps[0].Attempts; got != 2 {
				t.Errorf("the join took %d attempts, want 2: %s", got, ready.Body)
			}
		})
	}
}

// A command such as k3s names the Node after the host, and an administrator's credentials do not say which that is.
func TestTheNodeOfACommandIsFoundUnderItsOwnName(t *testing.T) {
	c := newController(t)
	cluster := lab.StartCluster(t)
	t.Cleanup(func() { cluster.Kubectl(t, "delete node --ignore-not-found --wait=false own-name") })
	// It joins in the background, so that the wait begins before there is a Node.
	const format = "(sleep 2; kubeadm join %s --token %s --discovery-token-ca-cert-hash %s --node-name own-name) &"
	command := fmt.Sprintf(format, lab.APIServer, lab.Token, cluster.CAHash)
	headNode(t, cluster, c.config(asAdmin+"join: {command: [sh, -c, '"+command+"']}"))
	equal(t, c.outcome(bootstrap.Ready).NodeName, "own-name")
	cluster.Await(t, "get node own-name"+bootstrapped+" | grep True")
}

func TestANodeWithItsRuntimeOnInstanceStoreSurvivesAStop(t *testing.T) {
	c := newController(t)
	cluster := lab.StartCluster(t)
	d := loops(t, 2)
	// As with the pause image of EKS, no registry has this one.
	const baked = "localhost/baked:1"
	bake := "#!/bin/sh -e\ntest ! -e /baked || exit 0\nupdate-ca-certificates\n" +
		"ctr -n k8s.io content fetch " + lab.Busybox + "\n" +
		"ctr -n k8s.io images tag " + lab.Busybox + " " + baked + "\ntouch /baked"
	const bakeFirst = "[Unit]\nAfter=containerd.service\n[Service]\nExecStartPre=/bake"
	const builder = "[Unit]\nRequires=containerd.service\n[Service]\nExecStart=sleep infinity"
	n := bootKube(t, cluster, lab.Spec{
		Devices: d,
		Unbound: true,
		UserData: c.config(joins(cluster) + fmt.Sprintf(
			"host: {storage: [{devices: %s, mount: /var/lib/containerd}, {devices: %s, mount: /var/lib/kubelet}]}", d[0], d[1])),
		Files: map[string]string{
			"bake":                                   bake,
			unitDir + "nodeboot.service.d/bake.conf": bakeFirst,
			unitDir + "builder.service":              builder,
			unitDir + "multi-user.target.wants/builder.service": "-> ../builder.service",
			unitDir + "shy.service":                             builder + "\n[Unit]\nRefuseManualStart=yes",
			unitDir + "multi-user.target.wants/shy.service":     "-> ../shy.service",
		},
	})
	const hasImage = "mountpoint -q /var/lib/containerd && ctr -n k8s.io images ls -q | grep baked"
	first := c.outcome(bootstrap.Ready)
	prints(t, n, hasImage, baked)
	prints(t, n, "systemctl is-active builder", "active")
	contains(t, n.Run("journalctl -u nodeboot"), "cannot start shy.service again")

	n.Await("! systemctl is-active nodeboot")
	n.Run("systemctl stop kubelet containerd; umount /var/lib/containerd /var/lib/kubelet; wipefs -a " + d[0] + " " + d[1])
	n.Reboot()
	n.Await("journalctl -b -u nodeboot | grep 'still Ready from before'")
	second := c.outcomeAfter(first, bootstrap.Ready)
	equal(t, cluster.Kubectl(t, "get node "+n.ID+" -o jsonpath={.status.nodeInfo.bootID}"), second.BootID)
	prints(t, n, hasImage, baked)
}

func TestAJoinWhoseDiskIsAwayIsKeptOnceItsTokenHasExpired(t *testing.T) {
	c := newController(t)
	cluster := lab.StartCluster(t)
	const token = "expire.0123456789abcdef"
	cluster.AddToken(t, token)
	d := loops(t, 1)
	const storage = "host: {storage: [{devices: /dev/volume, mount: /var/lib/kubelet, optional: true}]}"
	n := bootKube(t, cluster, lab.Spec{
		Devices:  d,
		Unbound:  true,
		Files:    map[string]string{"etc/tmpfiles.d/volume.conf": "L /dev/volume - - - - " + d[0]},
		UserData: c.config(kubeadm(lab.APIServer, token, cluster.CAHash) + storage),
	})
	first := c.outcome(bootstrap.Ready)
	n.Await("! systemctl is-active nodeboot")
	cluster.Kubectl(t, "-n kube-system delete secret bootstrap-token-expire")
	// The API server remembers a token for 10 s.
	n.Await("curl -sk --oauth2-bearer " + token + " https://" + lab.APIServer + "/version | grep Unauthorized")

	n.Run("mv /etc/tmpfiles.d/volume.conf /")
	n.Reboot()
	failure := c.failureAfter(first, bootstrap.JoinRejected, "it cannot join again")

	n.Await("! systemctl is-active nodeboot")
	n.Run("mv /volume.conf /etc/tmpfiles.d/")
	n.Reboot()
	c.outcomeAfter(failure, bootstrap.Ready)
}

func TestCleanAsksBeforeItUnjoinsAWorker(t *testing.T) {
	c := newController(t)
	cluster := lab.StartCluster(t)
	n := bootKube(t, cluster, lab.Spec{UserData: c.config(joins(cluster))})
	c.outcome(bootstrap.Ready)
	n.Await("! systemctl is-active nodeboot")
	n.Run("systemctl stop nodeboot-update.timer nodeboot-update.service")
	const onATerminal = " | script -qec 'nodeboot clean' /dev/null"
	contains(t, n.Run("echo n"+onATerminal+" || true"), "leaves its cluster", "Go on?", "nothing was removed")
	prints(t, n, "systemctl is-active kubelet", "active")
	contains(t, n.Run("echo y"+onATerminal), "removed the kubelet's credentials")
	prints(t, n, "systemctl is-active kubelet || true", "inactive")
}
