package provider

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	azcloud "github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	aks "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/managed"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

// aksCloud is a cluster of AKS.
type aksCloud struct {
	file        *config.ClusterFile
	group, name string
	clusters    *aks.ManagedClustersClient
	pools       *aks.AgentPoolsClient
}

func newAKS(file *config.ClusterFile, machine *cloud.Machine) (*aksCloud, error) {
	endpoint := managed.AzureEndpoint()
	options := &arm.ClientOptions{
		ClientOptions: policy.ClientOptions{
			Cloud: azcloud.Configuration{Services: map[azcloud.ServiceName]azcloud.ServiceConfiguration{
				azcloud.ResourceManager: {Endpoint: endpoint, Audience: endpoint},
			}},
			Retry:     policy.RetryOptions{MaxRetries: -1}, // retries are ours
			Transport: transport.New().Client(),
		},
		DisableRPRegistration: true, // that would change the subscription
	}
	clients, err := aks.NewClientFactory(file.AKS.Subscription, azureTokens{machine}, options)
	if err != nil {
		return nil, err
	}
	return &aksCloud{
		file:     file,
		group:    file.AKS.ResourceGroup,
		name:     file.AKS.Name,
		clusters: clients.NewManagedClustersClient(),
		pools:    clients.NewAgentPoolsClient(),
	}, nil
}

func (a *aksCloud) Location() string { return a.file.AKS.Subscription + "/" + a.group }

// azureError keeps the code and the message. The SDK's own text is the whole reply, over many lines.
func azureError(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return wrapped.Err
	}
	reply, ok := errors.AsType[*azcore.ResponseError](err)
	if !ok {
		return err
	}
	// AKS gives the error at the top, and Resource Manager one level down.
	var body struct {
		Message string
		Error   struct{ Message string }
	}
	text, _ := runtime.Payload(reply.RawResponse)
	_ = json.Unmarshal(text, &body) // without a message, the status says enough
	return &transport.StatusError{
		Status:  reply.StatusCode,
		Reason:  http.StatusText(reply.StatusCode),
		Code:    reply.ErrorCode,
		Message: cmp.Or(body.Error.Message, body.Message),
	}
}

// startAKS makes a call that starts an operation.
func startAKS[T any](
	ctx context.Context, what string, begin func(context.Context) (*runtime.Poller[T], error),
) (Operation, error) {
	poller, err := call(ctx, what, azureError, begin)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) (bool, error) {
		hasEnded, err := call(ctx, "get the operation", azureError, func(ctx context.Context) (bool, error) {
			_, err := poller.Poll(ctx) //nolint:bodyclose // the SDK has read it, and needs it for the result
			return poller.Done(), err
		})
		if err != nil {
			return unreadable(ctx)
		}
		if !hasEnded {
			return false, nil
		}
		_, err = poller.Result(ctx)
		// A failed operation is told in a reply that succeeds. Any other error is that of reading the result.
		if refusal, ok := errors.AsType[*transport.StatusError](azureError(err)); ok && !isReadError(refusal) {
			return true, operationFailed(refusal.Code + ": " + refusal.Message)
		}
		return true, nil
	}, nil
}

func isReadError(err error) bool {
	return retry.IsTransient(err) || retry.Status(err) == http.StatusNotFound
}

var aksStates = map[string]State{
	"Creating":  Creating,
	"Starting":  Creating,
	"Succeeded": Running,
	"Failed":    Failed,
	"Canceled":  Failed,
	"Stopping":  Stopped,
	"Stopped":   Stopped,
	"Deleting":  Deleting,
}

func aksCondition(
	provisioning *string, power *aks.PowerState, problem *aks.ErrorDetail, tags map[string]*string,
) Condition {
	status := valueOf(provisioning)
	if status == "Succeeded" && valueOf(valueOf(power).Code) == aks.CodeStopped {
		status = "Stopped"
	}
	shown := Condition{State: stateOf(aksStates, status), Status: status, Owner: valueOf(tags[kube.ManagedLabel])}
	if problem != nil {
		shown.Problem = valueOf(problem.Code) + ": " + valueOf(problem.Message)
	}
	return shown
}

func (a *aksCloud) Cluster(ctx context.Context) (Cluster, error) {
	found, err := call(ctx, "get the cluster", azureError, func(ctx context.Context) (aks.ManagedCluster, error) {
		reply, err := a.clusters.Get(ctx, a.group, a.name, nil)
		return reply.ManagedCluster, err
	})
	if err != nil {
		return Cluster{Condition: Condition{State: Missing}}, ignoreMissing(err)
	}
	p := valueOf(found.Properties)
	return Cluster{
		Condition: aksCondition(p.ProvisioningState, p.PowerState, valueOf(p.Status).ProvisioningError, found.Tags),
		Version:   valueOf(p.CurrentKubernetesVersion),
	}, nil
}

// PoolNames retries from the first page, since a pager that has failed keeps its error.
func (a *aksCloud) PoolNames(ctx context.Context) ([]string, error) {
	names, err := call(ctx, "list the pools", azureError, a.listPools)
	return names, ignoreMissing(err)
}

func (a *aksCloud) listPools(ctx context.Context) ([]string, error) {
	var names []string
	for pages := a.pools.NewListPager(a.group, a.name, nil); pages.More(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, pool := range page.Value {
			names = append(names, valueOf(pool.Name))
		}
	}
	return names, nil
}

// poolProperties are all that a pool has beside its name.
type poolProperties = aks.ManagedClusterAgentPoolProfileProperties

