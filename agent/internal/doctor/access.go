package doctor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"net/url"
	"os"
	"slices"
	"sync/atomic"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/steps"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

// accessChecks look at the credentials, the secrets and the proxy.
func accessChecks(env *steps.Env) []steps.Check {
	checks := credentialChecks(env)
	for _, name := range slices.Sorted(maps.Keys(env.Config.Secrets)) {
		read := func(ctx context.Context) (string, error) {
			_, err := env.StoredSecret(ctx, name)
			return "readable", err
		}
		checks = append(checks, steps.Check{Subject: "secret " + name, Reason: bootstrap.SecretUnavailable, Run: read})
	}
	for _, address := range proxyAddresses(env.Config) {
		reach := func(ctx context.Context) (string, error) {
			return "accepts connections", env.Transport.Reach(ctx, address)
		}
		checks = append(checks, steps.Check{Subject: "proxy " + address, Reason: bootstrap.DownloadFailed, Run: reach})
	}
	return checks
}

func credentialChecks(env *steps.Env) []steps.Check {
	check := steps.Check{Subject: "credentials", Reason: bootstrap.CredentialsUnavailable}
	hasIdentity := env.Cloud == cloud.GCE || env.Cloud == cloud.Azure
	switch {
	case env.Config.UsesAWS():
		check.Run = func(ctx context.Context) (string, error) { return checkAWSCredentials(ctx, env) }
	case hasIdentity && env.Config.Kubernetes.Credentials != nil:
		check.Run = func(ctx context.Context) (string, error) {
			_, err := env.Machine.StorageToken(env.Cloud)(ctx)
			return "the machine has an identity", err
		}
	default:
		return nil
	}
	return []steps.Check{check}
}

func checkAWSCredentials(ctx context.Context, env *steps.Env) (string, error) {
	aws, err := env.Machine.AWS(ctx)
	if err != nil {
		return "", err
	}
	credentials, err := aws.Credentials.Retrieve(ctx)
	if err != nil && len(env.Config.NeedsAWSRole()) == 0 {
		return "none for AWS, so only public objects can be read", nil // each source has its own check
	}
	return "for AWS, from " + credentials.Source, err
}

// proxyAddresses returns HOST:PORT of the config's proxies, or else of the environment's.
func proxyAddresses(cfg *config.Config) []string {
	proxy := cmp.Or(cfg.Network.Proxy, new(config.Proxy))
	forHTTP := cmp.Or(proxy.HTTP.String(), os.Getenv("HTTP_PROXY"), os.Getenv("http_proxy"))
	forHTTPS := cmp.Or(proxy.HTTPS.String(), os.Getenv("HTTPS_PROXY"), os.Getenv("https_proxy"))
	var addresses []string
	for _, location := range []string{forHTTP, forHTTPS} {
		if u, err := url.Parse(location); err == nil && u.Host != "" {
			addresses = append(addresses, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), u.Scheme)))
		}
	}
	return slices.Compact(addresses)
}

// sourceChecks open each source that is downloaded, and add up their sizes.
func sourceChecks(env *steps.Env, total *atomic.Int64) []steps.Check {
	var checks []steps.Check
	seen := map[config.Text]bool{}
	for _, step := range steps.NewPlan(env) {
		for _, download := range step.Downloads {
			source := download.Source
			if seen[source.Source] {
				continue
			}
			seen[source.Source] = true
			checks = append(checks, steps.Check{
				Subject: redact.URL(source.Source.String()),
				Reason:  bootstrap.DownloadFailed,
				Run:     func(ctx context.Context) (string, error) { return measure(ctx, env, source, total) },
			})
		}
	}
	return checks
}

func measure(ctx context.Context, env *steps.Env, source config.Source, total *atomic.Int64) (string, error) {
	request, err := env.Request(ctx, source)
	if err != nil {
		return "", err
	}
	size, err := env.Fetcher.Size(ctx, request)
	if size < 0 {
		return "readable", err
	}
	total.Add(size)
	return fmt.Sprintf("readable, %d bytes", size), err
}
