package config

import "slices"

// Pool is a group of nodes of one type.
type Pool struct {
	Name    string            `key:"name,required" doc:"Its name at the cloud."`
	Type    string            `key:"type,required" doc:"The instance type, machine type or VM size."`
	Size    *int              `key:"size" doc:"The number of nodes. On GKE, size, min and max count the nodes in each zone."`
	Min     int               `key:"min" doc:"The least nodes for an autoscaler. Default: 0."`
	Max     int               `key:"max" doc:"The most nodes for an autoscaler. On GKE and AKS it turns the cloud's own on."`
	Spot    bool              `key:"spot" doc:"Use spot machines."`
	Disk    Size              `key:"disk" doc:"The size of the root disk, rounded up to whole GiB. Default: the cloud's."`
	Labels  map[string]string `key:"labels" doc:"Labels of the Nodes."`
	Taints  []Taint           `key:"taints" doc:"Taints of the Nodes."`
	GPUs    *GPUs             `key:"gpus" doc:"The GPUs of each node. The cloud installs their driver."`
	Zones   []string          `key:"zones" doc:"GKE and AKS: the zones of the nodes. Default: the cloud's choice."`
	Subnets []string          `key:"subnets" doc:"EKS: the subnets of the nodes. Default: the cluster's."`
	Role    string            `key:"role" doc:"EKS: the ARN of the nodes' IAM role. Required there."`
	Image   string            `key:"image" doc:"EKS: an AMI of your own. Default: the Amazon Linux 2023 of EKS that suits the type."`
	Config  string            `key:"config,source" doc:"EKS, with image: the path of the nodes' config, or of whole user data."`
	Extra   Extra             `key:"extra" doc:"Laid over the request that creates the pool."`
}

// GPUs are the accelerators of a node.
type GPUs struct {
	Count int    `key:"count,required,short" doc:"How many. On EKS and AKS they come with the type."`
	Type  string `key:"type" doc:"GKE: which, such as nvidia-l4. Required there."`
}

// InitialSize is the number of nodes with which the pool is created.
func (p Pool) InitialSize() int {
	if p.Size != nil {
		return *p.Size
	}
	return p.Min
}

// DiskGiB is 0 where the cloud chooses.
func (p Pool) DiskGiB() int {
	const gib = 1 << 30
	return int((p.Disk + gib - 1) / gib)
}

// maxDisk is above what any of the clouds takes.
const maxDisk = 128 << 40

var aksPoolName = lazyRegexp(`^[a-z][a-z0-9]{0,11}$`)

func (p *Pool) check(at place) {
	p.checkSizes(at)
	checkLabels(at, p.Labels)
	checkTaints(at, p.Taints)
	root := at.decoder.scope.cluster.root
	switch {
	case root.get("eks") != nil:
		p.checkForEKS(at)
	case root.get("gke") != nil:
		p.checkForGKE(at)
	case root.get("aks") != nil:
		p.checkForAKS(at)
	}
}

func (p *Pool) checkSizes(at place) {
	at.only("max", "min")
	hasMax := at.node.get("max") != nil
	switch size := p.InitialSize(); {
	case !at.has("size") && !at.has("max"):
		at.missing("size", "max")
	case hasMax && p.Max == 0:
		at.fail("max", "must be 1 or more")
	case hasMax && p.Min > p.Max:
		at.fail("min", "is larger than max")
	case hasMax && (size < p.Min || size > p.Max):
		at.fail("size", "must be from min to max, which is from %d to %d", p.Min, p.Max)
	}
	if p.Disk > maxDisk {
		at.fail("disk", "is larger than any cloud's root disk")
	}
	if p.GPUs != nil && p.GPUs.Count == 0 {
		at.fail("gpus", "must be 1 or more")
	}
}

func (p *Pool) checkForEKS(at place) {
	refuseKeys(at, "EKS", "zones")
	checkCloudName(at, p.Name)
	at.require("role")
	checkRole(at, p.Role)
	checkIDs(at, "subnets", "subnet-", p.Subnets)
	at.only("image", "config")
	checkLocal(at, "config", p.Config)
	if at.node.get("image") != nil {
		checkIDs(at, "image", "ami-", []string{p.Image})
	}
}

var onlyEKS = []string{"subnets", "role", "image", "config"}

func (p *Pool) checkForGKE(at place) {
	refuseKeys(at, "GKE", onlyEKS...)
	if p.Name != "" && !clusterName().MatchString(p.Name) {
		at.fail("name", "%.80q is not valid: %s", p.Name, clusterNameRule)
	}
	if p.GPUs != nil && p.GPUs.Type == "" {
		at.fail("gpus", "GKE needs their type, as in {count: 1, type: nvidia-l4}")
	}
}

func (p *Pool) checkForAKS(at place) {
	refuseKeys(at, "AKS", onlyEKS...)
	if p.Name != "" && !aksPoolName().MatchString(p.Name) {
		at.fail("name", "%.80q is not valid: AKS takes at most 12 lower-case letters and digits, a letter first", p.Name)
	}
}

func refuseKeys(at place, cloud string, keys ...string) {
	for _, e := range at.node.entries {
		if slices.Contains(keys, e.key) && !e.value.null {
			at.fail(e.key, "does not apply to %s", cloud)
		}
	}
}
