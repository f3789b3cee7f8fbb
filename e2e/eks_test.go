//go:build e2e

package e2e_test

import (
	"encoding/json"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/e2e/lab"
)

// The units have the commands and the order of the AMI's. On Debian, that order needs DefaultDependencies=no:
// its cloud-init starts before sysinit.target, and ends after multi-user.target.
const (
	nodeadmConfigUnit = `[Unit]
Before=cloud-init.service cloud-init-network.service
After=systemd-journald.socket
DefaultDependencies=no
[Service]
Type=oneshot
ExecStart=/usr/bin/nodeadm init --skip run --config-source imds://user-data --config-cache /run/eks/nodeadm/config.json`
	nodeadmRunUnit = `[Unit]
After=nodeadm-config.service cloud-final.service
Requires=nodeadm-config.service
DefaultDependencies=no
[Service]
Type=oneshot
ExecStart=/usr/bin/nodeadm init --skip config`
	readsDropIns = " --config-source imds://user-data --config-source file:///etc/eks/nodeadm.d/"
	eksKubelet   = `[Unit]
After=containerd.service
Wants=containerd.service
[Service]
EnvironmentFile=/etc/eks/kubelet/environment
ExecStart=/opt/k8s/bin/kubelet $NODEADM_KUBELET_ARGS
Restart=on-failure
RestartSec=1`
	unitDir = "etc/systemd/system/"
)

// bootEKS boots a node with a stand-in for the AMI's nodeadm, and the real kubelet.
func bootEKS(t *testing.T, cluster *lab.Cluster, spec lab.Spec) *lab.Node {
	nodeadm, err := os.ReadFile("testdata/eks/nodeadm")
	lab.Must(t, err)
	files := map[string]string{
		"usr/bin/nodeadm":           string(nodeadm),
		"admin.conf":                lab.Shell(t, "cat $1", cluster.Kubeconfig),
		"etc/kubernetes/pki/ca.crt": lab.Shell(t, "cat $1", cluster.CAFile()),
		"etc/eks/nodeadm.d/.keep":   "",

		unitDir + "nodeadm-config.service": nodeadmConfigUnit,
		unitDir + "nodeadm-run.service":    nodeadmRunUnit + readsDropIns,
		unitDir + "kubelet.service":        eksKubelet,

		unitDir + "cloud-init.target.wants/nodeadm-config.service": "-> ../nodeadm-config.service",
		unitDir + "cloud-init.target.wants/nodeadm-run.service":    "-> ../nodeadm-run.service",
		// As in the AMI, only nodeadm starts containerd.
		unitDir + "containerd.service.d/late.conf": "[Unit]\nConditionPathExists=/run/nodeadm-has-run",
	}
	maps.Copy(files, spec.Files)
	spec.Files = files
	n := bootKube(t, cluster, spec)
	t.Cleanup(func() { cluster.Kubectl(t, "delete node --ignore-not-found --wait=false "+privateDNSName(n)) })
	return n
}

func privateDNSName(n *lab.Node) string {
	return "ip-" + strings.ReplaceAll(n.IP, ".", "-") + ".ec2.internal"
}

const nodeConfig = `apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  cluster: {name: batch, apiServerEndpoint: "https://api.lab.test", certificateAuthority: Y2E=, cidr: 10.96.0.0/12}
`

// karpenters is the NodeConfig that Karpenter adds to the user data.
const karpenters = nodeConfig + `  kubelet:
    flags: ['--node-labels="karpenter.sh/nodepool=gpu"']
    config:
      registerWithTaints:
        - {key: karpenter.sh/unregistered, effect: NoExecute}
        - {key: example.com/gpu, value: "true", effect: NoSchedule}
`

const namedCluster = `{name: batch, endpoint: "https://api.lab.test", certificateAuthority: Y2E=, cidr: 10.96.0.0/12}`

const ourKubeletSettings = `
  labels: {pool: gpu}
  taints: ["example.com/starting:NoSchedule"]
  reserved: {kube: {cpu: 300m}, system: {memory: 100Mi}}
`

// checkKubelet looks at what the real kubelet has made of all its flags and files.
func checkKubelet(t *testing.T, cluster *lab.Cluster, name string, theirs ...string) {
	t.Helper()
	node := cluster.Kubectl(t, "describe node "+name)
	contains(t, node, theirs...)
	contains(t, node, " pool=gpu", "example.com/starting:NoSchedule")
	var effective struct {
		KubeletConfig struct{ KubeReserved, SystemReserved map[string]string }
	}
	configz := cluster.Kubectl(t, "get --raw /api/v1/nodes/"+name+"/proxy/configz")
	lab.Must(t, json.Unmarshal([]byte(configz), &effective))
	want := map[string]string{"cpu": "300m", "memory": "574Mi", "ephemeral-storage": "1Gi"}
	if got := effective.KubeletConfig.KubeReserved; !maps.Equal(got, want) {
		t.Errorf("kubeReserved is %v, want %v", got, want)
	}
	equal(t, effective.KubeletConfig.SystemReserved["memory"], "104857600")
}

