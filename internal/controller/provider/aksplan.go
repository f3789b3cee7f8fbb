package provider

import (
	"context"
	"encoding/json"
	"errors"
	"net/netip"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	aks "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

// onlyIfNew, as If-None-Match, keeps a request to create from replacing what somebody else has just made.
const onlyIfNew = "*"

func (a *aksCloud) Plan(context.Context) (Plan, error) {
	cluster, err := aksClusterRequest(a.file)
	plan := Plan{CreateCluster: func(ctx context.Context) (Operation, error) {
		type poller = runtime.Poller[aks.ManagedClustersClientCreateOrUpdateResponse]
		options := &aks.ManagedClustersClientBeginCreateOrUpdateOptions{IfNoneMatch: new(onlyIfNew)}
		return startAKS(ctx, "create the cluster", func(ctx context.Context) (*poller, error) {
			return a.clusters.BeginCreateOrUpdate(ctx, a.group, a.name, cluster, options)
		})
	}}
	problems := []error{err}
	for i, pool := range a.file.Pools {
		isSystem := i == 0 && !a.file.Attach
		request, err := agentPoolRequest(a.file, pool, isSystem)
		problems = append(problems, err)
		if isSystem {
			problems = append(problems, addFirstPool(cluster.Properties, pool.Name, request))
		}
		create := func(ctx context.Context) (Operation, error) {
			options := aks.AgentPoolsClientBeginCreateOrUpdateOptions{IfNoneMatch: new(onlyIfNew)}
			return a.putPool(ctx, "create the pool", pool.Name, request, options)
		}
		plan.Pools = append(plan.Pools, PlannedPool{Pool: poolOfAgentPool(a.file, pool.Name, request), Create: create})
	}
	return plan, errors.Join(problems...)
}

// addFirstPool goes through JSON: within a cluster, a pool has the same fields in another type.
func addFirstPool(cluster *aks.ManagedClusterProperties, name string, pool poolProperties) error {
	profile := &aks.ManagedClusterAgentPoolProfile{Name: &name}
	cluster.AgentPoolProfiles = []*aks.ManagedClusterAgentPoolProfile{profile}
	text, err := json.Marshal(pool)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, profile)
}

func aksClusterRequest(file *config.ClusterFile) (aks.ManagedCluster, error) {
	settings := file.AKS
	const longestPrefix = 54
	dnsPrefix := strings.ReplaceAll(settings.Name[:min(len(settings.Name), longestPrefix)], "_", "-")
	cluster := aks.ManagedCluster{
		Location: new(settings.Region),
		Tags:     pointerMap(settings.Tags),
		Properties: &aks.ManagedClusterProperties{
			DNSPrefix:         new(strings.Trim(dnsPrefix, "-")),
			KubernetesVersion: transport.Optional(settings.Version),
			EnableRBAC:        new(true),
			NetworkProfile:    aksNetwork(settings),
		},
	}
	if settings.Private || len(settings.AuthorizedCIDRs) > 0 {
		cluster.Properties.APIServerAccessProfile = &aks.ManagedClusterAPIServerAccessProfile{
			EnablePrivateCluster: new(settings.Private),
			AuthorizedIPRanges:   pointerList(settings.AuthorizedCIDRs),
		}
	}
	setAKSIdentity(&cluster, settings)
	err := overlayAzure(&cluster, settings.Extra)
	if len(cluster.Properties.AgentPoolProfiles) > 0 {
		err = settings.Extra.Invalid(errors.New("agentPoolProfiles: list them under pools"))
	}
	cluster.Tags = pointerMap(withOwner(plainMap(cluster.Tags), file.Name))
	return cluster, err
}

