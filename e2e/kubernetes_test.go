//go:build e2e

package e2e_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/e2e/lab"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

const asAdmin = "kubernetes:\n  credentials: {kubeconfig: /admin.conf}\n"

// headNode boots a node that has an administrator's credentials, and a taint that keeps other tests' pods off it.
func headNode(t *testing.T, cluster *lab.Cluster, userData string) *lab.Node {
	files := map[string]string{"admin.conf": lab.Shell(t, "cat $1", cluster.Kubeconfig)}
	return bootKube(t, cluster, lab.Spec{UserData: userData, Files: files})
}

const tainted = "  taints: ['example.com/starting:NoSchedule']\n"

// workload is an object whose pods run on the node that applies it.
// more is added to its spec, and pod to that of its pods.
func workload(kind, name, image, command, more, pod string) string {
	group := "apps"
	selector := "selector: {matchLabels: {app: " + name + "}}, "
	if kind == "Job" {
		group = "batch"
		selector = ""
		pod += "restartPolicy: Never, "
	}
	return fmt.Sprintf(`---
apiVersion: %s/v1
kind: %s
metadata: {name: %s, namespace: $(node.name)}
spec: {%s template: {metadata: {labels: {app: %[3]s}}, spec: {%[5]s terminationGracePeriodSeconds: 0,
  nodeSelector: {kubernetes.io/hostname: $(node.name)}, tolerations: [{key: example.com/starting, operator: Exists}],
  containers: [{name: main, image: "%s", command: [/bin/sh, -c, "%s"]}]}}}
`, group, kind, name, selector+more, pod, image, command)
}

