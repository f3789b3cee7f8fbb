//go:build e2e

package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/e2e/lab"
	"github.com/nodeboot/nodeboot/internal/testing/clouds"
)

// attached is a project on the lab's control plane. Its name is that of its namespace too.
type attached struct {
	project
	*lab.Cluster
	name string
	// node is the name of a Node that has only this project's pods, or "".
	node string
}

func attach(t *testing.T, name string) attached {
	return attached{project: newProject(t), Cluster: lab.StartCluster(t), name: name}
}

// attachWithNode boots a node whose taint keeps other tests' pods off it.
func attachWithNode(t *testing.T, name string) attached {
	c := newController(t)
	p := attach(t, name)
	p.node = bootKube(t, p.Cluster, lab.Spec{UserData: c.config(joins(p.Cluster) + tainted)}).ID
	c.outcome(bootstrap.Ready)
	return p
}

// describe writes the file, with a stage for each manifest. In those, @ is the name, and $AT a real @.
func (p attached) describe(more string, manifests ...string) {
	var stages []string
	for i, manifest := range manifests {
		name := fmt.Sprintf("stage%d.yaml", i+1)
		p.write(name, p.fill(manifest))
		stages = append(stages, "[{source: "+name+", expand: true}]")
	}
	if !strings.Contains(more, "kubeconfig:") && !strings.Contains(more, "gke:") {
		more += "\nkubeconfig: " + p.Kubeconfig
	}
	p.write("cluster.yaml", fmt.Sprintf("%sname: %s\n%s\nmanifests: [%s]\n",
		clusterHeader, p.name, p.fill(more), strings.Join(stages, ", ")))
}

func (p attached) fill(text string) string {
	return strings.NewReplacer("@", p.name, "$AT", "@", "$(node.name)", p.node).Replace(text)
}

func (p attached) kubectl(args string) string {
	p.t.Helper()
	return p.Kubectl(p.t, "-n "+p.name+" "+p.fill(args))
}

// meanwhile runs kubectl as soon as it can succeed, as a controller would act.
func (p attached) meanwhile(args string) {
	script := fmt.Sprintf("until kubectl --kubeconfig %s -n %s %s; do sleep 0.3; done", p.Kubeconfig, p.name, p.fill(args))
	controller := lab.Start(p.t, nil, "bash", "-c", script)
	p.t.Cleanup(func() { lab.Stop(controller) })
}

func object(apiVersion, kind, name, rest string) string {
	const format = "---\napiVersion: %s\nkind: %s\nmetadata: {name: %s, namespace: '@'}\n%s\n"
	return fmt.Sprintf(format, apiVersion, kind, name, rest)
}

func ownWorkload(kind, name, image, command, more, pod string) string {
	return strings.Replace(workload(kind, name, image, command, more, pod), "namespace: $(node.name)", "namespace: '@'", 1)
}

const (
	ownNamespace = "---\napiVersion: v1\nkind: Namespace\nmetadata: {name: '@'}\n"
	ownCRD       = `---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: 'gadgets.@.example.com'}
spec:
  group: '@.example.com'
  scope: Namespaced
  names: {kind: Gadget, plural: gadgets}
  versions:
    - {name: v1, served: true, storage: true, subresources: {status: {}},
       schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}},
       additionalPrinterColumns:
         [{name: Ready, type: string, jsonPath: '.status.conditions[?($AT.type=="Ready")].status'}]}
`
	gadgetIsReady = `patch gadgets.@.example.com g --subresource status --type merge ` +
		`-p '{"status": {"conditions": [{"type": "Ready", "status": "True"}]}}'`
	frontHasAddress = `patch service front --subresource status --type merge ` +
		`-p '{"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.7"}]}}}'`
	onOwnNode = "nodeSelector: {kubernetes.io/hostname: $(node.name)}, " +
		"tolerations: [{key: example.com/starting, operator: Exists}]"
)

var (
	gadget = object("'@.example.com/v1'", "Gadget", "g", "spec: {size: 1}")
	front  = object("v1", "Service", "front", "spec: {type: LoadBalancer, selector: {app: web}, ports: [{port: 80}]}")
)

