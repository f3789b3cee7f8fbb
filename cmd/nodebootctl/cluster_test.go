package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	pb "cloud.google.com/go/container/apiv1/containerpb"

	"github.com/nodeboot/nodeboot/internal/testing/clouds"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

// The whole life of a cluster is tested in e2e, for all three clouds.

const (
	gkeFile = header + "kind: Cluster\nname: batch\ngke: {project: acme, region: us-central1}\n"
	onePool = "pools:\n- {name: system, type: small, size: 1}\n"
)

type gkeFixture struct {
	fixture
	*clouds.GKE
}

func onGKE(t *testing.T, keys string) gkeFixture {
	t.Parallel()
	g := gkeFixture{setup(t), clouds.NewGKE(t)}
	g.Change(func() { g.Slow = 0 })
	g.env = g.GKE.Env
	g.write("c.yaml", gkeFile+keys)
	return g
}

func (g gkeFixture) hasChanged(want string) {
	g.t.Helper()
	equal(g.t, "the changes", strings.Join(g.Changes(), "; "), want)
}

// created is onGKE after up.
func created(t *testing.T, keys string) gkeFixture {
	g := onGKE(t, keys)
	g.exits(0, "cluster up c.yaml")
	g.Changes()
	return g
}

func TestAClusterFileWithAMistakeMakesNoCall(t *testing.T) {
	g := onGKE(t, "")
	for keys, words := range map[string]string{
		onePool + "- {name: b, type: t, sise: 1}":                   `c.yaml:7:22: unknown key "sise": did you mean "size"?`,
		onePool + "- {name: b, type: t, size: 1, extra: {spot: 1}}": `c.yaml:7:38: extra: unknown field "spot"`,
		onePool + "manifests: [[c.yaml]]":                           "an object needs apiVersion, kind and metadata.name",
		onePool + "manifests: [[none.yaml]]":                        "none.yaml",
	} {
		g.write("c.yaml", gkeFile+keys)
		g.exits(1, "cluster up c.yaml", words, "What to do")
	}
	equal(t, "the calls", g.Calls(), 0)
}

func TestAClusterThatUpHasNotMadeIsNeverChangedUnasked(t *testing.T) {
	g := created(t, onePool)
	g.Change(func() {
		g.Cluster.ResourceLabels = nil
		clouds.PoolOf(g.Cluster, "system").Config.ResourceLabels = nil
	})
	const more = "pools: [{name: ours, type: small, size: 1}]\n"
	g.write("c.yaml", gkeFile+more)
	g.exits(1, "cluster up c.yaml", "NotManaged", "attach: true")
	g.exits(0, "cluster down c.yaml --yes", "the cluster batch stays", "nothing to delete")
	g.hasChanged("")

	g.write("c.yaml", gkeFile+more+"attach: true")
	g.exits(0, "cluster up c.yaml --prune --yes")
	g.hasChanged("create pool ours")
	contains(t, g.exits(0, "cluster status c.yaml"), "not in the file, not made by up")
	g.exits(0, "cluster down c.yaml --yes", "no objects were looked for")
	g.hasChanged("delete pool ours")
}

func TestAnAttachedClusterIsNeverCreatedOrDeleted(t *testing.T) {
	g := onGKE(t, "attach: true")
	g.exits(1, "cluster up c.yaml", "the cluster batch does not exist")
	g.write("c.yaml", gkeFile+onePool)
	g.exits(0, "cluster up c.yaml")
	g.write("c.yaml", gkeFile+"attach: true")
	g.exits(0, "cluster down c.yaml --yes")
	g.hasChanged("create cluster; delete pool system")
}

func TestDownRefusesAClusterWithSomebodyElsesPool(t *testing.T) {
	g := created(t, onePool)
	g.Change(func() {
		g.Cluster.NodePools = append(g.Cluster.NodePools, &pb.NodePool{Name: "theirs", Status: pb.NodePool_RUNNING})
	})
	g.exits(1, "cluster down c.yaml --yes", "NotManaged", "the pool theirs")
	g.hasChanged("")
}

