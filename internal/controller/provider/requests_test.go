package provider

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/nodeboot/nodeboot/agent/config"
)

func parse(t *testing.T, keys string) *config.ClusterFile {
	t.Helper()
	file, err := config.ParseCluster("c.yaml", []byte("apiVersion: nodeboot/v1\nkind: Cluster\nname: batch\n"+keys), nil)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

// holds checks that a request's JSON has some pieces, which are written without quotes and spaces.
func holds[T any](t *testing.T, request T, err error, pieces ...string) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	text, _ := json.Marshal(request)
	if message, isProto := any(request).(proto.Message); isProto {
		text, _ = protojson.Marshal(message)
	}
	bare := strings.NewReplacer(`"`, "", " ", "").Replace(string(text))
	for _, piece := range pieces {
		if !strings.Contains(bare, piece) {
			t.Errorf("%s is missing from %s", piece, bare)
		}
	}
}

const poolKeys = "name: a, type: big, min: 1, max: 8, spot: true, disk: 200Gi, " +
	"labels: {k: v}, taints: ['t=1:NoExecute']"

func TestTheRequestsForEKS(t *testing.T) {
	file := parse(t, `eks:
  {role: "arn:aws:iam::123456789012:role/eks", subnets: [subnet-a], securityGroups: sg-a, version: 1.30, private: true,
   serviceCIDR: 10.9.0.0/16, tags: {team: a}, name: Prod,
   extra: {tags: {more: b, nodeboot-managed: other}, resourcesVpcConfig: {endpointPublicAccess: true}}}
pools: [{`+poolKeys+`, role: "arn:aws:iam::123456789012:role/node", extra: {instanceTypes: [one, two]}}]`)
	cluster, err := eksClusterRequest(file)
	holds(t, cluster, err, "Name:Prod", "Version:1.30", "role/eks", "ServiceIpv4Cidr:10.9.0.0/16", "SubnetIds:[subnet-a]",
		"SecurityGroupIds:[sg-a]", "EndpointPrivateAccess:true,EndpointPublicAccess:true",
		"Tags:{more:b,nodeboot-managed:batch,team:a}")
	pool, err := nodegroupRequest(file, file.Pools[0])
	holds(t, pool, err, "ClusterName:Prod", "CapacityType:SPOT", "DiskSize:200", "InstanceTypes:[one,two]", "Labels:{k:v}",
		"DesiredSize:1,MaxSize:8,MinSize:1", "Effect:NO_EXECUTE,Key:t,Value:1", "Tags:{nodeboot-managed:batch,team:a}")
}

func TestTheRequestsForGKE(t *testing.T) {
	file := parse(t, `gke:
  {project: acme, region: r, version: 1.30, network: n, subnet: s, podCIDR: 10.8.0.0/14, serviceCIDR: 10.4.0.0/20,
   private: true, authorizedCIDRs: 10.0.0.0/8, serviceAccount: a@b, tags: {team: a},
   extra: {releaseChannel: {channel: STABLE}, resourceLabels: {nodeboot-managed: other}}}
pools: [{`+poolKeys+`, zones: [z], gpus: {count: 2, type: nvidia-l4},
  extra: {config: {spot: false, localSsdCount: 1}}}]`)
	cluster, err := gkeClusterRequest(file)
	holds(t, cluster, err, "initialClusterVersion:1.30", "network:n", "subnetwork:s", "clusterIpv4CidrBlock:10.8.0.0/14",
		"servicesIpv4CidrBlock:10.4.0.0/20", "enablePublicEndpoint:false", "cidrBlock:10.0.0.0/8", "channel:STABLE",
		"defaultEnablePrivateNodes:true", "resourceLabels:{nodeboot-managed:batch,team:a}")
	pool, err := nodePoolRequest(file, file.Pools[0])
	holds(t, pool, err, "machineType:big,diskSizeGb:200", "oauthScopes:[https://www.googleapis.com/auth/cloud-platform]",
		"serviceAccount:a@b", "labels:{k:v},localSsdCount:1", "acceleratorCount:2,acceleratorType:nvidia-l4",
		"gpuDriverVersion:DEFAULT", "{key:t,value:1,effect:NO_EXECUTE}", "enabled:true,minNodeCount:1,maxNodeCount:8",
		"locations:[z]", "nodeboot-managed:batch")
	if pool.GetConfig().GetSpot() {
		t.Error("extra has not turned spot off")
	}
}