func podOf(name, image, command string) string {
	const format = `spec: {%s, terminationGracePeriodSeconds: 0,
  containers: [{name: main, image: "%s", command: [/bin/sh, -c, %q]}]}`
	return object("v1", "Pod", name, fmt.Sprintf(format, onOwnNode, image, command))
}

func notAwaited(manifest string) string {
	return strings.Replace(manifest, "metadata: {", `metadata: {annotations: {nodeboot-wait: "false"}, `, 1)
}

func inOrder(t *testing.T, text string, words ...string) {
	t.Helper()
	rest := text
	for _, word := range words {
		var found bool
		if _, rest, found = strings.Cut(rest, word); !found {
			t.Fatalf("%q is missing, or out of order, in:\n%s", word, text)
		}
	}
}

func TestAClusterFromUpToDown(t *testing.T) {
	p := attachWithNode(t, "shop")
	p.env = []string{"DB_PASSWORD=CANARY-db"}
	keys := "env: {GREETING: hello}\n" +
		"checks: [{name: shell, pod: {image: '" + lab.Busybox + "', command: [/bin/sh, -c, 'true'], namespace: '@'},\n" +
		"  nodeSelector: {kubernetes.io/hostname: $(node.name)}, tolerate: example.com/starting}]"
	settings := object("v1", "ConfigMap", "settings",
		"data: {url: 'http://$(object.service/@/front#address)/$(env.GREETING)'}")
	secret := object("v1", "Secret", "db", "stringData: {password: $(env.DB_PASSWORD)}")
	web := ownWorkload("Deployment", "web", lab.Busybox, "sleep 999", "", "")
	plugin := ownWorkload("DaemonSet", "plugin", lab.Busybox, "sleep 999", "", "")
	last := settings + secret + web + plugin + podOf("single", lab.Busybox, "sleep 999")
	p.describe(keys, ownCRD+ownNamespace, gadget+front, last)
	p.meanwhile(gadgetIsReady)
	p.meanwhile(frontHasAddress)
	inOrder(t, p.exits(0, "up"), "created CustomResourceDefinition", "created Namespace shop", "manifests 1: done",
		"created Gadget", "created Service", "manifests 2: done", "created Deployment", "check 1 shell: done")
	equal(t, p.kubectl("get configmap settings -o jsonpath={.data.url}"), "http://192.0.2.7/hello")
	equal(t, p.kubectl("get pods --no-headers | awk '{print $2, $3}' | uniq -c | xargs"), "3 1/1 Running")

	const versions = "get ns/@ crd/gadgets.@.example.com gadgets.@.example.com/g svc/front cm/settings secret/db " +
		"deploy/web ds/plugin -o jsonpath={..resourceVersion}"
	before := p.kubectl(versions)
	if out := p.exits(0, "up", "unchanged: Deployment shop/web"); strings.Contains(out, "| c") {
		t.Errorf("a second up has created or changed something:\n%s", out)
	}
	equal(t, p.kubectl(versions), before)
	p.kubectl("patch secret db -p '{\"stringData\": {\"password\": \"changed\"}}'")
	p.exits(0, "up --dry-run",
		"This would\n  apply ConfigMap shop/settings in stage 3\n  change Secret shop/db in stage 3\n  run")
	p.exits(0, "up", "changed Secret shop/db")

	// From here on the variable is not set, and its value is still hidden.
	p.env = nil
	leaky := podOf("leaky", lab.Busybox, "echo it is $password; sleep 1")
	leaky = strings.Replace(leaky, "name: main,", "name: main, envFrom: [{secretRef: {name: db}}],", 1)
	p.write("pod.yaml", p.fill(leaky))
	p.exits(0, "run pod.yaml", "it is REDACTED")

	p.exits(0, "scale deployment/shop/web=3")
	contains(t, singleSpaced(p.exits(0, "status --exit-code")),
		"Gadget shop/g ready", "Service shop/front ready 192.0.2.7",
		"Deployment shop/web ready 3/3", "DaemonSet shop/plugin ready 1/1")
	p.exits(0, "scale deployment/shop/web=0")
	equal(t, p.kubectl("get deploy web -o jsonpath={.status.replicas}"), "")

	p.write("pod.yaml", p.fill(podOf("job", lab.Busybox, "sleep 999")))
	p.exits(0, "run pod.yaml --no-wait", "shop/job-")
	p.exits(2, "down", "Deployment shop/web", "needs --yes")
	inOrder(t, p.exits(0, "down --yes"), "deleted Pod shop/job-", "deleted Deployment", "deleted Gadget",
		"deleted Service", "deleted CustomResourceDefinition", "deleted Namespace")
	equal(t, p.kubectl("get ns/@ crd/gadgets.@.example.com --ignore-not-found"), "")
	p.exits(0, "down", "nothing to delete")
}

