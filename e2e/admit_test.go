//go:build e2e

package e2e_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/client-go/rest"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/e2e/lab"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

// deployController applies the example, for one taint and on the nodes with a label of that name.
// The lab has no kube-proxy, so the pods are told the API server's address.
func deployController(t *testing.T, cluster *lab.Cluster, key string) {
	example, err := os.ReadFile(lab.Repo() + "/examples/controller/deployment.yaml")
	lab.Must(t, err)
	manifest := strings.NewReplacer(
		"example.com/starting", key,
		"      serviceAccountName:", "      nodeSelector: {"+key+": here}\n      serviceAccountName:",
		"          args:", "          env: [{name: KUBERNETES_SERVICE_HOST, value: "+lab.Host+
			"}, {name: KUBERNETES_SERVICE_PORT, value: '6443'}]\n          args:",
	).Replace(string(example))
	cluster.Kubectl(t, "apply -f "+lab.WriteFile(t, t.TempDir()+"/controller.yaml", manifest))
	t.Cleanup(func() { cluster.Kubectl(t, "delete namespace nodeboot --wait=false") })
}

func TestANodeJoinsTaintedAndTheControllersDeploymentAdmitsIt(t *testing.T) {
	c := newController(t)
	cluster := lab.StartCluster(t)
	const key, podNetwork = "example.com/admitting", "10.215.0.0/24"
	deployController(t, cluster, key)
	archive, err := os.ReadFile(lab.Repo() + "/bin/lab/nodebootctl.oci.tar")
	lab.Must(t, err)
	cni := strings.Replace(lab.KubeFiles(nil)[lab.CNIConfig], `"10.214.0.0/24"`,
		`"`+podNetwork+`", "routes": [{"dst": "0.0.0.0/0"}]`, 1)
	n := bootKube(t, cluster, lab.Spec{
		Files: map[string]string{lab.CNIConfig: cni},
		UserData: c.config(joins(cluster) + `  labels: {` + key + `: here}
  taints: ["` + key + `:NoSchedule", "example.com/others:PreferNoSchedule"]
host: {files: [{path: /image.tar, source: ` + lab.Put(t, "nodebootctl.oci.tar", string(archive)) + `}]}
actions:
  preinstall:
    - run: |
        systemctl start containerd
        ctr -n k8s.io images import /image.tar
        ctr -n k8s.io images tag $(ctr -n k8s.io images ls -q | grep ^localhost/) registry.example/nodebootctl:VERSION
  postinstall: [{run: 'until test -e /go; do sleep 0.2; done'}]`),
	})
	lab.Shell(t, "ip route add $1 via $2", podNetwork, n.IP)
	cluster.Await(t, "-n nodeboot get deployment controller -o jsonpath={.status.readyReplicas} | grep 2")
	taints := "get node " + n.ID + " -o 'jsonpath={.spec.taints[*].key}'"
	contains(t, cluster.Kubectl(t, taints), key)

	n.Run("touch /go")
	c.outcome(bootstrap.Ready)
	cluster.Await(t, taints+" | grep -x example.com/others")
	cluster.Await(t, "-n nodeboot get events | grep 'Started.*pod/nodeboot-probe-'")
	cluster.Await(t, "-n nodeboot get pods -l nodeboot-admission-probe 2>&1 | grep 'No resources'")
	logs := cluster.Kubectl(t, "-n nodeboot logs -l app.kubernetes.io/name=nodeboot-controller")
	if strings.Count(logs, "admitted "+n.ID) != 1 || strings.Contains(logs, "WARN") {
		t.Errorf("got these logs, want one admission and no warning:\n%s", logs)
	}
	address := cluster.Kubectl(t, "-n nodeboot get pods -o 'jsonpath={.items[0].status.podIP}'")
	metrics := lab.Shell(t, "curl -fsS http://$1:8080/metrics", address)
	contains(t, metrics, `nodeboot_controller_nodes{stage="due"} 0`, "nodeboot_controller_errors_total 0")
	lab.Shell(t, `echo "$1" | promtool check metrics`, metrics)
}

// fakeNodes are Node objects in the real API server, without a kubelet.
type fakeNodes struct {
	tb      testing.TB
	cluster *lab.Cluster
	client  *http.Client
	// key is that of their taint, and of their label.
	key string
}

func newFakeNodes(tb testing.TB, key string) fakeNodes {
	cluster := lab.StartCluster(tb)
	api, err := kube.Open(cluster.Kubeconfig, nil)
	lab.Must(tb, err)
	client, err := rest.HTTPClientFor(kube.RESTConfig(api))
	lab.Must(tb, err)
	f := fakeNodes{tb, cluster, client, key}
	tb.Cleanup(func() { cluster.Kubectl(tb, "delete --raw /api/v1/nodes?labelSelector="+key+" >/dev/null") })
	return f
}

func (f fakeNodes) call(method, path, body string) ([]byte, error) {
	url := "https://" + lab.APIServer + "/api/v1/nodes" + path
	request, err := http.NewRequestWithContext(f.tb.Context(), method, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	}
	return transport.Call(f.client, request)
}

