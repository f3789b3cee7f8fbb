package provider

import (
	"context"
	"errors"
	"strings"

	pb "cloud.google.com/go/container/apiv1/containerpb"

	"github.com/nodeboot/nodeboot/agent/config"
)

const googleScopes = "https://www.googleapis.com/auth/"

// defaultScopes let a node pull images and write logs and metrics. Through the API, a node would otherwise get none.
var defaultScopes = []string{
	"devstorage.read_only", "logging.write", "monitoring", "service.management.readonly", "servicecontrol", "trace.append",
}

func (g *gkeCloud) Plan(context.Context) (Plan, error) {
	cluster, err := gkeClusterRequest(g.file)
	plan := Plan{CreateCluster: func(ctx context.Context) (Operation, error) {
		in := &pb.CreateClusterRequest{Parent: g.location, Cluster: cluster}
		return g.follow(callGKE(ctx, "create the cluster", g.api.CreateCluster, in))
	}}
	problems := []error{err}
	for i, pool := range g.file.Pools {
		request, err := nodePoolRequest(g.file, pool)
		problems = append(problems, err)
		if i == 0 {
			cluster.NodePools = []*pb.NodePool{request}
		}
		create := func(ctx context.Context) (Operation, error) {
			in := &pb.CreateNodePoolRequest{Parent: g.cluster, NodePool: request}
			return g.follow(callGKE(ctx, "create the pool", g.api.CreateNodePool, in))
		}
		plan.Pools = append(plan.Pools, PlannedPool{Pool: poolOfNodePool(g.file, request), Create: create})
	}
	return plan, errors.Join(problems...)
}

func gkeClusterRequest(file *config.ClusterFile) (*pb.Cluster, error) {
	settings := file.GKE
	cluster := &pb.Cluster{
		InitialClusterVersion: settings.Version,
		ResourceLabels:        settings.Tags,
		Network:               settings.Network,
		Subnetwork:            settings.Subnet,
		IpAllocationPolicy: &pb.IPAllocationPolicy{
			UseIpAliases:          true,
			ClusterIpv4CidrBlock:  string(settings.PodCIDR),
			ServicesIpv4CidrBlock: string(settings.ServiceCIDR),
		},
	}
	if settings.Private {
		cluster.NetworkConfig = &pb.NetworkConfig{DefaultEnablePrivateNodes: new(true)}
	}
	// GKE closes the public endpoint only together with authorized networks, even if there are none.
	if settings.Private || len(settings.AuthorizedCIDRs) > 0 {
		networks := &pb.MasterAuthorizedNetworksConfig{Enabled: true}
		for _, cidr := range settings.AuthorizedCIDRs {
			block := &pb.MasterAuthorizedNetworksConfig_CidrBlock{CidrBlock: string(cidr)}
			networks.CidrBlocks = append(networks.CidrBlocks, block)
		}
		cluster.ControlPlaneEndpointsConfig = &pb.ControlPlaneEndpointsConfig{
			IpEndpointsConfig: &pb.ControlPlaneEndpointsConfig_IPEndpointsConfig{
				Enabled:                  new(true),
				EnablePublicEndpoint:     new(!settings.Private),
				AuthorizedNetworksConfig: networks,
			},
		}
	}
	err := overlayGoogle(cluster, settings.Extra)
	if len(cluster.GetNodePools()) > 0 {
		err = settings.Extra.Invalid(errors.New("nodePools: list them under pools"))
	}
	if cluster.GetName() != "" {
		err = settings.Extra.Invalid(errNameInExtra)
	}
	cluster.Name = settings.Name
	cluster.ResourceLabels = withOwner(cluster.GetResourceLabels(), file.Name)
	return cluster, err
}

func nodePoolRequest(file *config.ClusterFile, pool config.Pool) (*pb.NodePool, error) {
	request := &pb.NodePool{
		InitialNodeCount: int32(pool.InitialSize()),
		Locations:        pool.Zones,
		Config: &pb.NodeConfig{
			MachineType:    pool.Type,
			Spot:           pool.Spot,
			DiskSizeGb:     int32(pool.DiskGiB()),
			Labels:         pool.Labels,
			Taints:         gkeTaints(pool.Taints),
			ResourceLabels: file.GKE.Tags,
			ServiceAccount: file.GKE.ServiceAccount,
			OauthScopes:    scopesOf(file.GKE),
		},
	}
	if pool.Max > 0 {
		request.Autoscaling = gkeAutoscaling(true, Limits{pool.Min, pool.Max})
	}
	if pool.GPUs != nil {
		request.Config.Accelerators = []*pb.AcceleratorConfig{{
			AcceleratorCount: int64(pool.GPUs.Count),
			AcceleratorType:  pool.GPUs.Type,
			GpuDriverInstallationConfig: &pb.GPUDriverInstallationConfig{
				GpuDriverVersion: pb.GPUDriverInstallationConfig_DEFAULT.Enum(),
			},
		}}
	}
	if err := overlayGoogle(request, pool.Extra); err != nil {
		return request, err
	}
	if request.GetName() != "" {
		return request, pool.Extra.Invalid(errNameInExtra)
	}
	request.Name = pool.Name
	request.Config.ResourceLabels = withOwner(request.GetConfig().GetResourceLabels(), file.Name)
	return request, nil
}

func gkeAutoscaling(enabled bool, limits Limits) *pb.NodePoolAutoscaling {
	return &pb.NodePoolAutoscaling{Enabled: enabled, MinNodeCount: int32(limits.Min), MaxNodeCount: int32(limits.Max)}
}

func gkeTaints(taints []config.Taint) []*pb.NodeTaint {
	var all []*pb.NodeTaint
	for _, taint := range taints {
		key, value, effect := taint.Split()
		number := pb.NodeTaint_Effect_value[upperEffects[effect]]
		all = append(all, &pb.NodeTaint{Key: key, Value: value, Effect: pb.NodeTaint_Effect(number)})
	}
	return all
}

func scopesOf(settings *config.GKESettings) []string {
	scopes := settings.Scopes
	if len(scopes) == 0 && settings.ServiceAccount != "" {
		scopes = []string{"cloud-platform"} // its roles are the limit
	} else if len(scopes) == 0 {
		scopes = defaultScopes
	}
	var urls []string
	for _, scope := range scopes {
		urls = append(urls, googleScopes+strings.TrimPrefix(scope, googleScopes))
	}
	return urls
}