func setAKSIdentity(cluster *aks.ManagedCluster, settings *config.AKSSettings) {
	switch principal := settings.ServicePrincipal; {
	case principal != nil:
		cluster.Properties.ServicePrincipalProfile = &aks.ManagedClusterServicePrincipalProfile{
			ClientID: new(principal.ClientID),
			Secret:   new(principal.Secret),
		}
	case settings.Identity != "":
		cluster.Identity = &aks.ManagedClusterIdentity{
			Type:                   new(aks.ResourceIdentityTypeUserAssigned),
			UserAssignedIdentities: map[string]*aks.ManagedServiceIdentityUserAssignedIdentitiesValue{settings.Identity: {}},
		}
	default:
		cluster.Identity = &aks.ManagedClusterIdentity{Type: new(aks.ResourceIdentityTypeSystemAssigned)}
	}
}

func aksNetwork(settings *config.AKSSettings) *aks.NetworkProfile {
	network := &aks.NetworkProfile{
		NetworkPlugin:     new(aks.NetworkPluginAzure),
		NetworkPluginMode: new(aks.NetworkPluginModeOverlay),
		PodCidr:           transport.Optional(string(settings.PodCIDR)),
		ServiceCidr:       transport.Optional(string(settings.ServiceCIDR)),
	}
	// AKS wants the address of DNS with the range. By custom it is the tenth.
	if services, err := netip.ParsePrefix(string(settings.ServiceCIDR)); err == nil {
		address := services.Addr()
		for range 10 {
			address = address.Next()
		}
		network.DNSServiceIP = new(address.String())
	}
	return network
}

func agentPoolRequest(file *config.ClusterFile, pool config.Pool, isSystem bool) (poolProperties, error) {
	p := poolProperties{
		Mode:              new(aks.AgentPoolModeUser),
		Type:              new(aks.AgentPoolTypeVirtualMachineScaleSets),
		OSType:            new(aks.OSTypeLinux),
		VMSize:            new(pool.Type),
		OSDiskSizeGB:      optionalCount(pool.DiskGiB()),
		AvailabilityZones: pointerList(pool.Zones),
		VnetSubnetID:      transport.Optional(file.AKS.Subnet),
		NodeLabels:        pointerMap(pool.Labels),
		NodeTaints:        pointerList(pool.Taints),
		Tags:              pointerMap(file.AKS.Tags),
	}
	setAKSScaling(&p, pool.InitialSize(), Limits{pool.Min, pool.Max})
	if isSystem {
		p.Mode = new(aks.AgentPoolModeSystem)
	}
	if pool.Spot {
		p.ScaleSetPriority = new(aks.ScaleSetPrioritySpot)
		p.ScaleSetEvictionPolicy = new(aks.ScaleSetEvictionPolicyDelete)
		p.SpotMaxPrice = new(float32(-1)) // up to the on-demand price
	}
	if pool.GPUs != nil {
		p.GpuProfile = &aks.GPUProfile{Driver: new(aks.GPUDriverInstall)}
	}
	err := overlayAzure(&p, pool.Extra)
	p.Tags = pointerMap(withOwner(plainMap(p.Tags), file.Name))
	return p, err
}

func setAKSScaling(p *poolProperties, size int, limits Limits) {
	p.Count = new(int32(size))
	p.EnableAutoScaling = new(limits.Max > 0)
	p.MinCount = nil
	p.MaxCount = nil
	if limits.Max > 0 {
		p.Count = new(int32(limits.Clamp(size)))
		p.MinCount = new(int32(limits.Min))
		p.MaxCount = new(int32(limits.Max))
	}
}

// Azure's SDK has a pointer for each string in a list or a map.

func pointerList[T ~string](values []T) []*string {
	var all []*string
	for _, value := range values {
		all = append(all, new(string(value)))
	}
	return all
}

func plainList[T ~string](pointers []*string) []T {
	var all []T
	for _, pointer := range pointers {
		all = append(all, T(valueOf(pointer)))
	}
	return all
}

func pointerMap(values map[string]string) map[string]*string {
	all := map[string]*string{}
	for key, value := range values {
		all[key] = &value
	}
	return all
}

func plainMap(pointers map[string]*string) map[string]string {
	all := map[string]string{}
	for key, pointer := range pointers {
		all[key] = valueOf(pointer)
	}
	return all
}