func (a *aksCloud) describePool(ctx context.Context, name string) (poolProperties, error) {
	return call(ctx, "get the pool", azureError, func(ctx context.Context) (poolProperties, error) {
		reply, err := a.pools.Get(ctx, a.group, a.name, name, nil)
		return valueOf(reply.Properties), err
	})
}

func (a *aksCloud) Pool(ctx context.Context, name string) (Pool, error) {
	found, err := a.describePool(ctx, name)
	if err != nil {
		return Pool{Name: name, Condition: Condition{State: Missing}}, ignoreMissing(err)
	}
	return poolOfAgentPool(a.file, name, found), nil
}

var aksPrefixes = []string{"kubernetes.azure.com/"}

func poolOfAgentPool(file *config.ClusterFile, name string, p poolProperties) Pool {
	keys := keysOf(file, name, aksPrefixes)
	labels, _ := keys.splitLabels(plainMap(p.NodeLabels))
	taints, _ := keys.splitTaints(plainList[config.Taint](p.NodeTaints))
	pool := Pool{
		Condition: aksCondition(p.ProvisioningState, p.PowerState, valueOf(p.Status).ProvisioningError, p.Tags),
		Name:      name,
		Fixed: fixedFields{
			types:   []string{valueOf(p.VMSize)},
			spot:    valueOf(p.ScaleSetPriority) == aks.ScaleSetPrioritySpot,
			diskGiB: valueOf(p.OSDiskSizeGB),
			zones:   plainList[string](p.AvailabilityZones),
		}.byKey(),
		Size:       []int{int(valueOf(p.Count))},
		Autoscaled: valueOf(p.EnableAutoScaling),
		IsSystem:   valueOf(p.Mode) == aks.AgentPoolModeSystem,
		Labels:     labels,
		Taints:     taints,
	}
	if pool.Autoscaled {
		pool.Limits = Limits{int(valueOf(p.MinCount)), int(valueOf(p.MaxCount))}
	}
	// On AKS, any change that fails leaves this state, and the pool's nodes may well be running.
	if pool.State == Failed {
		pool.State = Degraded
		pool.Unfinished = true
	}
	return pool
}

// UpdatePool sends the whole pool back, as AKS requires, on condition that nobody has changed it since it was read.
func (a *aksCloud) UpdatePool(ctx context.Context, have, want Pool) (Operation, error) {
	p, err := a.describePool(ctx, have.Name)
	if err != nil {
		return nil, err
	}
	setAKSScaling(&p, want.Size[0], want.Limits)
	if want.IsSystem {
		p.Mode = new(aks.AgentPoolModeSystem)
	}
	keys := keysOf(a.file, have.Name, aksPrefixes)
	_, labels := keys.splitLabels(plainMap(p.NodeLabels))
	maps.Copy(labels, want.Labels)
	p.NodeLabels = pointerMap(labels)
	_, taints := keys.splitTaints(plainList[config.Taint](p.NodeTaints))
	p.NodeTaints = append([]*string{}, pointerList(slices.Concat(taints, want.Taints))...) // only [] removes them all
	return a.putPool(ctx, "update the pool", have.Name, p, aks.AgentPoolsClientBeginCreateOrUpdateOptions{IfMatch: p.ETag})
}

func (a *aksCloud) putPool(
	ctx context.Context, what, name string, p poolProperties, options aks.AgentPoolsClientBeginCreateOrUpdateOptions,
) (Operation, error) {
	type poller = runtime.Poller[aks.AgentPoolsClientCreateOrUpdateResponse]
	return startAKS(ctx, what, func(ctx context.Context) (*poller, error) {
		return a.pools.BeginCreateOrUpdate(ctx, a.group, a.name, name, aks.AgentPool{Properties: &p}, &options)
	})
}

func (a *aksCloud) DeletePool(ctx context.Context, pool Pool) (Operation, error) {
	type poller = runtime.Poller[aks.AgentPoolsClientDeleteResponse]
	operation, err := startAKS(ctx, "delete the pool", func(ctx context.Context) (*poller, error) {
		return a.pools.BeginDelete(ctx, a.group, a.name, pool.Name, nil)
	})
	return operation, ignoreMissing(err)
}

func (a *aksCloud) DeleteCluster(ctx context.Context) (Operation, error) {
	type poller = runtime.Poller[aks.ManagedClustersClientDeleteResponse]
	operation, err := startAKS(ctx, "delete the cluster", func(ctx context.Context) (*poller, error) {
		return a.clusters.BeginDelete(ctx, a.group, a.name, nil)
	})
	return operation, ignoreMissing(err)
}

func (a *aksCloud) Kubeconfig(ctx context.Context) (*api.Config, error) {
	given, err := call(ctx, "get the credentials", azureError, func(ctx context.Context) (aks.CredentialResults, error) {
		if a.file.AKS.Admin {
			reply, err := a.clusters.ListClusterAdminCredentials(ctx, a.group, a.name, nil)
			return reply.CredentialResults, err
		}
		reply, err := a.clusters.ListClusterUserCredentials(ctx, a.group, a.name, nil)
		return reply.CredentialResults, err
	})
	if err != nil {
		return nil, err
	}
	if len(given.Kubeconfigs) == 0 {
		return nil, bootstrap.Failf(bootstrap.ClusterUnavailable, "AKS has no credentials for the cluster %s", a.name)
	}
	user, err := tokenUser("aks")
	if err != nil {
		return nil, err
	}
	return managed.AKSKubeconfig(given.Kubeconfigs[0].Value, user)
}