func TestAClusterThatIsStoppingOrInErrorFailsAtOnce(t *testing.T) {
	g := created(t, onePool)
	for status, words := range map[pb.Cluster_Status]string{
		pb.Cluster_STOPPING: "is STOPPING: out of luck",
		pb.Cluster_ERROR:    "is ERROR: out of luck",
	} {
		g.Change(func() {
			g.Cluster.Status = status
			g.Cluster.Conditions = []*pb.StatusCondition{{Message: "out of luck"}}
		})
		for _, line := range []string{"up c.yaml", "kubeconfig c.yaml", "scale c.yaml pool/system=2"} {
			before := g.Calls()
			g.exits(1, "cluster "+line, "ClusterUnavailable", words)
			equal(t, "the calls of "+line, g.Calls()-before, 1)
		}
	}
}

func TestAClusterOverItsQuotaIsExplainedAndRemoved(t *testing.T) {
	g := onGKE(t, "manifests: []\npools: [{name: a, size: 1, type: "+clouds.OverQuota+"}]")
	g.exits(1, "cluster up c.yaml", "QuotaExceeded", "the cluster batch: ERROR", "cluster down c.yaml")
	g.exits(0, "cluster down c.yaml --yes", "its objects are not deleted first")
	g.hasChanged("create cluster; delete cluster")
}

func TestAPoolOfGKECountsItsNodesByZone(t *testing.T) {
	const start = "pools: [{name: a, type: t, gpus: {count: 1, type: l4}, "
	g := created(t, start+"size: 2, zones: [x, y], taints: ['a:NoSchedule']}]")
	g.exits(0, "cluster scale c.yaml pool/a=3", "the nodes from 4 to 6")
	g.write("c.yaml", gkeFile+start+"size: 1, max: 5}]")
	g.exits(0, "cluster up c.yaml", "the limits from none to 0..5, the taints")
	g.Change(func() {
		equal(t, "the size of a zone", g.Sizes["a/y"], 3)
		taints := clouds.PoolOf(g.Cluster, "a").GetConfig().GetTaints()
		equal(t, "the taint that is left", taints[0].GetKey(), "nvidia.com/gpu")
	})
	g.exits(0, "cluster scale c.yaml pool/a=5")
	g.exits(1, "cluster scale c.yaml pool/a=6", "outside its limits")
	g.exits(1, "cluster scale c.yaml pool/b=1", "no such pool")
	g.exits(2, "cluster scale c.yaml a=1", "pool/NAME=N")
}

func TestWithoutManifestsOrChecksNoAPIServerIsContacted(t *testing.T) {
	g := onGKE(t, onePool)
	g.Change(func() { g.Server = g.Origin })
	for _, line := range []string{"up %s --prune", "status %s", "scale %s pool/system=2", "down %s --yes"} {
		g.exits(0, "cluster "+fmt.Sprintf(line, "c.yaml"))
	}
	equal(t, "the requests", len(g.Requests("")), 0)
}

func TestWithoutCredentialsNoMetadataServiceIsTried(t *testing.T) {
	t.Parallel()
	a := setup(t)
	host := strings.TrimPrefix(a.Metadata, "http://")
	program, err := exec.LookPath("nodebootctl")
	must(t, err)
	// Every way out leads to the fixture. The path has no az.
	a.env = []string{"NODEBOOT_CLOUD=none", "HOME=" + a.dir, "PATH=" + filepath.Dir(program),
		"GCE_METADATA_HOST=" + host, "AZURE_POD_IDENTITY_AUTHORITY_HOST=" + a.Metadata}
	a.write("gke.yaml", gkeFile+"attach: true")
	a.write("aks.yaml", header+"kind: Cluster\nname: a\nattach: true\naks: {subscription: s, resourceGroup: g}")
	a.exits(1, "cluster status gke.yaml", "CredentialsUnavailable", "gcloud auth application-default login")
	a.exits(1, "cluster status aks.yaml", "CredentialsUnavailable", "az login")
	equal(t, "the requests", len(a.Requests("")), 0)
}

func TestAMachineWithoutAnIdentityTakesNoClusterForMissing(t *testing.T) {
	g := created(t, onePool)
	g.Hook("/computeMetadata/v1/instance/service-accounts/default/token", world.Always("404"))
	g.env = append(g.env, "GOOGLE_APPLICATION_CREDENTIALS=", "NODEBOOT_CLOUD=gce", "GCE_METADATA_HOST="+g.Metadata)
	g.exits(1, "cluster down c.yaml --yes", "CredentialsUnavailable")
}