func TestStatusExplainsAPullErrorAndRunReplacesAFailingPod(t *testing.T) {
	p := attachWithNode(t, "jobs")
	lost := ownWorkload("Deployment", "lost", lab.Registry+"/none:1", "true", "progressDeadlineSeconds: 4,", "")
	p.describe("", ownNamespace, lost)
	p.exits(1, "up", "WorkloadFailed", "past its progress deadline", "Go on with")
	lab.Eventually(t, "status to show the pull error", func() bool {
		return strings.Contains(p.exits(0, "status"), "not found")
	})
	var status struct {
		Ready   bool
		Objects []struct {
			Name, Problem string
			Replicas      struct{ Ready, Wanted int }
		}
	}
	lab.Must(t, json.Unmarshal([]byte(p.exits(1, "status --json --exit-code")), &status))
	equal(t, fmt.Sprint(status.Ready, status.Objects[0].Name, status.Objects[0].Replicas), "falselost{0 1}")
	contains(t, status.Objects[0].Problem, "none:1")

	// The first pod leaves a file on the node, and fails. The second finds it.
	flaky := podOf("flaky", lab.Busybox,
		"if [ -e /mark/tried ]; then echo second try; else : >/mark/tried; echo first try; code=3; fi; sleep 1; exit $code")
	flaky = strings.Replace(flaky, "containers: [{",
		"volumes: [{name: m, hostPath: {path: /var/tmp}}], containers: [{volumeMounts: [{name: m, mountPath: /mark}], ", 1)
	p.write("pod.yaml", p.fill(flaky))
	inOrder(t, p.exits(0, "run pod.yaml --retries 1"),
		"first try\n", "replacing the pod", "exited with code 3", "second try\n")

	// The lab's containerd drops what is still in the pipe when a container exits, so the pods pause before.
	const manyLines = "i=0; while [ $i -lt 20000 ]; do i=$((i+1)); echo line $i; done; sleep 3; exit 7"
	p.write("pod.yaml", p.fill(podOf("long", lab.Busybox, manyLines)))
	cmd := p.command("run pod.yaml")
	log, _ := cmd.Output()
	equal(t, fmt.Sprint(cmd.ProcessState.ExitCode(), strings.Count(string(log), "line ")), "1 20000")

	p.write("pod.yaml", p.fill(podOf("bad", "Not/A Name", "true")))
	if out := p.exits(1, "run pod.yaml --retries 3", "ImagePullFailure"); strings.Contains(out, "replacing") {
		t.Errorf("a pod that cannot pull was replaced:\n%s", out)
	}
	p.write("pod.yaml", strings.Replace(p.fill(podOf("homeless", lab.Busybox, "true")), p.node, "nowhere", 1))
	p.exits(1, "run pod.yaml --pending 2s", "still Pending after 2s", "cannot be scheduled")
	p.Await(t, "-n jobs get pods -l nodeboot-managed -o name | wc -l | grep -x 0")
}

