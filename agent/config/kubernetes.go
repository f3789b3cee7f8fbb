package config

import (
	"slices"
	"time"
)

// Kubernetes is what the node does inside a cluster.
type Kubernetes struct {
	Credentials *Credentials  `key:"credentials" doc:"For manifests, pod checks and scripts. Default: the kubelet's, which only scripts can use."`
	Manifests   [][]Manifest  `key:"manifests,single,updatable" doc:"Stages of manifests, applied in order. Each stage must be ready before the next is applied."`
	Timeout     time.Duration `key:"timeout,updatable" doc:"The time limit of each stage. Default: 10m."`
}

// Credentials give access to a cluster. They do not join the node to it. Exactly one kind is set.
type Credentials struct {
	Definition
	Kubeconfig Path        `key:"kubeconfig" doc:"A kubeconfig on this machine."`
	EKS        *EKSCluster `key:"eks" doc:"An EKS cluster, as the machine's role."`
	GKE        *GKECluster `key:"gke" doc:"A GKE cluster, as the machine's service account."`
	AKS        *AKSCluster `key:"aks" doc:"An AKS cluster, as the machine's identity."`
}

func (c *Credentials) check(at place) { at.exactlyOne("kubeconfig", "eks", "gke", "aks") }

// EKSCluster names a cluster of EKS.
type EKSCluster struct {
	Name   string `key:"name,required,short" doc:"The cluster."`
	Region string `key:"region" doc:"Default: the region for AWS calls."`
}

// GKECluster names a cluster of GKE.
type GKECluster struct {
	Name    string `key:"name,required,short" doc:"The cluster."`
	Region  string `key:"region" doc:"Its region or zone. Default: the machine's region, and then its zone."`
	Project string `key:"project" doc:"Default: the machine's."`
	Private bool   `key:"private" doc:"Use its private endpoint."`
}

// AKSCluster names a cluster of AKS.
type AKSCluster struct {
	Name          string `key:"name,required,short" doc:"The cluster."`
	Subscription  string `key:"subscription" doc:"Default: the machine's."`
	ResourceGroup string `key:"resourceGroup" doc:"Default: the machine's."`
	Admin         bool   `key:"admin" doc:"Request admin credentials instead of user credentials."`
}

// Manifest is a source of Kubernetes objects.
type Manifest struct {
	Definition
	Source  Text     `key:"source,required,short,source" doc:"A URL or a path. It may contain several YAML documents."`
	SHA256  string   `key:"sha256,digest" doc:"The expected SHA-256 of source. Change it to make an update apply the manifest again."`
	Headers *Headers `key:"headers" doc:"HTTP headers for the request, such as Authorization."`
	Expand  bool     `key:"expand" doc:"Expand $(...) in its string values."`
}

func (m *Manifest) check(at place) { checkSource(at, "source", Source{m.Source, m.SHA256, m.Headers}) }

// PodCheck is a pod that must run to completion on this node.
type PodCheck struct {
	Image            string            `key:"image,required" doc:"Its image."`
	Command          []string          `key:"command" doc:"Its argv. Default: the image's."`
	Resources        map[string]string `key:"resources" doc:"Its limits, such as nvidia.com/gpu: 1."`
	RuntimeClassName string            `key:"runtimeClassName" doc:"Its RuntimeClass, such as nvidia. Default: the runtime's own."`
	Namespace        string            `key:"namespace" doc:"Default: default."`
	Retries          int               `key:"retries" doc:"How many times to replace a pod that fails. Default: 0."`
	Timeout          time.Duration     `key:"timeout" doc:"The time limit of each pod. Default: what is left for the checks."`
	Pending          time.Duration     `key:"pending" doc:"How long a pod may be Pending before the check fails. Default: 2m."`
}

// kubeletKubeconfigs are where kubeadm and EKS keep the kubelet's credentials.
var kubeletKubeconfigs = []Path{"/etc/kubernetes/kubelet.conf", "/var/lib/kubelet/kubeconfig"}

// checkKubernetes refuses work for which the config has no credentials.
func checkKubernetes(at place, c *Config) {
	const why = "need kubernetes.credentials other than the kubelet's, which are not allowed to create them"
	credentials := c.Kubernetes.Credentials
	if credentials == nil && !at.decoder.isFinal() {
		return // an include that was not read may have them
	}
	if credentials != nil && !slices.Contains(kubeletKubeconfigs, credentials.Kubeconfig) {
		return
	}
	if len(c.Kubernetes.Manifests) > 0 {
		at.fail("kubernetes.manifests", "manifests "+why)
	}
	if slices.ContainsFunc(Applying(c.Ready.Checks), func(check Check) bool { return check.Pod != nil }) {
		at.fail("ready.checks", "pod checks "+why)
	}
}
