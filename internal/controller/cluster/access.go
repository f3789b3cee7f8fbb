package cluster

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"golang.org/x/oauth2"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/transport"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/provider"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
)

// Kubeconfig returns one with a single context, which needs no other file.
func (c *Cluster) Kubeconfig(ctx context.Context) (*api.Config, error) {
	if c.cloud == nil {
		return readKubeconfig(*c.file.Kubeconfig)
	}
	if err := c.awaitUsable(ctx); err != nil {
		return nil, err
	}
	return c.cloud.Kubeconfig(ctx)
}

func readKubeconfig(file config.KubeconfigFile) (*api.Config, error) {
	kubeconfig, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: file.Path}).Load()
	if err == nil {
		kubeconfig.CurrentContext = cmp.Or(file.Context, kubeconfig.CurrentContext)
		err = api.MinifyConfig(kubeconfig)
	}
	if err == nil {
		err = api.FlattenConfig(kubeconfig)
	}
	if err != nil {
		return nil, bootstrap.Failf(bootstrap.CredentialsUnavailable, "the kubeconfig %s: %w", file.Path, err).
			WithHint("Check the path and the context under kubeconfig.")
	}
	return kubeconfig, nil
}

// Client connects to the API server. Its credentials stay in memory, and are renewed there.
func (c *Cluster) Client(ctx context.Context) (*kube.Client, error) {
	c.clientMu.Lock()
	defer c.clientMu.Unlock()
	if c.client != nil {
		return c.client, nil
	}
	kubeconfig, err := c.Kubeconfig(ctx)
	if err != nil {
		return nil, err
	}
	c.client, err = c.connect(ctx, kubeconfig)
	if err != nil {
		return nil, bootstrap.Failf(bootstrap.CredentialsUnavailable, "the kubeconfig of %s: %w", c.name(), err)
	}
	return c.client, nil
}

func (c *Cluster) connect(ctx context.Context, kubeconfig *api.Config) (*kube.Client, error) {
	settings, err := clientcmd.NewDefaultClientConfig(*kubeconfig, nil).ClientConfig()
	if err != nil {
		return nil, err
	}
	c.options.Redactor.AddNamed("token", settings.BearerToken)
	if args := provider.TokenArgs(settings.ExecProvider); args != nil && c.cloud != nil {
		settings.ExecProvider = nil
		source := tokens{context.WithoutCancel(ctx), c.options, args}
		settings.Wrap(transport.TokenSourceWrapTransport(oauth2.ReuseTokenSourceWithExpiry(nil, source, time.Minute)))
	}
	return kube.Connect(settings)
}

// tokens are the cloud's, for the API server.
type tokens struct {
	ctx     context.Context
	options Options
	args    []string
}

func (t tokens) Token() (*oauth2.Token, error) {
	token, err := provider.Token(t.ctx, t.options.Machine, t.args)
	if err != nil {
		return nil, fmt.Errorf("get a token: %w", err)
	}
	t.options.Redactor.Add(token.Value)
	return &oauth2.Token{AccessToken: token.Value, Expiry: token.Expires}, nil
}