func TestDownAndPruneLeaveAllThatIsNotOurs(t *testing.T) {
	t.Parallel()
	p := attach(t, "shared")
	p.Kubectl(t, "create namespace theirs")
	p.Kubectl(t, "-n theirs create configmap old --from-literal a=b")
	theirs := strings.ReplaceAll(ownNamespace+object("v1", "ConfigMap", "old", "data: {c: d}"), "@", "theirs")
	ours := object("v1", "ConfigMap", "first", "") +
		object("v1", "Service", "plain", "spec: {selector: {a: b}, ports: [{port: 80}]}")
	p.describe("", ownCRD+ownNamespace+theirs, ours+object("v1", "ConfigMap", "second", ""))
	p.exits(0, "up", "ConfigMap theirs/old, which up has not made")

	// Another file has a part in our namespace, and somebody has copied an object of ours, with its label.
	neighbour := attach(t, "neighbour")
	neighbour.describe("", strings.ReplaceAll(ownNamespace+object("v1", "ConfigMap", "next-door", ""), "@", p.name))
	neighbour.exits(0, "up")
	p.write("copy.yaml", p.kubectl("get configmap first -o yaml | sed 's/name: first/name: copy/'"))
	p.kubectl("create -f " + p.dir + "/copy.yaml")
	p.write("gadget.yaml", strings.Replace(p.fill(gadget), "namespace: 'shared'", "namespace: theirs", 1))
	p.Kubectl(t, "create -f "+p.dir+"/gadget.yaml")
	const names = "get configmaps -o name | cut -d/ -f2 | grep -v kube-root | xargs"

	p.describe("", ownCRD+ownNamespace, ours)
	p.exits(0, "up", "only --prune deletes: ConfigMap shared/second\n")
	p.exits(2, "up --prune", "needs --yes")
	p.exits(0, "up --prune --dry-run", "this would delete\n  ConfigMap shared/second\n")
	equal(t, p.kubectl(names), "copy first next-door second")
	p.exits(0, "up --prune --yes")
	equal(t, p.kubectl(names), "copy first next-door")

	lab.Must(t, os.Remove(p.dir+"/stage2.yaml")) // down needs no manifest
	p.exits(0, "down --yes", "Namespace shared stays: ConfigMap shared/copy and 1 more would go with it",
		"CustomResourceDefinition gadgets.shared.example.com stays: Gadget theirs/g would go with it")
	equal(t, p.kubectl(names), "copy next-door")
	equal(t, p.Kubectl(t, "-n theirs get configmap/old gadgets.shared.example.com/g -o name | wc -l"), "2")

	neighbour.exits(0, "down --yes")
	p.kubectl("delete configmap copy")
	p.Kubectl(t, "-n theirs delete gadgets.shared.example.com g")
	p.exits(0, "down --yes", "deleted Namespace shared", "deleted CustomResourceDefinition")
}

func TestAStageSaysWhatItHasWaitedFor(t *testing.T) {
	t.Parallel()
	p := attach(t, "waits")
	const quick = "timeouts: {stage: 3s}"
	p.describe("", ownCRD+ownNamespace)
	p.exits(0, "up")
	ingress := object("networking.k8s.io/v1", "Ingress", "door",
		"spec: {defaultBackend: {service: {name: a, port: {number: 80}}}}")
	for manifest, words := range map[string]string{
		gadget:  "Gadget waits/g has no Ready condition",
		front:   "Service waits/front has no address",
		ingress: "Ingress waits/door has no address",
	} {
		p.describe(quick, manifest)
		p.exits(1, "up", words, "timeouts.stage of 3s ran out", `nodeboot-wait: "false"`)
		p.describe("", notAwaited(manifest))
		p.exits(0, "up")
	}
	p.kubectl(`patch service front -p '{"metadata": {"finalizers": ["example.com/stuck"]}}'`)
	p.describe("timeouts: {stage: 5s}")
	p.exits(1, "down --yes", "DeletionBlocked", "Service waits/front has not gone", "example.com/stuck")
	p.describe("", front)
	p.exits(1, "status --exit-code", "it is being deleted")
}

