package managed

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
)

const (
	management = "https://management.azure.com"
	aksVersion = "?api-version=2024-09-01"
	// aksServer is the application for which every AKS cluster with Entra ID takes tokens.
	aksServer = "6dae42f8-4368-4678-94ff-3960e28e3630"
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
	facts, _ := f.Machine.Facts(ctx) // they were read when the run began
	resource := fmt.Sprintf("%s/subscriptions/%s/resourceGroups/%s/providers/Microsoft.ContainerService/managedClusters/%s",
		cmp.Or(os.Getenv("NODEBOOT_AZURE_MANAGEMENT_ENDPOINT"), management),
		url.PathEscape(cmp.Or(c.Subscription, facts.Account)), url.PathEscape(cmp.Or(c.ResourceGroup, facts.Group)), url.PathEscape(c.Name))
	cluster, err := call[aksCluster](ctx, f, http.MethodGet, resource+aksVersion, token)
	switch state := cluster.Properties.ProvisioningState; {
	case err != nil:
		return nil, err
	case state == "Creating" || state == "Starting":
		return nil, notYet(c.Name, state)
	case slices.Contains([]string{"Failed", "Canceled", "Deleting", "Stopping"}, state):
		return nil, unusable(c.Name, state)
	case cluster.Properties.PowerState.Code == "Stopped":
		return nil, unusable(c.Name, "Stopped")
	}
	action := "/listClusterUserCredential"
	if c.Admin {
		action = "/listClusterAdminCredential"
	}
	credentials, err := call[aksCredentials](ctx, f, http.MethodPost, resource+action+aksVersion, token)
	if err != nil {
		return nil, err
	} else if len(credentials.Kubeconfigs) == 0 {
		return nil, unusable(c.Name, "without credentials")
	}
	kubeconfig, err := clientcmd.Load(credentials.Kubeconfigs[0].Value)
	if err != nil {
		return nil, err
	}
	for name, user := range kubeconfig.AuthInfos {
		if user.Exec != nil || user.AuthProvider != nil { // it would call kubelogin, and that would ask for a person
			if kubeconfig.AuthInfos[name], err = f.user("aks"); err != nil {
				return nil, err
			}
		}
	}
	return kubeconfig, nil
}
