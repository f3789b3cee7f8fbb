package config

import (
	"cmp"
	"reflect"
	"slices"
	"strings"
	"time"
)

// ClusterFile is what nodebootctl cluster reads: a whole cluster, with its pools and what runs in it.
type ClusterFile struct {
	APIVersion string            `key:"apiVersion,required,verbatim" doc:"nodeboot/v1."`
	Kind       string            `key:"kind,required,verbatim" oneof:"Cluster" doc:"Cluster."`
	Name       string            `key:"name,required" doc:"The cluster's name, and the value of the tag nodeboot-managed on all that up makes."`
	EKS        *EKSSettings      `key:"eks" doc:"A cluster of EKS. The file has one of eks, gke, aks and kubeconfig."`
	GKE        *GKESettings      `key:"gke" doc:"A cluster of GKE."`
	AKS        *AKSSettings      `key:"aks" doc:"A cluster of AKS."`
	Kubeconfig *KubeconfigFile   `key:"kubeconfig" doc:"Any cluster that exists. It has no pools, and is never deleted."`
	Attach     bool              `key:"attach" doc:"Use a cluster that exists, and never create or delete it."`
	Env        map[string]string `key:"env" doc:"Values for $(env.NAME)."`
	Pools      []Pool            `key:"pools" doc:"The pools of nodes. On GKE and AKS, the first is created with the cluster."`
	Manifests  [][]Manifest      `key:"manifests,single" doc:"Stages of manifests, applied in order. Each stage must be ready before the next is applied."`
	Checks     []ClusterCheck    `key:"checks" doc:"Run in order at the end of every up."`
	Timeouts   ClusterTimeouts   `key:"timeouts" doc:"Time limits."`

	// HasManifests is set also for an empty list, which says that no object is wanted any more.
	HasManifests bool

	scope *clusterScope
}

// KubeconfigFile names a context of a kubeconfig.
type KubeconfigFile struct {
	Path    string `key:"path,required,short,source" doc:"The file."`
	Context string `key:"context" doc:"Default: its current context."`
}

func (k *KubeconfigFile) check(at place) {
	checkLocal(at, "path", k.Path)
	if written := at.node.get("path"); written != nil && strings.HasPrefix(written.text, "~") {
		at.fail("path", "~ is not expanded: write $(env.HOME)")
	}
}

func checkLocal(at place, key, location string) {
	if !Text(location).IsLocal() {
		at.fail(key, "must be a path, not a URL")
	}
}

// ClusterCheck is a pod that must run to completion somewhere in the cluster.
type ClusterCheck struct {
	Name         string            `key:"name" doc:"Shown in the progress."`
	Pod          PodCheck          `key:"pod,required" doc:"The pod, which must exit with 0."`
	NodeSelector map[string]string `key:"nodeSelector" doc:"The labels of the nodes that it may run on."`
	Tolerate     []string          `key:"tolerate,single" doc:"Keys of taints that it tolerates, beside those of the pools."`
}

// ClusterTimeouts limit each step of a command.
type ClusterTimeouts struct {
	Cloud time.Duration `key:"cloud" doc:"For the cluster, and for each pool. Default: 45m."`
	Stage time.Duration `key:"stage" doc:"For each stage, check and workload to scale, and for deleting objects. Default: 10m."`
}

// ParseCluster reads a file of kind Cluster. environment stands for os.LookupEnv. The error is Findings.
func ParseCluster(path string, data []byte, environment func(name string) (string, bool)) (*ClusterFile, error) {
	doc, root, found := parseOnlyDocument(path, data)
	if len(found) > 0 {
		return nil, found
	}
	if kind := root.get("kind"); root.kind == mapping && (kind == nil || kind.text != "Cluster") {
		return nil, Findings{cmp.Or(kind, root).finding("this is not a cluster file: that has kind: Cluster")}
	}
	file := &ClusterFile{scope: &clusterScope{root: root, environment: environment}}
	d := newDecoder(nil)
	d.scope.cluster = file.scope
	d.shapeOnly = true // this pass finds the names that are used twice
	d.decode(root, reflect.ValueOf(new(ClusterFile)).Elem(), wholeDocument)
	d.shapeOnly = false
	d.decode(root, reflect.ValueOf(file).Elem(), wholeDocument)
	if len(d.found) > 0 {
		sortFindings(d.found, []Document{*doc})
		return nil, d.found
	}
	file.complete()
	return file, nil
}