func TestAManifestWithAMistakeChangesNothing(t *testing.T) {
	t.Parallel()
	p := attach(t, "mistaken")
	for manifest, words := range map[string]string{
		object("networking.k8s.io/v1beta1", "Ingress", "a", ""): "the cluster has no kind Ingress",

		"kind: [":                                                "stage2.yaml: document 1",
		object("apps/v1", "Deploymnet", "a", ""):                 "the cluster has no kind Deploymnet",
		object("v1", "ConfigMap", "a", "date: {}"):               ".date: field not declared in schema",
		object("v1", "Secret", "a", "data: {a: CANARY!}"):        "data.a is not base64",
		object("v1", "Secret", "a", "stringData: {a: 12345678}"): "each value under stringData must be text",

		object("v1", "ConfigMap", "a", "data: {a: $(env.UNSET)}"):                       "$(env.UNSET): it is set neither",
		object("v1", "ConfigMap", "a", "data: {a: '$(object.service/@/no#address)'}"):   "no earlier stage has that object",
		object("v1", "ConfigMap", "a", "") + object("v1", "ConfigMap", "a", "data: {}"): "is there twice",
	} {
		p.describe("", ownNamespace, manifest)
		p.exits(1, "up", "ManifestInvalid", words)
	}
	equal(t, p.kubectl("get namespace @ --ignore-not-found"), "")
}

func TestAJobThatHasChangedIsRefusedWithTheWayOut(t *testing.T) {
	t.Parallel()
	p := attach(t, "immutable")
	p.node = "nowhere"
	describe := func(command string) {
		job := ownWorkload("Job", "setup", lab.Busybox, command, "", "")
		p.describe("", ownNamespace, notAwaited(job))
	}
	describe("one")
	p.exits(0, "up")
	describe("two")
	p.exits(1, "up", "spec.template: field is immutable\n", "another name")
}

func TestDownFailsForAnObjectOfTheFileThatCannotBeRead(t *testing.T) {
	p := attach(t, "unread")
	p.describe("", ownCRD+ownNamespace, gadget)
	p.meanwhile(gadgetIsReady)
	p.exits(0, "up")
	// The version in which the object is stored can now be read only through a webhook that is down.
	p.kubectl(`patch crd gadgets.@.example.com --type json -p '[
		{"op": "add", "path": "/spec/versions/-", "value": {"name": "v2", "served": true, "storage": false,
			"schema": {"openAPIV3Schema": {"type": "object"}}}},
		{"op": "replace", "path": "/spec/conversion", "value": {"strategy": "Webhook", "webhook":
			{"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1:1"}}}}]'`)
	t.Cleanup(func() {
		p.kubectl(`patch crd gadgets.@.example.com --type merge ` +
			`-p '{"spec": {"conversion": {"strategy": "None", "webhook": null}}}'`)
	})
	p.Await(t, "get --raw /apis/unread.example.com/v2")
	p.describe("timeouts: {stage: 15s}", ownCRD+ownNamespace, gadget)
	p.exits(1, "down --yes", "gadgets.unread.example.com")
	equal(t, p.kubectl("get namespace @ -o jsonpath={.status.phase}"), "Active")
}

// It runs alone, since an API that is down keeps every namespace from being deleted.
func TestDownRemovesOurBrokenAPIAndThenOurNamespace(t *testing.T) {
	p := attach(t, "aggregated")
	api := object("apiregistration.k8s.io/v1", "APIService", "v1.aggregated.example.com",
		"spec: {group: aggregated.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1,\n"+
			"  insecureSkipTLSVerify: true, service: {namespace: '@', name: none}}")
	p.describe("", ownNamespace, api)
	p.exits(0, "up")
	p.Await(t, "get apiservice v1.aggregated.example.com | grep ServiceNotFound")
	lab.Must(t, os.Remove(p.dir+"/stage2.yaml"))
	inOrder(t, p.exits(0, "down --yes"), "deleted APIService", "deleted Namespace")
}

