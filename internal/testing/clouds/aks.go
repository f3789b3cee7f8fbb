package clouds

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"testing"

	azfake "github.com/Azure/azure-sdk-for-go/sdk/azcore/fake"
	aks "github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/containerservice/armcontainerservice/v9/fake"
)

// AKS has room for one cluster, and runs one operation at a time, behind the fake servers of Azure's SDK.
type AKS struct {
	*Account
	// Cluster is nil while there is none.
	Cluster *aks.ManagedCluster
	Pools   map[string]*aks.ManagedClusterAgentPoolProfileProperties
}

// NewAKS starts one, and gives its users a managed identity.
func NewAKS(tb testing.TB) *AKS {
	a := &AKS{Account: newAccount(), Pools: map[string]*aks.ManagedClusterAgentPoolProfileProperties{}}
	factory := &fake.ServerFactory{
		ManagedClustersServer: fake.ManagedClustersServer{
			Get:                        a.getCluster,
			BeginCreateOrUpdate:        a.putCluster,
			BeginDelete:                a.deleteCluster,
			ListClusterUserCredentials: a.credentials,
		},
		AgentPoolsServer: fake.AgentPoolsServer{
			Get:                 a.getPool,
			NewListPager:        a.listPools,
			BeginCreateOrUpdate: a.putPool,
			BeginDelete:         a.deletePool,
		},
	}
	throttle := azureError{http.StatusTooManyRequests, "TooManyRequests"}
	url := a.serveTLS(tb, a.handler(newAzureRoutes(a, factory), throttle))
	a.Env = append(a.Env,
		"NODEBOOT_CLOUD=azure",
		"NODEBOOT_AZURE_METADATA_ENDPOINT="+a.serveTokens(tb),
		"NODEBOOT_AZURE_MANAGEMENT_ENDPOINT="+url)
	return a
}

func refuse(status int, code string) (refusal azfake.ErrorResponder) {
	refusal.SetResponseError(status, code)
	return refusal
}

func answer[T any](value T) (reply azfake.Responder[T], _ azfake.ErrorResponder) {
	reply.SetResponse(http.StatusOK, value, nil)
	return reply, azfake.ErrorResponder{}
}

// begin starts an operation whose poller ends no sooner than it does.
func begin[T any](
	a *AKS, change string, status int, willFail bool, end func(),
) (azfake.PollerResponder[T], azfake.ErrorResponder) {
	a.start(change, func() string {
		end()
		return ""
	})
	var poller azfake.PollerResponder[T]
	for range a.Slow + 1 {
		poller.AddNonTerminalResponse(status, nil)
	}
	if willFail {
		poller.SetTerminalError(http.StatusOK, quotaCode)
	} else {
		poller.SetTerminalResponse(status, *new(T), nil)
	}
	return poller, azfake.ErrorResponder{}
}

func (a *AKS) getCluster(context.Context, string, string, *aks.ManagedClustersClientGetOptions) (
	azfake.Responder[aks.ManagedClustersClientGetResponse], azfake.ErrorResponder,
) {
	return answer(aks.ManagedClustersClientGetResponse{ManagedCluster: *a.Cluster})
}

func (a *AKS) putCluster(
	_ context.Context, _, name string, cluster aks.ManagedCluster,
	options *aks.ManagedClustersClientBeginCreateOrUpdateOptions,
) (poller azfake.PollerResponder[aks.ManagedClustersClientCreateOrUpdateResponse], _ azfake.ErrorResponder) {
	profiles := cluster.Properties.AgentPoolProfiles
	switch {
	case a.Cluster != nil && options != nil && options.IfNoneMatch != nil:
		return poller, refuse(http.StatusPreconditionFailed, "PreconditionFailed")
	case len(profiles) != 1 || *profiles[0].Mode != aks.AgentPoolModeSystem:
		return poller, refuse(http.StatusBadRequest, "MustDefineAtLeastOneSystemPool")
	}
	first := new(aks.ManagedClusterAgentPoolProfileProperties)
	text, _ := json.Marshal(profiles[0])
	_ = json.Unmarshal(text, first)
	willFail, finishPool := a.provision(*profiles[0].Name, first, "Creating")
	cluster.Name = &name
	cluster.Properties.ProvisioningState = new("Creating")
	cluster.Properties.CurrentKubernetesVersion = new("1.34.1")
	a.Cluster = &cluster
	end := func() {
		finishPool()
		cluster.Properties.ProvisioningState = first.ProvisioningState
	}
	return begin[aks.ManagedClustersClientCreateOrUpdateResponse](a, "create cluster", http.StatusCreated, willFail, end)
}

