package managed

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"

	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

type gkeCluster struct {
	Status, StatusMessage, Endpoint string
	MasterAuth                      struct{ ClusterCACertificate []byte }
	ControlPlaneEndpointsConfig     struct {
		IPEndpointsConfig struct{ PrivateEndpoint string }
		DNSEndpointConfig struct{ Endpoint string }
	}
}

func (f Finder) gke(ctx context.Context, c config.GKECluster) (*api.Config, error) {
	token, err := f.Machine.Token(ctx, cloud.GCE, "")
	if err != nil {
		return nil, err
	}
	facts, _ := f.Machine.Facts(ctx) // they were read when the run began
	get := func(location string) (gkeCluster, error) {
		return call[gkeCluster](ctx, f, http.MethodGet, fmt.Sprintf("%s/v1/projects/%s/locations/%s/clusters/%s",
			cmp.Or(os.Getenv("NODEBOOT_GKE_ENDPOINT"), "https://container.googleapis.com"),
			url.PathEscape(cmp.Or(c.Project, facts.Account)), url.PathEscape(location), url.PathEscape(c.Name)), token)
	}
	cluster, err := get(cmp.Or(c.Region, facts.Region))
	if c.Region == "" && retry.Status(err) == http.StatusNotFound {
		cluster, err = get(facts.Zone)
	}
	switch {
	case err != nil:
		return nil, err
	case cluster.Status == "STOPPING" || cluster.Status == "ERROR":
		return nil, unusable(c.Name, strings.TrimSuffix(cluster.Status+": "+cluster.StatusMessage, ": "))
	case cluster.Status != "RUNNING" && cluster.Status != "RECONCILING" && cluster.Status != "DEGRADED":
		return nil, notYet(c.Name, cmp.Or(cluster.Status, "STATUS_UNSPECIFIED"))
	}
	endpoints, host, ca := cluster.ControlPlaneEndpointsConfig, cluster.Endpoint, cluster.MasterAuth.ClusterCACertificate
	if c.Private {
		host = endpoints.IPEndpointsConfig.PrivateEndpoint
	} else if dns := endpoints.DNSEndpointConfig.Endpoint; host == "" || host == dns {
		host, ca = dns, nil // that one has a public certificate
	}
	if host == "" {
		return nil, unusable(c.Name, "without such an endpoint")
	}
	return f.kubeconfig(c.Name, "https://"+host, ca, "gke")
}