func TestUnderKarpenter(t *testing.T) {
	c := newController(t)
	cluster := lab.StartCluster(t)
	n := bootEKS(t, cluster, lab.Spec{UserData: mime(c.config(`actions:
  preinstall: [{run: "sleep 3; echo driver >>/trace", reboot: true}, {run: "sleep 3; echo after >>/trace"}]
services: {images: [{image: "`+lab.Busybox+`", required: true}]}
join:
  eks: {}`+ourKubeletSettings), karpenters)})
	ready := c.outcome(bootstrap.Ready)
	equal(t, ready.NodeName, privateDNSName(n))
	equal(t, n.Run("cat /trace"), "driver after nodeadm")
	checkKubelet(t, cluster, ready.NodeName,
		"karpenter.sh/nodepool=gpu", "karpenter.sh/unregistered:NoExecute", "example.com/gpu=true:NoSchedule")
	contains(t, n.Run("ctr -n k8s.io images ls -q"), lab.Busybox)
}

func TestInAManagedNodeGroupThatNamesNodesByTheirID(t *testing.T) {
	c := newController(t)
	cluster := lab.StartCluster(t)
	const groups = nodeConfig + `  featureGates: {InstanceIdNodeName: true}
  kubelet:
    flags: ["--node-labels=eks.amazonaws.com/nodegroup=gpu", "--register-with-taints=dedicated=gpu:NoSchedule"]`
	const actions = "actions: {postinstall: [{run: echo $NODEBOOT_NODE_NAME >>/trace}]}\n"
	n := bootEKS(t, cluster, lab.Spec{UserData: mime(groups, c.config(actions+"join:\n  eks: {}"+ourKubeletSettings))})
	first := c.outcome(bootstrap.Ready)
	equal(t, first.NodeName, n.ID)
	equal(t, n.Run("cat /trace"), "nodeadm "+n.ID)
	checkKubelet(t, cluster, n.ID, "eks.amazonaws.com/nodegroup=gpu", "dedicated=gpu:NoSchedule")
	cluster.Await(t, "get node "+n.ID+bootstrapped+" | grep True")
	n.Reboot()
	equal(t, c.outcomeAfter(first, bootstrap.Ready).NodeName, n.ID)
}

func TestBesideADropInWhoseNameComesAfterOurs(t *testing.T) {
	c := newController(t)
	cluster := lab.StartCluster(t)
	const theirs = nodeConfig + `  kubelet:
    flags: ["--register-with-taints=dedicated=gpu:NoSchedule"]
    config: {kubeReserved: {cpu: 100m}}`
	n := bootEKS(t, cluster, lab.Spec{
		UserData: mime(nodeConfig, c.config("join:\n  eks: {}"+ourKubeletSettings)),
		Files:    map[string]string{"etc/eks/nodeadm.d/nodeconfig.yaml": theirs},
	})
	c.outcome(bootstrap.Ready)
	checkKubelet(t, cluster, privateDNSName(n), "dedicated=gpu:NoSchedule")
}

func TestWithTheClusterInOurConfig(t *testing.T) {
	c := newController(t)
	cluster := lab.StartCluster(t)
	const eks = "join:\n  eks: " + namedCluster
	n := bootEKS(t, cluster, lab.Spec{UserData: mime(c.config(eks+ourKubeletSettings), karpenters)})
	c.outcome(bootstrap.Ready)
	checkKubelet(t, cluster, privateDNSName(n), "karpenter.sh/unregistered:NoExecute")
}

