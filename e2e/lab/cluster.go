package lab

import (
	"bufio"
	"crypto/sha256"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// The endpoint of the cluster, and a token that joins it.
const (
	APIServer = Host + ":6443"
	Token     = "abcdef.0123456789abcdef"
)

// Cluster is a real control plane: etcd, API server, controller manager and scheduler, as plain processes.
type Cluster struct {
	// CAHash pins its CA, and Kubeconfig is the path of an administrator's credentials.
	CAHash, Kubeconfig string
	dir                string
	api, controllers   *exec.Cmd
}

var (
	cluster     Cluster
	clusterOnce sync.Once
)

const kubeadmConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: ` + Host + `}
nodeRegistration: {name: cp, criSocket: "unix:///unused.sock"}
bootstrapTokens: [{token: ` + Token + `}]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %s
certificatesDir: %s
encryptionAlgorithm: ECDSA-P256
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: /etc/kubernetes/pki/ca.crt}}
cgroupDriver: cgroupfs
failSwapOn: false
resolvConf: ""
evictionHard: {nodefs.available: "0%%", imagefs.available: "0%%"}
imageGCHighThresholdPercent: 100
`

// StartCluster returns the control plane that all tests share, and starts it on first use.
func StartCluster(tb testing.TB) *Cluster {
	tb.Helper()
	StartRegistry(tb)
	clusterOnce.Do(func() { cluster.start(tb) })
	if cluster.CAHash == "" {
		tb.Fatal("the control plane did not start")
	}
	return &cluster
}

func (c *Cluster) start(tb testing.TB) {
	c.dir = filepath.Join(scratch, "cluster")
	c.Kubeconfig = c.dir + "/super-admin.conf"
	version := Shell(tb, "kubeadm version -o short")
	config := WriteFile(tb, c.dir+"/kubeadm.yaml", fmt.Sprintf(kubeadmConfig, version, c.dir))
	Shell(tb, `kubeadm init phase certs all --config $1
		for k in super-admin controller-manager scheduler; `+
		`do kubeadm init phase kubeconfig $k --config $1 --kubeconfig-dir $2; done`, config, c.dir)
	c.run(tb, `etcd --data-dir @/etcd
		--listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379`)
	c.StartAPI(tb)
	c.controllers = c.run(tb, `kube-controller-manager --kubeconfig=@/controller-manager.conf
		--secure-port=0 --leader-elect=false
		--controllers=*,bootstrapsigner,tokencleaner --use-service-account-credentials --flex-volume-plugin-dir=@/flex
		--cluster-signing-cert-file=@/ca.crt --cluster-signing-key-file=@/ca.key
		--root-ca-file=@/ca.crt --service-account-private-key-file=@/sa.key`)
	c.run(tb, "kube-scheduler --kubeconfig=@/scheduler.conf --secure-port=0 --leader-elect=false")
	Shell(tb, `for phase in "upload-config all" bootstrap-token; `+
		`do kubeadm init phase $phase --config $1 --kubeconfig $2; done`, config, c.Kubeconfig)
	c.Kubectl(tb, "create clusterrolebinding logs "+
		"--clusterrole=system:kubelet-api-admin --user=kube-apiserver-kubelet-client")
	c.Await(tb, "-n kube-public get cm cluster-info -o yaml | grep jws-kubeconfig")
	c.Await(tb, "get serviceaccount default")
	c.CAHash = publicKeyHash(tb, c.CAFile())
}

// publicKeyHash returns the hash with which kubeadm pins the CA in a file.
func publicKeyHash(tb testing.TB, path string) string {
	text, err := os.ReadFile(path)
	Must(tb, err)
	block, _ := pem.Decode(text)
	ca, err := x509.ParseCertificate(block.Bytes)
	Must(tb, err)
	return fmt.Sprintf("sha256:%x", sha256.Sum256(ca.RawSubjectPublicKeyInfo))
}

// run starts a command line in which @ is the cluster's directory.
func (c *Cluster) run(tb testing.TB, line string) *exec.Cmd {
	return Start(tb, nil, strings.Fields(strings.ReplaceAll(line, "@", c.dir))...)
}

// StartAPI starts the API server, and returns when it is ready.
func (c *Cluster) StartAPI(tb testing.TB) {
	c.api = c.run(tb, `kube-apiserver --etcd-servers=http://127.0.0.1:2379
		--advertise-address=`+Host+` --bind-address=`+Host+`
		--service-cluster-ip-range=10.96.0.0/12 --allow-privileged
		--enable-bootstrap-token-auth --authorization-mode=Node,RBAC
		--enable-admission-plugins=NodeRestriction --client-ca-file=@/ca.crt
		--tls-cert-file=@/apiserver.crt --tls-private-key-file=@/apiserver.key
		--kubelet-client-certificate=@/apiserver-kubelet-client.crt --kubelet-client-key=@/apiserver-kubelet-client.key
		--kubelet-preferred-address-types=InternalIP --service-account-issuer=https://kubernetes.default.svc
		--service-account-key-file=@/sa.pub --service-account-signing-key-file=@/sa.key`)
	c.Await(tb, "get --raw /readyz")
}

// AddToken makes another token to join with, and returns once it works.
func (c *Cluster) AddToken(tb testing.TB, token string) {
	tb.Helper()
	Shell(tb, `kubeadm token create "$1" --kubeconfig "$2"`, token, c.Kubeconfig)
	id, _, _ := strings.Cut(token, ".")
	c.Await(tb, "-n kube-public get cm cluster-info -o yaml | grep jws-kubeconfig-"+id)
}

// CAFile returns the path of its CA.
func (c *Cluster) CAFile() string { return c.dir + "/ca.crt" }

// PauseControllers stops the controller manager until the test ends, so that Nodes without a kubelet stay as they are.
func (c *Cluster) PauseControllers(tb testing.TB) {
	Must(tb, c.controllers.Process.Signal(syscall.SIGSTOP))
	tb.Cleanup(func() { Must(tb, c.controllers.Process.Signal(syscall.SIGCONT)) })
}

// KillAPI kills the API server.
func (c *Cluster) KillAPI() { Stop(c.api) }

func (c *Cluster) kubectl(args string) string {
	return "kubectl --kubeconfig " + c.Kubeconfig + " --cache-dir " + c.dir + "/cache " + args
}

// Kubectl runs kubectl as an administrator. args is shell text.
func (c *Cluster) Kubectl(tb testing.TB, args string) string {
	tb.Helper()
	return Shell(tb, c.kubectl(args))
}

// Await runs kubectl until it succeeds.
func (c *Cluster) Await(tb testing.TB, args string) {
	tb.Helper()
	Eventually(tb, "kubectl "+args, func() bool {
		_, err := shell(c.kubectl(args))
		return err == nil
	})
}

// CNIConfig is the file without which a node does not become Ready.
const CNIConfig = "etc/cni/net.d/10-lab.conflist"

// KubeFiles returns what an image needs in order to be a Kubernetes node, with more files over it.
func KubeFiles(more map[string]string) map[string]string {
	files := map[string]string{
		"usr/local/bin/kubeadm":          "-> /opt/k8s/bin/kubeadm",
		"usr/local/bin/kubelet":          "-> /opt/k8s/bin/kubelet",
		"usr/local/bin/kubectl":          "-> /opt/k8s/bin/kubectl",
		"etc/kubernetes/manifests/.keep": "",
		CNIConfig: `{"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "bridge", "bridge": "cni0",
			"isGateway": true, "ipam": {"type": "host-local", "subnet": "10.214.0.0/24"}}]}`,
		"etc/systemd/system/kubelet.service": `[Unit]
After=containerd.service
StartLimitIntervalSec=0
[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=/opt/k8s/bin/kubelet --config=/var/lib/kubelet/config.yaml --node-ip=@IP@ \
  --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf ` +
			`--kubeconfig=/etc/kubernetes/kubelet.conf $KUBELET_KUBEADM_ARGS
Restart=always
RestartSec=1
[Install]
WantedBy=multi-user.target
`,
	}
	maps.Copy(files, more)
	return files
}

// WatchReady returns a channel that gets the time at which a watch sees a Node turn Ready.
func WatchReady(tb testing.TB, c *Cluster, name string) <-chan time.Time {
	const watch = ` --watch -o 'jsonpath={.status.conditions[?(@.type=="Ready")].status}{"\n"}'`
	cmd := exec.CommandContext(tb.Context(), "sh", "-c", "exec "+c.kubectl("get node "+name+watch))
	out, err := cmd.StdoutPipe()
	Must(tb, err)
	Must(tb, cmd.Start())
	turned := make(chan time.Time, 1)
	lines := bufio.NewScanner(out)
	lines.Scan() // the first line shows that the watch has started
	go func() {
		for lines.Scan() && lines.Text() != "True" {
			continue
		}
		turned <- time.Now()
	}()
	return turned
}
