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

// GKEEndpoint is the address of GKE's API.
func GKEEndpoint() string {
	return cmp.Or(os.Getenv("NODEBOOT_GKE_ENDPOINT"), "https://container.googleapis.com")
}

func (f Finder) gke(ctx context.Context, c config.GKECluster) (*api.Config, error) {
	token, err := f.Machine.Token(ctx, cloud.GCE, "")
	if err != nil {
		return nil, err
	}
	facts, _ := f.Machine.Facts(ctx) // they were read when the run began
	get := func(location string) (gkeCluster, error) {
		resource := fmt.Sprintf("%s/v1/projects/%s/locations/%s/clusters/%s",
			GKEEndpoint(),
			url.PathEscape(cmp.Or(c.Project, facts.Account)), url.PathEscape(location), url.PathEscape(c.Name))
		return call[gkeCluster](ctx, f, http.MethodGet, resource, token)
	}
	cluster, err := get(cmp.Or(c.Region, facts.Region))
	if c.Region == "" && retry.Status(err) == http.StatusNotFound {
		cluster, err = get(facts.Zone)
	}
	if err != nil {
		return nil, err
	}
	if err := cluster.checkState(c.Name); err != nil {
		return nil, err
	}
	host, ca := cluster.endpoints().Choose(c.Private)
	if host == "" {
		return nil, unusable(c.Name, "without such an endpoint")
	}
	return f.kubeconfig(c.Name, "https://"+host, ca, "gke")
}

// checkState returns nil for a cluster that can be used now.
func (c gkeCluster) checkState(name string) error {
	switch c.Status {
	case "RUNNING", "RECONCILING", "DEGRADED":
		return nil
	case "STOPPING", "ERROR":
		return unusable(name, strings.TrimSuffix(c.Status+": "+c.StatusMessage, ": "))
	}
	return notYet(name, cmp.Or(c.Status, "STATUS_UNSPECIFIED"))
}

func (c gkeCluster) endpoints() GKEEndpoints {
	return GKEEndpoints{
		Main:    c.Endpoint,
		Private: c.ControlPlaneEndpointsConfig.IPEndpointsConfig.PrivateEndpoint,
		DNS:     c.ControlPlaneEndpointsConfig.DNSEndpointConfig.Endpoint,
		CA:      c.MasterAuth.ClusterCACertificate,
	}
}

// GKEEndpoints are the hosts of a cluster's API server.
type GKEEndpoints struct {
	Main, Private, DNS string
	CA                 []byte
}

// Choose returns the API server's host, or "" if it has none of that kind, and the CA to trust.
func (e GKEEndpoints) Choose(private bool) (host string, ca []byte) {
	if private {
		return e.Private, e.CA
	}
	if e.Main == "" || e.Main == e.DNS {
		return e.DNS, nil // the DNS endpoint has a public certificate
	}
	return e.Main, e.CA
}