func TestScaleRefusesMoreReplicasThanAVolumeAllows(t *testing.T) {
	t.Parallel()
	p := attach(t, "volumes")
	p.node = "nowhere"
	claim := object("v1", "PersistentVolumeClaim", "data",
		"spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}")
	db := ownWorkload("Deployment", "db", lab.Busybox, "true", "replicas: 0,",
		"volumes: [{name: d, persistentVolumeClaim: {claimName: data}}],")
	p.describe("", ownNamespace, claim+db+ownWorkload("Deployment", "web", lab.Busybox, "true", "replicas: 0,", ""))
	p.exits(0, "up")
	p.exits(1, "scale deployment/volumes/web=2 deployment/volumes/db=2",
		"its claim data is [ReadWriteOnce], which allows one replica")
	p.exits(1, "scale deployment/volumes/web=2 statefulset/volumes/db=1", "statefulset/volumes/db: it does not exist")
	equal(t, p.kubectl("get deployments -o jsonpath={..spec.replicas}"), "0 0")
}

// serviceAccountToken makes an account in the project's namespace, which must exist. binding is for kubectl create.
func (p attached) serviceAccountToken(binding string) string {
	p.kubectl("create serviceaccount deployer")
	p.kubectl("create " + binding + " --serviceaccount @:deployer")
	return p.kubectl("create token deployer")
}

func TestCredentialsForOneNamespaceAreEnough(t *testing.T) {
	t.Parallel()
	p := attach(t, "tenant")
	p.kubectl("create namespace @")
	p.kubectl("create role deployer --verb '*' --resource configmaps")
	token := p.serviceAccountToken("rolebinding deployer --role deployer")
	const kubeconfig = `{contexts: [{name: own, context: {cluster: c, user: u}}], users: [{name: u, user: {token: %s}}],
		clusters: [{name: c, cluster: {server: "https://%s", certificate-authority: %s}}]}`
	p.write("own.conf", fmt.Sprintf(kubeconfig, token, lab.APIServer, p.CAFile()))
	const keys = "kubeconfig: {path: own.conf, context: own}"
	p.describe(keys, object("v1", "ConfigMap", "a", "")+object("v1", "ConfigMap", "b", ""))
	p.exits(0, "up")
	p.describe(keys, object("v1", "ConfigMap", "a", ""))
	p.exits(0, "down --yes", "cannot be listed in the whole cluster",
		"deleted ConfigMap tenant/a", "deleted ConfigMap tenant/b")
}

func TestACloudsTokenReachesItsAPIServer(t *testing.T) {
	t.Parallel()
	p := attach(t, "tokens")
	p.kubectl("create namespace @")
	token := p.serviceAccountToken("clusterrolebinding tokens --clusterrole cluster-admin")
	gke := clouds.NewGKE(t)
	gke.Change(func() {
		gke.Token = token
		gke.Server = "https://" + lab.APIServer
		gke.CA = []byte(lab.Shell(t, "cat $1", p.CAFile()))
	})
	p.env = gke.Env
	p.describe(onGKE.keys+"\npools: [{"+systemPool+"}]", object("v1", "ConfigMap", "a", ""))
	all := p.exits(0, "up", "created ConfigMap tokens/a") + p.exits(0, "status")

	kubeconfig := p.exits(0, "kubeconfig")
	p.write("kubeconfig", kubeconfig)
	const kubectl = `env "${@:2}" kubectl --kubeconfig "$1/kubeconfig" --cache-dir "$1/cache" -n tokens get cm a -o name`
	equal(t, lab.Shell(t, kubectl, append([]string{p.dir}, p.env...)...), "configmap/a")

	wait := lab.Ctl(t, "wait", "i-0none", "--timeout", "2s", "--cluster", p.dir+"/cluster.yaml")
	wait.Env = append(wait.Env, p.env...)
	out, _ := wait.CombinedOutput()
	contains(t, string(out), "no Node")

	down := p.exits(0, "down --yes")
	inOrder(t, down, "deleted ConfigMap tokens/a", "deleting the cluster")
	if strings.Contains(all+kubeconfig+string(out)+down, token) {
		t.Error("the token is in the output")
	}
}