const (
	namespace = "---\napiVersion: v1\nkind: Namespace\nmetadata: {name: $(node.name)}\n"
	crd       = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, ` +
		`schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`
	widget = `---
apiVersion: example.com/v1
kind: Widget
metadata: {name: w, namespace: $(node.name)}
spec: {size: SIZE, kept: $(HOME)}
`
)

func stage(t *testing.T, key, manifest string) string {
	return "  - [{source: " + lab.Put(t, key, manifest) + ", expand: true}]\n"
}

func TestManifests(t *testing.T) {
	c := newController(t)
	cluster := lab.StartCluster(t)
	elsewhere := workload("DaemonSet", "elsewhere", lab.Busybox, "true", "", "")
	elsewhere = strings.Replace(elsewhere, "hostname: $(node.name)", "hostname: other", 1)
	workloads := workload("DaemonSet", "plugin", lab.Busybox, "sleep 999", "", "") +
		workload("Deployment", "web", lab.Busybox, "sleep 999", "", "") +
		workload("StatefulSet", "db", lab.Busybox, "sleep 999", "", "") +
		workload("Job", "setup", lab.Busybox, "sleep 1", "", "") +
		elsewhere
	publish := func(size string) string {
		first := stage(t, "crd.yaml", crd+namespace)
		second := stage(t, "second-"+size, strings.Replace(widget, "SIZE", size, 1)+workloads)
		return lab.Put(t, "stages.yaml", header+asAdmin+"  manifests:\n"+first+second)
	}
	const listPods = `kubectl -n $NODEBOOT_NODE_NAME get pods --no-headers | awk '{print $2, $3}' >/trace`
	n := headNode(t, cluster, c.config("include: ["+publish("1")+"]\n"+joins(cluster)+tainted+
		`actions: {postinstall: [{run: "`+listPods+`"}]}`))
	c.outcome(bootstrap.Ready)
	equal(t, n.Run("cat /trace"), "1/1 Running 1/1 Running 0/1 Completed 1/1 Running")

	versions := "-n " + n.ID + " get crd/widgets.example.com ns/" + n.ID +
		" widget/w ds/plugin deploy/web sts/db job/setup -o jsonpath={..resourceVersion}"
	before := cluster.Kubectl(t, versions)
	contains(t, n.Run("nodeboot run --from 'manifests 1'"), "applied Widget", "elsewhere has no pod for")
	equal(t, cluster.Kubectl(t, versions), before)

	publish("2")
	n.Await("nodeboot update")
	equal(t, cluster.Kubectl(t, "-n "+n.ID+" get widget w -o jsonpath={.spec}"), `{"kept":"$(HOME)","size":2}`)
}

// retryWith gives a node new keys, which it fails on.
func (c *controller) retryWith(n *lab.Node, keys string, reason bootstrap.Reason, words ...string) world.Report {
	c.t.Helper()
	before := c.Latest("")
	n.Run("cat >/etc/nodeboot/config.d/a.yaml <<'E'\n" + header + keys + "\nE\n! nodeboot run --retry")
	failure := c.failureAfter(before, reason, words...)
	c.t.Logf("%s after %v", reason, failure.At.Sub(failure.Started.Time))
	return failure
}

func TestWorkloadsThatDoNotComeUp(t *testing.T) {
	c := newController(t)
	cluster := lab.StartCluster(t)
	n := headNode(t, cluster, c.config(joins(cluster)+tainted))
	c.outcome(bootstrap.Ready)
	tooBig := workload("Deployment", "big", lab.Busybox, "true", "", "")
	tooBig = strings.Replace(tooBig, "command:", "resources: {requests: {cpu: 99}}, command:", 1)
	for i, tc := range []struct {
		manifest, timeout string
		reason            bootstrap.Reason
		words             []string
	}{
		{
			manifest: workload("Deployment", "lost", lab.Registry+"/none:1", "true", "", ""),
			timeout:  "2m",
			reason:   bootstrap.ImagePullFailure,
			words:    []string{"none:1", "not found"},
		},
		{
			// Without minReadySeconds, the kubelet may see the container run, and the Deployment is available for a moment.
			manifest: workload("Deployment", "crash", lab.Busybox, "echo no licence; exit 3", "minReadySeconds: 30,", ""),
			timeout:  "10s",
			reason:   bootstrap.WorkloadFailed,
			words:    []string{"exited with code 3", "no licence"},
		},
		{
			manifest: workload("Job", "bad", lab.Busybox, "echo no schema; exit 1", "backoffLimit: 0,", ""),
			timeout:  "2m",
			reason:   bootstrap.WorkloadFailed,
			words:    []string{"BackoffLimitExceeded", "no schema"},
		},
		{
			manifest: tooBig,
			timeout:  "4s",
			reason:   bootstrap.WorkloadFailed,
			words:    []string{"cannot be scheduled", "Insufficient cpu"},
		},
		{
			manifest: workload("Deployment", "typo", lab.Busybox, "true", "replicaz: 1,", ""),
			timeout:  "2m",
			reason:   bootstrap.ManifestInvalid,
			words:    []string{"replicaz"},
		},
	} {
		stages := stage(t, fmt.Sprint("bad", i), namespace+tc.manifest)
		c.retryWith(n, asAdmin+"  timeout: "+tc.timeout+"\n  manifests:\n"+stages, tc.reason, tc.words...)
	}

	cluster.Kubectl(t, "-n "+n.ID+" create role maps --verb=create,patch --resource=configmaps")
	cluster.Kubectl(t, "-n "+n.ID+" create rolebinding maps --role=maps --user=limited")
	n.Run(`sed 's/^  user:$/&\n    as: limited/' /admin.conf >/limited.conf`)
	asLimited := strings.Replace(asAdmin, "admin", "limited", 1)
	allowed := "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: early, namespace: $(node.name)}\n"
	denied := workload("DaemonSet", "d", lab.Busybox, "true", "", "")
	c.retryWith(n, asLimited+"  manifests:\n"+stage(t, "denied", allowed+denied),
		bootstrap.KubernetesDenied, "patch daemonsets.apps in "+n.ID, "watch pods")
	equal(t, cluster.Kubectl(t, "-n "+n.ID+" get configmap early --ignore-not-found"), "")
}

func TestProbePods(t *testing.T) {
	c := newController(t)
	cluster := lab.StartCluster(t)
	cluster.Kubectl(t, "create namespace probes")
	probe := func(command, more string) string {
		const format = `{pod: {namespace: probes, image: "%s", command: [/bin/sh, -c, "%s"], %s}}`
		return fmt.Sprintf(format, lab.Busybox, command, more)
	}
	// Each pod asks a counter on the node, which answers only its third caller.
	counter := `actions: {postinstall: [{run: 'for a in no no yes; do echo $a | busybox nc -l -p 7000; done &'}]}`
	flaky := probe("[ $(echo | nc 10.214.0.1 7000) = yes ]", "retries: 2")
	checks := func(check string) string { return "ready: {checks: [" + check + "]}" }
	ready := checks(probe("true", "resources: {cpu: 100m}") + ", " + flaky)
	n := headNode(t, cluster, c.config(joins(cluster)+tainted+asAdmin+counter+"\n"+ready))
	c.outcome(bootstrap.Ready)
	prints(t, n, "journalctl -u nodeboot | grep -c 'replacing the pod'", "2")

	failing := probe("echo no GPU; exit 1", "retries: 1")
	c.retryWith(n, checks(failing), bootstrap.CheckFailed, "exited with code 1", `"stderr":"no GPU`)
	unschedulable := probe("true", "pending: 3s, retries: 9, resources: {example.com/gpu: 1}")
	c.retryWith(n, checks(unschedulable), bootstrap.CheckFailed, "still Pending", "Insufficient example.com/gpu")
	badImage := "{pod: {namespace: probes, image: 'not an image', retries: 9}}"
	c.retryWith(n, checks(badImage), bootstrap.ImagePullFailure)
	equal(t, cluster.Kubectl(t, "-n probes get pods -o name"), "")

	n.Run("echo '" + header + checks(probe("sleep 999", "timeout: 5s")) + `' >/etc/nodeboot/config.d/a.yaml
		nodeboot run --retry >/dev/null 2>&1 & ` +
		`until kubectl --kubeconfig /admin.conf -n probes get pods -o name | grep -q .; do sleep 0.1; done; kill -9 $!`)
	contains(t, n.Run("! nodeboot run"), "did not finish within 5s")
	equal(t, cluster.Kubectl(t, "-n probes get pods -o name"), "")
}

