package provider

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

func (e *eksCloud) Plan(ctx context.Context) (Plan, error) {
	request, err := eksClusterRequest(e.file)
	plan := Plan{CreateCluster: func(ctx context.Context) (Operation, error) {
		_, err := callAWS(ctx, e.eks.CreateCluster, request)
		return nil, err
	}}
	problems := []error{err}
	for _, pool := range e.file.Pools {
		group := &nodegroup{cloud: e, pool: pool}
		problems = append(problems, group.prepare(ctx))
		if group.config != nil {
			plan.Warnings = append(plan.Warnings, group.config.warnings...)
		}
		plan.Pools = append(plan.Pools, PlannedPool{
			Pool:        group.wanted(),
			Create:      group.create,
			CheckCreate: group.checkCreate,
			CheckNodes:  group.checkNodes,
		})
	}
	return plan, errors.Join(problems...)
}

func eksClusterRequest(file *config.ClusterFile) (*eks.CreateClusterInput, error) {
	settings := file.EKS
	network := &types.VpcConfigRequest{
		SubnetIds:         slices.Clone(settings.Subnets),
		SecurityGroupIds:  slices.Clone(settings.SecurityGroups),
		PublicAccessCidrs: texts(settings.AuthorizedCIDRs),
	}
	// The nodes are seldom among the authorized ranges, so they need the private endpoint.
	if settings.Private || len(settings.AuthorizedCIDRs) > 0 {
		network.EndpointPrivateAccess = new(true)
		network.EndpointPublicAccess = new(!settings.Private)
	}
	in := &eks.CreateClusterInput{
		RoleArn:            &settings.Role,
		Version:            transport.Optional(settings.Version),
		Tags:               maps.Clone(settings.Tags),
		ResourcesVpcConfig: network,
		// The API's own default has no access entries.
		AccessConfig: &types.CreateAccessConfigRequest{AuthenticationMode: types.AuthenticationModeApiAndConfigMap},
	}
	if settings.ServiceCIDR != "" {
		in.KubernetesNetworkConfig = &types.KubernetesNetworkConfigRequest{ServiceIpv4Cidr: new(string(settings.ServiceCIDR))}
	}
	err := overlayAWS(in, settings.Extra)
	if in.Name != nil {
		err = settings.Extra.Invalid(errNameInExtra)
	}
	in.Name = &settings.Name
	in.Tags = withOwner(in.Tags, file.Name)
	return in, err
}

// nodegroup is a pool of the file.
type nodegroup struct {
	cloud *eksCloud
	pool  config.Pool
	// request lacks what must be asked of AWS first.
	request *eks.CreateNodegroupInput
	// config is nil for a pool with the image of EKS.
	config *nodeConfig
}

func (g *nodegroup) prepare(ctx context.Context) error {
	var extraErr, configErr error
	g.request, extraErr = nodegroupRequest(g.cloud.file, g.pool)
	if g.pool.Image != "" {
		g.config, configErr = readNodeConfig(ctx, g)
	}
	if g.config != nil {
		g.request.Tags[revisionTag] = g.config.revision
	}
	return errors.Join(extraErr, configErr)
}

func nodegroupRequest(file *config.ClusterFile, pool config.Pool) (*eks.CreateNodegroupInput, error) {
	limits := Limits{pool.Min, pool.Max}
	if pool.Max == 0 {
		limits = FixedLimits(pool.InitialSize())
	}
	in := &eks.CreateNodegroupInput{
		NodeRole:      &pool.Role,
		Subnets:       slices.Clone(pool.Subnets),
		InstanceTypes: []string{pool.Type},
		CapacityType:  types.CapacityTypesOnDemand,
		ScalingConfig: scalingConfig(pool.InitialSize(), limits),
		Labels:        maps.Clone(pool.Labels),
		Taints:        eksTaints(pool.Taints),
		Tags:          maps.Clone(file.EKS.Tags),
	}
	if pool.Spot {
		in.CapacityType = types.CapacityTypesSpot
	}
	if pool.Image == "" { // otherwise the launch template has it
		in.DiskSize = optionalCount(pool.DiskGiB())
	}
	err := overlayAWS(in, pool.Extra)
	if in.ClusterName != nil || in.NodegroupName != nil {
		err = pool.Extra.Invalid(errNameInExtra)
	}
	in.ClusterName = &file.EKS.Name
	in.NodegroupName = &pool.Name
	in.Tags = withOwner(in.Tags, file.Name)
	return in, err
}

