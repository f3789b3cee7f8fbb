package steps

import (
	"context"

	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/managed"
)

// kubeconfigKind gets the credentials for a managed cluster.
var kubeconfigKind = kind{steps: kubeconfigSteps, checks: kubeconfigChecks}

func kubeconfigSteps(env *Env) []*Step {
	credentials := env.Config.Kubernetes.Credentials
	if credentials == nil || credentials.Kubeconfig != "" {
		return nil
	}
	return []*Step{{
		Label:    engine.Label{Phase: hostPhase, Name: "kubeconfig"},
		Summary:  "get credentials for the managed cluster",
		Key:      "kubeconfig",
		Value:    fields{"cluster": credentials.Identity(), "region": env.Config.Cluster.Region}.digest(),
		identity: credentials.Identity(),
		reason:   bootstrap.ClusterUnavailable,
		run: func(ctx context.Context, _ *attempt) (engine.Result, error) {
			finder := managed.Finder{Machine: env.Machine, HTTP: env.Transport.Client()}
			kubeconfig, err := finder.Kubeconfig(ctx, *credentials)
			if err != nil {
				return engine.Failed, err
			}
			return done(state.Failure(env.Disk.WriteSync(env.Root.Path(layout.Kubeconfig), kubeconfig, 0o600)))
		},
	}}
}

// kubeconfigChecks tries whichever credentials the node has already.
func kubeconfigChecks(env *Env) []Check {
	if env.Kubeconfig() == "" {
		return nil
	}
	client, err := env.openCluster()
	if err != nil {
		return nil
	}
	ping := func(ctx context.Context) (string, error) { return "accepts this node's credentials", client.Ping(ctx) }
	return []Check{{"API server " + client.Server(), bootstrap.APIServerUnreachable, ping}}
}

func (e *Env) openCluster() (*kube.Client, error) {
	return kube.Open(e.Kubeconfig(), e.Transport.Proxy)
}