func TestTheRequestsForAKS(t *testing.T) {
	file := parse(t, `aks:
  {subscription: s, resourceGroup: g, region: r, version: 1.30, subnet: /subscriptions/n, podCIDR: 10.8.0.0/14,
   serviceCIDR: 10.4.0.0/20, private: true, identity: /subscriptions/i, tags: {team: a},
   extra: {sku: {name: Base, tier: Standard}, properties: {networkProfile: {networkDataplane: cilium}}}}
pools: [{name: system, type: t, size: 1}, {`+poolKeys+`, zones: [1], gpus: 1, extra: {maxPods: 50}}]`)
	cluster, err := aksClusterRequest(file)
	holds(t, cluster, err, "kubernetesVersion:1.30", "dnsServiceIP:10.4.0.10,networkDataplane:cilium",
		"podCidr:10.8.0.0/14",
		"enablePrivateCluster:true", "type:UserAssigned,userAssignedIdentities:{/subscriptions/i:{}}", "tier:Standard",
		"tags:{nodeboot-managed:batch,team:a}")
	pool, err := agentPoolRequest(file, file.Pools[1], false)
	holds(t, pool, err, "availabilityZones:[1],count:1,enableAutoScaling:true", "driver:Install", "maxCount:8,maxPods:50",
		"mode:User", "nodeLabels:{k:v},nodeTaints:[t=1:NoExecute],osDiskSizeGB:200", "scaleSetPriority:Spot",
		"vnetSubnetID:/subscriptions/n", "nodeboot-managed:batch")
}

func TestAMistakeInExtraIsAFinding(t *testing.T) {
	const (
		eks = "attach: true\neks:\n  extra: "
		gke = "attach: true\ngke:\n  project: p\n  region: r\n  extra: "
		aks = "attach: true\naks:\n  subscription: s\n  resourceGroup: g\n  extra: "
	)
	for keys, want := range map[string]string{
		eks + "{name: other}":                 "c.yaml:6:10: extra: a name belongs under the key name",
		eks + "{loging: {}}":                  `c.yaml:6:10: extra: unknown field "loging"`,
		eks + "{version: 1.30}":               "c.yaml:6:10: extra: Version: expected string, found number",
		gke + "{releaseChannel: {chanel: a}}": `c.yaml:8:10: extra: unknown field "chanel"`,
		gke + "{nodePools: [{name: a}]}":      "c.yaml:8:10: extra: nodePools: list them under pools",

		aks + "{properties: {privateLinkResources: [{nme: a}]}}": `c.yaml:8:10: extra: unknown field "nme"`,
	} {
		var err error
		switch file := parse(t, keys); {
		case file.EKS != nil:
			_, err = eksClusterRequest(file)
		case file.GKE != nil:
			_, err = gkeClusterRequest(file)
		default:
			_, err = aksClusterRequest(file)
		}
		if fmt.Sprint(err) != want {
			t.Errorf("%s: got %v, want %s", keys, err, want)
		}
	}
}

// Node groups carry the revision, and one that differs is refused.
func TestTheRevisionOfAPoolNeverChanges(t *testing.T) {
	pool := Pool{Labels: map[string]string{"k": "v"}, Taints: []config.Taint{"t:NoSchedule"}}
	for _, text := range []string{"a: b\n", "\ufeffa: b\r\n"} {
		if got, want := revisionOf("ami-1", 20, pool, []byte(text)), "ami-1-6d3c5a8d97d6"; got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}