func TestWhatKeepsNodeadmFromJoiningIsNamed(t *testing.T) {
	t.Parallel()
	const keys = "join: {eks: {}, labels: {pool: gpu}}\n# CANARY"
	for name, tc := range map[string]struct {
		userData func(ours string) string
		files    map[string]string
		reason   bootstrap.Reason
		words    []string
	}{
		"our YAML as Karpenter's userData": {
			userData: func(ours string) string {
				return strings.Replace(mime(ours, karpenters), "vnd.nodeboot.config+yaml", "node.eks.aws", 1)
			},
			reason: bootstrap.ConfigInvalid,
			words:  []string{"part 1 is nodeboot's", "Object 'Kind' is missing in ..."},
		},
		"no NodeConfig": {
			userData: func(ours string) string { return mime(ours) },
			reason:   bootstrap.ConfigInvalid,
			words:    []string{"it has no NodeConfig", "no config in chain"},
		},
		"our taints beside a drop-in that cannot be read": {
			userData: func(ours string) string {
				return mime(strings.Replace(ours, "labels: {pool: gpu}", "taints: ['a:NoSchedule']", 1), karpenters)
			},
			files:  map[string]string{"etc/eks/nodeadm.d/a.yaml": "kind: ["},
			reason: bootstrap.ConfigInvalid,
			words:  []string{"join.taints would replace", "a.yaml"},
		},
		"our YAML as Karpenter's userData, with the cluster in it": {
			userData: func(ours string) string {
				ours = strings.Replace(ours, "eks: {}", "eks: "+namedCluster, 1)
				return strings.Replace(mime(ours, karpenters), "vnd.nodeboot.config+yaml", "node.eks.aws", 1)
			},
			reason: bootstrap.ConfigInvalid,
			words:  []string{"part 1 is nodeboot's"},
		},
		"an AMI that reads no drop-ins": {
			userData: func(ours string) string { return mime(ours, karpenters) },
			files:    map[string]string{unitDir + "nodeadm-run.service": nodeadmRunUnit},
			reason:   bootstrap.JoinFailed,
			words:    []string{"v20251023"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := newController(t)
			n := bootEKS(t, lab.StartCluster(t), lab.Spec{UserData: tc.userData(c.config(keys)), Files: tc.files})
			if failure := c.failure(tc.reason, tc.words...); strings.Contains(string(failure.Body), "CANARY") {
				t.Errorf("the report quotes the user data: %s", failure.Body)
			}
			prints(t, n, "systemctl start nodeadm-run 2>/dev/null || true; systemctl is-active kubelet || true", "inactive")
		})
	}
}

// These need no cluster: the kubelet and containerd only sleep.
func TestTheJoinAndCloudInitsLastStage(t *testing.T) {
	const sleeps = "[Service]\nExecStart=sleep infinity"
	onEachRelease(t, func(t *testing.T, release lab.Release) {
		t.Parallel()
		for name, tc := range map[string]struct{ runcmd, want string }{
			"it takes longer than join.timeout": {"sleep 20; echo runcmd >>/trace", "runcmd nodeadm"},
			"it waits for us":                   {"nodeboot status --wait", "nodeadm"},
		} {
			t.Run(name, func(t *testing.T) {
				c := newController(t)
				cloudConfig := "#cloud-config\nruncmd: ['" + tc.runcmd + "']"
				n := bootEKS(t, lab.StartCluster(t), lab.Spec{
					Release:  release,
					UserData: mime(cloudConfig, nodeConfig, c.config("join: {eks: {}, timeout: 15s}")),
					Files:    map[string]string{unitDir + "kubelet.service": sleeps, unitDir + "containerd.service": sleeps},
				})
				n.Await("nodeboot status | grep -E 'join/1 +eks +done'")
				equal(t, n.Run("cat /trace"), tc.want)
			})
		}
	})
}

// nodeadm-config writes the kubelet's settings without ours, so it must not run beside nodeadm-run or after it.
func TestOurKubeletSettingsOutlastASlowNodeadmConfig(t *testing.T) {
	t.Parallel()
	const killOnce = "! mkdir /run/killed || { systemctl kill --kill-whom=main -s KILL nodeboot; sleep 9; }"
	for name, tc := range map[string]struct{ runcmd, inNodeadmRun string }{
		"the boot's own job is running": {"true", "ExecCondition=sleep 2"},
		"cloud-init waits for us":       {"nodeboot status --wait", "ExecCondition=sleep 2"},
		"we crash while it waits":       {"nodeboot status --wait", "ExecStartPost=sh -c '" + killOnce + "'"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newController(t)
			cloudConfig := "#cloud-config\nruncmd: ['" + tc.runcmd + "']"
			n := bootEKS(t, lab.StartCluster(t), lab.Spec{
				UserData: mime(cloudConfig, nodeConfig, c.config("join: {eks: {}, labels: {pool: gpu}}")),
				Files: map[string]string{
					unitDir + "nodeadm-run.service.d/a.conf":    "[Service]\n" + tc.inNodeadmRun,
					unitDir + "nodeadm-config.service.d/a.conf": "[Service]\nExecStartPre=sh -c 'mkdir /run/once || sleep 5'",
				},
			})
			c.outcome(bootstrap.Ready)
			n.Await("! systemctl list-jobs | grep nodeadm")
			contains(t, n.Run("cat /etc/eks/kubelet/environment"), "pool=gpu")
		})
	}
}