func TestThePodCheckInARestrictedNamespace(t *testing.T) {
	c := newController(t)
	cluster := lab.StartCluster(t)
	cluster.Kubectl(t, "create namespace strict")
	cluster.Kubectl(t, "label namespace strict pod-security.kubernetes.io/enforce=restricted")
	cluster.Await(t, "-n strict get serviceaccount default")
	cluster.Kubectl(t, `apply -f - <<<'{"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass",
		"metadata": {"name": "a"}, "handler": "runc"}'`)
	check := func(namespace, class, user string) string {
		const format = `{pod: {namespace: %s, runtimeClassName: %s, image: "%s", ` +
			`command: [/bin/sh, -c, "id -u | grep -x %s"]}}`
		return fmt.Sprintf(format, namespace, class, lab.Busybox, user)
	}
	checks := "ready: {checks: [" + check("strict", "a", "65534") + ", " + check("default", "a", "0") + "]}"
	n := headNode(t, cluster, c.config(joins(cluster)+tainted+asAdmin+checks))
	c.outcome(bootstrap.Ready)
	c.retryWith(n, "ready: {checks: ["+check("strict", "nonesuch", "0")+"]}", bootstrap.KubernetesDenied, "nonesuch")
}

func TestAnEKSClusterByName(t *testing.T) {
	c := newController(t)
	created, err := eks.NewFromConfig(lab.AWS(t, lab.Moto)).CreateCluster(t.Context(), &eks.CreateClusterInput{
		Name:               aws.String("batch"),
		RoleArn:            aws.String("arn:aws:iam::123456789012:role/eks"),
		ResourcesVpcConfig: &types.VpcConfigRequest{},
	})
	lab.Must(t, err)
	n := lab.Boot(t, lab.Spec{UserData: c.config(`kubernetes: {credentials: {eks: batch}}
actions: {preinstall: [{run: cp $KUBECONFIG /trace}]}`)})
	first := c.outcome(bootstrap.Ready)
	contains(t, n.Run("cat /trace; nodeboot token eks batch us-east-1"),
		"server: "+*created.Cluster.Endpoint, "command: /usr/bin/nodeboot", `"token":"k8s-aws-v1.`)
	missing := c.config("kubernetes: {credentials: {eks: none}}")
	n.Run("cat >/c.yaml <<'E'\n" + missing + "E\n! nodeboot run --config /c.yaml")
	c.failureAfter(first, bootstrap.ClusterUnavailable, "ResourceNotFoundException")
}

func TestANodesStageWaitsForAnAddressAndAReadyCondition(t *testing.T) {
	c := newController(t)
	p := attach(t, "head")
	first := stage(t, "head-1.yaml", p.fill(ownCRD+ownNamespace))
	second := stage(t, "head-2.yaml", p.fill(gadget+front))
	keys := asAdmin + "  timeout: 5s\n  manifests:\n" + first + second
	n := headNode(t, p.Cluster, c.config(joins(p.Cluster)+tainted+keys))
	c.failure(bootstrap.WorkloadFailed, "head/")
	p.kubectl(gadgetIsReady)
	contains(t, n.Run("! nodeboot run --retry"), "Service head/front has no address")
	p.kubectl(frontHasAddress)
	n.Run("nodeboot run --retry")
}
