package managed

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
)

const (
	management = "https://management.azure.com"
	aksVersion = "?api-version=2024-09-01"
	// AKSServer is the application for which every AKS cluster with Entra ID takes tokens.
	AKSServer = "6dae42f8-4368-4678-94ff-3960e28e3630"
)

type (
	aksCluster struct {
		Properties struct {
			ProvisioningState string
			PowerState        struct{ Code string }
		}
	}
	aksCredentials struct{ Kubeconfigs []struct{ Value []byte } }
)

func (f Finder) aks(ctx context.Context, c config.AKSCluster) (*api.Config, error) {
	token, err := f.Machine.Token(ctx, cloud.Azure, management+"/")
	if err != nil {
		return nil, err
	}
	resource := f.aksResource(ctx, c)
	cluster, err := call[aksCluster](ctx, f, http.MethodGet, resource+aksVersion, token)
	if err != nil {
		return nil, err
	}
	if err := cluster.checkState(c.Name); err != nil {
		return nil, err
	}
	action := "/listClusterUserCredential"
	if c.Admin {
		action = "/listClusterAdminCredential"
	}
	credentials, err := call[aksCredentials](ctx, f, http.MethodPost, resource+action+aksVersion, token)
	if err != nil {
		return nil, err
	}
	if len(credentials.Kubeconfigs) == 0 {
		return nil, unusable(c.Name, "without credentials")
	}
	user, err := f.user("aks")
	if err != nil {
		return nil, err
	}
	return AKSKubeconfig(credentials.Kubeconfigs[0].Value, user)
}

// AKSKubeconfig reads one from AKS, and replaces a user that would call kubelogin, which asks for an interactive login.
func AKSKubeconfig(text []byte, user *api.AuthInfo) (*api.Config, error) {
	kubeconfig, err := clientcmd.Load(text)
	if err != nil {
		return nil, err
	}
	for name, given := range kubeconfig.AuthInfos {
		if given.Exec != nil || given.AuthProvider != nil {
			kubeconfig.AuthInfos[name] = user
		}
	}
	return kubeconfig, nil
}

// AzureEndpoint is the address of Azure's management API.
func AzureEndpoint() string {
	return cmp.Or(os.Getenv("NODEBOOT_AZURE_MANAGEMENT_ENDPOINT"), management)
}

// aksResource returns the URL of a cluster in the management API.
func (f Finder) aksResource(ctx context.Context, c config.AKSCluster) string {
	facts, _ := f.Machine.Facts(ctx) // they were read when the run began
	return fmt.Sprintf("%s/subscriptions/%s/resourceGroups/%s/providers/Microsoft.ContainerService/managedClusters/%s",
		AzureEndpoint(),
		url.PathEscape(cmp.Or(c.Subscription, facts.Account)),
		url.PathEscape(cmp.Or(c.ResourceGroup, facts.Group)),
		url.PathEscape(c.Name))
}

// checkState returns nil for a cluster that can be used now.
func (c aksCluster) checkState(name string) error {
	switch state := c.Properties.ProvisioningState; state {
	case "Creating", "Starting":
		return notYet(name, state)
	case "Failed", "Canceled", "Deleting", "Stopping":
		return unusable(name, state)
	}
	if c.Properties.PowerState.Code == "Stopped" {
		return unusable(name, "Stopped")
	}
	return nil
}