// add makes a Node as large as a real one, whose kubelet lists 50 images.
func (f fakeNodes) add(name string) error {
	var images []string
	for i := range 50 {
		images = append(images, fmt.Sprintf(
			`{"names": ["registry.example/team/service-%d@sha256:%064d", "registry.example/team/service-%[1]d:v1"]}`, i, i))
	}
	_, err := f.call(http.MethodPost, "", fmt.Sprintf(`{"metadata": {"name": %q, "labels": {%q: "fake"}},
		"spec": {"unschedulable": true, "taints": [{"key": %[2]q, "effect": "NoSchedule"}]},
		"status": {"nodeInfo": {"bootID": "present"}, "images": [%s]}}`, name, f.key, strings.Join(images, ",")))
	return err
}

// publish has a Node be Ready, and bootstrapped on a boot.
func (f fakeNodes) publish(name, bootID string) {
	_, err := f.call(http.MethodPatch, "/"+name+"/status", fmt.Sprintf(`{"status": {"conditions": [
		{"type": "Ready", "status": "True", "lastHeartbeatTime": %q},
		{"type": "NodeBootstrapped", "status": "True", "message": "all steps have finished on boot %s (instance i-1)"}]}}`,
		time.Now().UTC().Format(time.RFC3339), bootID))
	lab.Must(f.tb, err)
}

func (f fakeNodes) isTainted(name string) bool {
	text, err := f.call(http.MethodGet, "/"+name, "")
	lab.Must(f.tb, err)
	var node struct{ Spec json.RawMessage }
	lab.Must(f.tb, json.Unmarshal(text, &node))
	return strings.Contains(string(node.Spec), f.key)
}

// startController returns once it has seen all Nodes.
func (f fakeNodes) startController(more ...string) *exec.Cmd {
	address := lab.Address()
	args := []string{"controller", "--kubeconfig", f.cluster.Kubeconfig, "--untaint", f.key, "--metrics", address}
	cmd := lab.Serve(f.tb, address, nil, append([]string{lab.Binary("nodebootctl")}, append(args, more...)...)...)
	f.tb.Cleanup(func() { lab.Stop(cmd) })
	lab.Eventually(f.tb, "the controller", func() bool {
		return lab.Shell(f.tb, "curl -s http://$1/readyz", address) == "ok"
	})
	return cmd
}

func TestTheControllerTrustsNoEarlierBoot(t *testing.T) {
	t.Parallel()
	nodes := newFakeNodes(t, "example.com/trusting")
	lab.Must(t, nodes.add("rebooted"))
	lab.Must(t, nodes.add("fresh"))
	nodes.publish("rebooted", "earlier")
	nodes.startController("--label", "example.com/trusted=yes")
	nodes.publish("fresh", "present")
	lab.Eventually(t, "the taint to go", func() bool { return !nodes.isTainted("fresh") })
	contains(t, nodes.cluster.Kubectl(t, "get node fresh --show-labels"), "example.com/trusted=yes", "trusting=fake")
	if !nodes.isTainted("rebooted") {
		t.Error("a Node was admitted on the condition of an earlier boot")
	}
}

func TestANodeWhoseProbeFailsStaysTainted(t *testing.T) {
	t.Parallel()
	nodes := newFakeNodes(t, "example.com/probing")
	cluster := nodes.cluster
	cluster.Kubectl(t, "create namespace probing")
	cluster.Await(t, "-n probing get serviceaccount default")
	end := func(name, phase string) {
		nodes.publish(name, "present")
		probe := "-n probing get pods -o name --field-selector spec.nodeName=" + name
		cluster.Await(t, probe+" | grep probe")
		cluster.Kubectl(t, "-n probing patch --subresource status "+cluster.Kubectl(t, probe)+
			` -p '{"status": {"phase": "`+phase+`"}}'`)
	}
	lab.Must(t, nodes.add("broken"))
	lab.Must(t, nodes.add("sound"))
	nodes.startController("--probe", "registry.example/probe", "--namespace", "probing")
	end("broken", "Failed")
	end("sound", "Succeeded")
	lab.Eventually(t, "the taint to go", func() bool { return !nodes.isTainted("sound") })
	if !nodes.isTainted("broken") {
		t.Error("a Node was admitted though its probe had failed")
	}
}

// BenchmarkAdmission measures from before the write of a condition until a read finds the taint gone.
func BenchmarkAdmission(b *testing.B) {
	nodes := newFakeNodes(b, "example.com/measured")
	nodes.cluster.PauseControllers(b)
	m := medians{}
	name := func(i int) string { return fmt.Sprint("measured-", i) }
	made := 0
	for _, size := range []int{500, 5000} {
		var all errgroup.Group
		all.SetLimit(8)
		first := made
		for ; made < size; made++ {
			next := name(made)
			all.Go(func() error { return nodes.add(next) })
		}
		lab.Must(b, all.Wait())
		process := nodes.startController()
		var slowest float64
		for i := range 100 {
			began := time.Now()
			nodes.publish(name(first+i), "present")
			for nodes.isTainted(name(first + i)) {
				time.Sleep(2 * time.Millisecond)
			}
			took := time.Since(began).Seconds() * 1000
			slowest = max(slowest, took)
			m[fmt.Sprint(size, "-ms")] = append(m[fmt.Sprint(size, "-ms")], took)
		}
		m[fmt.Sprint(size, "-slowest-ms")] = []float64{slowest}
		kib := lab.Shell(b, "awk '/VmHWM/ {print $2}' /proc/$1/status", fmt.Sprint(process.Process.Pid))
		m[fmt.Sprint(size, "-MiB")] = []float64{number(b, kib) / 1024}
		lab.Stop(process)
	}
	for b.Loop() { // the Nodes are made once, whatever the count
	}
	m.report(b)
}