var (
	// clusterName fits a label of Kubernetes, and the names and labels of GKE.
	clusterName = lazyRegexp(`^[a-z]([a-z0-9-]{0,38}[a-z0-9])?$`)
	clusterKeys = []string{"eks", "gke", "aks", "kubeconfig"}
)

const clusterNameRule = "use at most 40 lower-case letters, digits and -, and start with a letter"

func (f *ClusterFile) check(at place) {
	f.HasManifests = at.has("manifests")
	checkAPIVersion(at, f.APIVersion)
	if at.node.get("name") != nil && !clusterName().MatchString(f.Name) {
		at.fail("name", "%.60q is not valid: %s", f.Name, clusterNameRule)
	}
	at.exactlyOne(clusterKeys...)
	for name := range f.Env {
		if !variableName().MatchString(name) {
			at.failEntry("env", name, "a name has only letters, digits and _: write NAME: VALUE")
		}
	}
	if f.Kubeconfig != nil && len(f.Pools) > 0 {
		at.fail("pools", "need eks, gke or aks")
	}
	if i := slices.IndexFunc(f.Manifests, func(stage []Manifest) bool { return len(stage) == 0 }); i >= 0 {
		at.failItem("manifests", i, "a stage is empty")
	}
	if !f.Attach {
		f.checkCanCreate(at)
	}
}

// checkCanCreate requires what the cloud needs for a new cluster.
func (f *ClusterFile) checkCanCreate(at place) {
	need := func(cloud, key string) {
		if at.node.get(cloud, key) == nil && at.node.get(cloud).kind == mapping {
			at.fail(cloud, "needs %s to create the cluster; to use one that exists, set attach: true", key)
		}
	}
	switch {
	case f.EKS != nil:
		need("eks", "role")
		need("eks", "subnets")
	case f.GKE != nil && len(f.Pools) == 0 && at.node.get("gke", "extra", "autopilot") == nil:
		at.fail("gke", "creates no cluster without a pool: add one under pools")
	case f.AKS != nil && len(f.Pools) == 0:
		at.fail("aks", "creates no cluster without a pool: add one under pools")
	case f.AKS != nil:
		need("aks", "region")
		if first := f.Pools[0]; first.Spot || first.InitialSize() == 0 {
			at.failItem("pools", 0, "the first is the system pool of AKS, so it needs a node, and cannot be spot")
		}
	}
}

func (f *ClusterFile) complete() {
	f.Timeouts.Cloud = cmp.Or(f.Timeouts.Cloud, 45*time.Minute)
	f.Timeouts.Stage = cmp.Or(f.Timeouts.Stage, 10*time.Minute)
	if cloud := f.Cloud(); cloud != nil {
		cloud.Name = cmp.Or(cloud.Name, f.Name)
	}
}

// Cloud returns the settings that the three clouds share. It is nil with kubeconfig.
func (f *ClusterFile) Cloud() *CloudSettings {
	switch {
	case f.EKS != nil:
		return &f.EKS.CloudSettings
	case f.GKE != nil:
		return &f.GKE.CloudSettings
	case f.AKS != nil:
		return &f.AKS.CloudSettings
	}
	return nil
}

// Pool returns the pool of a name, if the file has it.
func (f *ClusterFile) Pool(name string) (Pool, bool) {
	for _, pool := range f.Pools {
		if pool.Name == name {
			return pool, true
		}
	}
	return Pool{}, false
}