func TestALabelOrTaintWithAKeyOfTheCloudsIsSetIfTheFileHasIt(t *testing.T) {
	g := created(t, onePool)
	g.write("c.yaml", gkeFile+"pools: [{name: system, type: small, size: 1, labels: {nvidia.com/gpu.present: a}, "+
		"taints: ['cloud.google.com/gke-spot=true:NoSchedule']}]")
	g.exits(0, "cluster up c.yaml")
	g.exits(0, "cluster up c.yaml")
	g.hasChanged("update pool system; update pool system")
}

func TestOnAKSTheFirstPoolBecomesTheSystemPool(t *testing.T) {
	a := setup(t)
	azure := clouds.NewAKS(t)
	const (
		start = header + "kind: Cluster\nname: a\naks: {subscription: s, resourceGroup: acme, region: r, " +
			"servicePrincipal: {clientId: id, secret: $(env.SP)}}\n"
		second = "- {name: b, type: t, size: 1}\n"
	)
	a.write("c.yaml", start+onePool+second)
	a.env = azure.Env
	a.exits(1, "cluster up c.yaml", "c.yaml:4:97: secret: $(env.SP): it is set neither")
	a.env = append(a.env, "SP=CANARY-principal")
	a.exits(0, "cluster up c.yaml")
	a.exits(1, "cluster scale c.yaml pool/system=0", "needs a node")
	a.write("c.yaml", start+"pools:\n"+second)
	a.exits(0, "cluster up c.yaml --prune --yes", "the mode to System", "delete pool system: done")
	a.env = azure.Env // only up needs the secret
	a.exits(0, "cluster down c.yaml --yes", "From a in s/acme, this will delete")
}

func TestAKubeconfigHoldsNoTokenAndGetsAFreshOne(t *testing.T) {
	a := setup(t)
	azure := clouds.NewAKS(t)
	a.env = azure.Env
	a.write("c.yaml", header+"kind: Cluster\nname: a\naks: {subscription: s, resourceGroup: acme, region: r}\n"+onePool)
	a.exits(0, "cluster up c.yaml")
	kubeconfig := a.exits(0, "cluster kubeconfig c.yaml")
	contains(t, strings.Join(strings.Fields(kubeconfig), " "), "- cluster - token - -- - aks command: /")
	if strings.Contains(kubeconfig, "CANARY") || strings.Contains(kubeconfig, "kubelogin") {
		t.Errorf("got a token or kubelogin in:\n%s", kubeconfig)
	}
	contains(t, a.exits(0, "cluster token -- aks"), `"kind":"ExecCredential"`, "CANARY-token")
	a.env = nil
	contains(t, a.exits(0, "cluster token -- eks batch us-east-1"), `"token":"k8s-aws-v1.`)
}

func TestAClusterFileStandsInForAKubeconfig(t *testing.T) {
	a := setup(t)
	nodes := a.mockCluster(readyNode("i-0", time.Now()))
	a.write("c.yaml", header+"kind: Cluster\nname: a\nkubeconfig: kubeconfig")
	a.env = []string{"NODEBOOT_CLOUD=none"}
	a.exits(0, "wait i-0 --cluster c.yaml --label a=b")
	equal(t, "the writes", nodes.written(), "PATCH i-0 map[a:b]")
	a.exits(2, "wait --run-id 1 --cluster batch", "--cluster-name")
	a.exits(2, "wait i-0 --cluster c.yaml --kubeconfig kubeconfig")
	a.write("c.yaml", header+"kind: Cluster\nname: a\nkubeconfig: none")
	a.exits(1, "controller --untaint a --cluster c.yaml", "the kubeconfig none")
}

func TestDeletingAsksOnATerminal(t *testing.T) {
	g := created(t, onePool)
	for _, tc := range []struct{ answer, changes string }{{"no", ""}, {"", ""}, {"y", ""}, {"yes", "delete cluster"}} {
		cmd := exec.CommandContext(t.Context(), "script", "-qec", "nodebootctl cluster down c.yaml", "/dev/null")
		cmd.Env = append(g.World.Env(), g.env...)
		cmd.Dir = g.dir
		cmd.Stdin = strings.NewReader(tc.answer + "\n")
		out, err := cmd.Output()
		contains(t, string(out), "the cluster batch, with all that is still in it", "Type yes")
		equal(t, "success after "+tc.answer, err == nil, tc.changes != "")
		g.hasChanged(tc.changes)
	}
}