// FixedLimits are those of a pool of EKS that has only a size. EKS wants limits for each, and a max of 1 or more.
func FixedLimits(size int) Limits { return Limits{size, max(size, 1)} }

func scalingConfig(size int, limits Limits) *types.NodegroupScalingConfig {
	return &types.NodegroupScalingConfig{
		DesiredSize: new(int32(size)),
		MinSize:     new(int32(limits.Min)),
		MaxSize:     new(int32(limits.Max)),
	}
}

func eksTaints(taints []config.Taint) []types.Taint {
	var all []types.Taint
	for _, taint := range taints {
		key, value, effect := taint.Split()
		all = append(all, types.Taint{
			Key: &key, Value: transport.Optional(value), Effect: types.TaintEffect(upperEffects[effect]),
		})
	}
	return all
}

func (g *nodegroup) wanted() Pool {
	in := g.request
	return poolOfNodegroup(types.Nodegroup{
		NodegroupName: in.NodegroupName,
		InstanceTypes: in.InstanceTypes,
		CapacityType:  in.CapacityType,
		DiskSize:      in.DiskSize,
		Subnets:       in.Subnets,
		NodeRole:      in.NodeRole,
		ScalingConfig: in.ScalingConfig,
		Labels:        in.Labels,
		Taints:        in.Taints,
		Tags:          in.Tags,
	})
}

func (g *nodegroup) needsImageType() bool {
	return g.config == nil && g.request.AmiType == "" && g.request.LaunchTemplate == nil
}

func (g *nodegroup) checkCreate(ctx context.Context) error {
	if g.needsImageType() {
		_, err := g.imageType(ctx)
		return err
	}
	if g.config == nil {
		return nil
	}
	if _, err := g.rootVolume(ctx); err != nil {
		return err
	}
	_, err := g.readStatuses(ctx, nil)
	return err
}

func (g *nodegroup) create(ctx context.Context) (Operation, error) {
	cluster, err := g.cloud.describe(ctx)
	if err != nil {
		return nil, err
	}
	in := *g.request
	if len(in.Subnets) == 0 {
		in.Subnets = valueOf(cluster.ResourcesVpcConfig).SubnetIds
	}
	if g.config != nil {
		in.LaunchTemplate, err = g.ensureTemplate(ctx, cluster)
	} else if g.needsImageType() {
		in.AmiType, err = g.imageType(ctx)
	}
	if err != nil {
		return nil, err
	}
	_, err = callAWS(ctx, g.cloud.eks.CreateNodegroup, &in)
	return nil, err
}

func (g *nodegroup) imageType(ctx context.Context) (types.AMITypes, error) {
	in := &ec2.DescribeInstanceTypesInput{InstanceTypes: []ec2types.InstanceType{ec2types.InstanceType(g.pool.Type)}}
	out, err := callAWS(ctx, g.cloud.ec2.DescribeInstanceTypes, in)
	if err != nil {
		return "", err
	}
	if len(out.InstanceTypes) == 0 {
		return "", bootstrap.Failf(bootstrap.CloudRefused, "%s has no instance type %s", g.cloud.region, g.pool.Type)
	}
	return imageTypeFor(out.InstanceTypes[0], valueOf(g.pool.GPUs).Count)
}

// imageTypeFor chooses the image of EKS for a type's processor and accelerators.
func imageTypeFor(info ec2types.InstanceTypeInfo, wantedGPUs int) (types.AMITypes, error) {
	gpus := 0
	for _, gpu := range valueOf(info.GpuInfo).Gpus {
		if aws.ToString(gpu.Manufacturer) == "NVIDIA" {
			gpus += max(int(valueOf(gpu.Count)), 1) // a part of a GPU shows as none
		}
	}
	if gpus < wantedGPUs {
		const format = "gpus is %d, and %s has %d of NVIDIA's"
		return "", bootstrap.Failf(bootstrap.CloudRefused, format, wantedGPUs, info.InstanceType, gpus)
	}
	arch := "x86_64"
	if slices.Contains(valueOf(info.ProcessorInfo).SupportedArchitectures, ec2types.ArchitectureTypeArm64) {
		arch = "ARM_64"
	}
	variant := "STANDARD"
	if gpus > 0 {
		variant = "NVIDIA"
	} else if info.NeuronInfo != nil {
		variant = "NEURON"
	}
	return types.AMITypes(fmt.Sprintf("AL2023_%s_%s", arch, variant)), nil
}