// provision fills in what AKS does, and returns the end of the operation.
func (a *AKS) provision(
	name string, pool *aks.ManagedClusterAgentPoolProfileProperties, state string,
) (willFail bool, end func()) {
	const spotTaint = "kubernetes.azure.com/scalesetpriority=spot:NoSchedule"
	isSpotTaint := func(taint *string) bool { return *taint == spotTaint }
	if pool.ScaleSetPriority != nil && !slices.ContainsFunc(pool.NodeTaints, isSpotTaint) {
		pool.NodeTaints = append(pool.NodeTaints, new(spotTaint))
	}
	if pool.OSDiskSizeGB == nil {
		pool.OSDiskSizeGB = new(int32(128))
	}
	pool.ProvisioningState = &state
	pool.ETag = new(strconv.Itoa(a.calls))
	a.Pools[name] = pool
	willFail = *pool.VMSize == OverQuota
	return willFail, func() {
		pool.ProvisioningState = new("Succeeded")
		if willFail {
			pool.ProvisioningState = new("Failed")
			cause := &aks.ErrorDetail{Code: new(quotaCode), Message: new(azureMessages[quotaCode])}
			pool.Status = &aks.AgentPoolStatus{ProvisioningError: cause}
		}
	}
}

func (a *AKS) deleteCluster(context.Context, string, string, *aks.ManagedClustersClientBeginDeleteOptions) (
	azfake.PollerResponder[aks.ManagedClustersClientDeleteResponse], azfake.ErrorResponder,
) {
	a.Cluster.Properties.ProvisioningState = new("Deleting")
	return begin[aks.ManagedClustersClientDeleteResponse](a, "delete cluster", http.StatusAccepted, false, func() {
		a.Cluster = nil
		clear(a.Pools)
	})
}

// credentials are those of a cluster with Entra ID.
func (a *AKS) credentials(
	context.Context, string, string, *aks.ManagedClustersClientListClusterUserCredentialsOptions,
) (
	azfake.Responder[aks.ManagedClustersClientListClusterUserCredentialsResponse], azfake.ErrorResponder,
) {
	const format = `{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
		"clusters": [{"name": "c", "cluster": {"server": %q, "certificate-authority-data": %q}}],
		"users": [{"name": "c", "user": {"exec": {"command": "kubelogin"}}}]}`
	kubeconfig := fmt.Appendf(nil, format, a.Server, base64.StdEncoding.EncodeToString(a.CA))
	results := aks.CredentialResults{Kubeconfigs: []*aks.CredentialResult{{Value: kubeconfig}}}
	return answer(aks.ManagedClustersClientListClusterUserCredentialsResponse{CredentialResults: results})
}

func (a *AKS) getPool(_ context.Context, _, _, name string, _ *aks.AgentPoolsClientGetOptions) (
	reply azfake.Responder[aks.AgentPoolsClientGetResponse], _ azfake.ErrorResponder,
) {
	if a.Pools[name] == nil {
		return reply, refuse(http.StatusNotFound, "NotFound")
	}
	return answer(aks.AgentPoolsClientGetResponse{AgentPool: aks.AgentPool{Name: &name, Properties: a.Pools[name]}})
}

func (a *AKS) listPools(string, string, *aks.AgentPoolsClientListOptions) (
	pages azfake.PagerResponder[aks.AgentPoolsClientListResponse],
) {
	var page aks.AgentPoolsClientListResponse
	for _, name := range slices.Sorted(maps.Keys(a.Pools)) {
		page.Value = append(page.Value, &aks.AgentPool{Name: &name, Properties: a.Pools[name]})
	}
	pages.AddPage(http.StatusOK, page, nil)
	return pages
}

func (a *AKS) putPool(
	_ context.Context, _, _, name string, pool aks.AgentPool, options *aks.AgentPoolsClientBeginCreateOrUpdateOptions,
) (poller azfake.PollerResponder[aks.AgentPoolsClientCreateOrUpdateResponse], _ azfake.ErrorResponder) {
	change := "create pool " + name
	state := "Creating"
	if old := a.Pools[name]; old != nil {
		if options == nil || options.IfMatch == nil || *options.IfMatch != *old.ETag {
			return poller, refuse(http.StatusPreconditionFailed, "PreconditionFailed")
		}
		change = "update pool " + name
		state = "Updating"
	}
	willFail, end := a.provision(name, pool.Properties, state)
	return begin[aks.AgentPoolsClientCreateOrUpdateResponse](a, change, http.StatusCreated, willFail, end)
}

func (a *AKS) deletePool(_ context.Context, _, _, name string, _ *aks.AgentPoolsClientBeginDeleteOptions) (
	poller azfake.PollerResponder[aks.AgentPoolsClientDeleteResponse], _ azfake.ErrorResponder,
) {
	if a.Pools[name] == nil {
		return poller, refuse(http.StatusNotFound, "NotFound")
	}
	systemPools := 0
	for other, pool := range a.Pools {
		if other != name && *pool.Mode == aks.AgentPoolModeSystem {
			systemPools++
		}
	}
	if systemPools == 0 {
		return poller, refuse(http.StatusBadRequest, "MustDefineAtLeastOneSystemPool")
	}
	a.Pools[name].ProvisioningState = new("Deleting")
	return begin[aks.AgentPoolsClientDeleteResponse](a, "delete pool "+name, http.StatusAccepted, false, func() {
		delete(a.Pools, name)
	})
}
