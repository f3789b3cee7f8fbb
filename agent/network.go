package agent

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
	"github.com/nodeboot/nodeboot/internal/shared/userdata"
)

// neverProxied is this machine, and the metadata services.
var neverProxied = []string{"localhost", "127.0.0.1", "::1", "169.254.169.254", "fd00:ec2::254", "metadata.google.internal"}

// connect puts the network of the adopted config into force for nodeboot's own requests.
func (n *node) connect(ctx context.Context) error {
	network := n.config().Network
	if reflect.DeepEqual(network, n.network) {
		return nil
	}
	hosts := map[string]string{}
	for _, entry := range slices.Backward(network.Hosts) { // the first wins, as in /etc/hosts
		for _, name := range entry.Names {
			hosts[strings.ToLower(name)] = entry.IP
		}
	}
	n.transport.SetHosts(hosts)
	proxy, err := n.proxy(ctx)
	if err != nil {
		return err
	}
	n.transport.SetProxy(proxy)
	for _, ca := range network.Trust {
		certificates, err := n.trusted(ctx, ca)
		if err != nil {
			return fmt.Errorf("network.trust: %w", err)
		}
		n.transport.Trust(certificates)
	}
	n.network = network
	return nil
}

// proxy returns the config's proxy, or nil.
func (n *node) proxy(ctx context.Context) (_ *transport.Proxy, err error) {
	p := n.config().Network.Proxy
	if p == nil {
		return nil, nil
	}
	proxy := transport.Proxy{NoProxy: strings.Join(slices.Concat(p.NoProxy, neverProxied), ",")}
	if proxy.HTTP, err = n.reveal(ctx, p.HTTP); err == nil {
		proxy.HTTPS, err = n.reveal(ctx, p.HTTPS)
	}
	if err != nil {
		return nil, fmt.Errorf("network.proxy: %w", err)
	}
	return &proxy, nil
}

// trusted returns the CAs of network.trust. They are saved with the config, so that later boots need no server.
func (n *node) trusted(ctx context.Context, ca config.Certificate) (certificates []string, err error) {
	if certificates = n.saved.Trust[ca.Identity()]; certificates != nil {
		return certificates, nil
	}
	doc := fetch.Document{Body: []byte(ca.Content)}
	if ca.Source != "" {
		req, err := n.request(ctx, config.Source{Source: ca.Source, SHA256: ca.SHA256})
		if err == nil {
			doc, err = n.fetcher.Document(ctx, req, config.MaxUserData, fetch.Document{})
		}
		if err != nil {
			return nil, err
		}
	}
	if certificates, err = parseCertificates(ca, doc.Body); err != nil {
		return nil, err
	}
	if n.saved.Trust == nil {
		n.saved.Trust = map[string][]string{}
	}
	n.saved.Trust[ca.Identity()] = certificates
	return certificates, nil
}

func parseCertificates(ca config.Certificate, text []byte) ([]string, error) {
	certificates, err := transport.Certificates(userdata.ToUTF8(text))
	if err != nil {
		return nil, bootstrap.Failf(bootstrap.ConfigInvalid, "%s: %w", cmp.Or(ca.Source.String(), "content"), err)
	}
	return certificates, nil
}

// networkSteps hand the network on to the rest of the machine, on every boot: cloud-init may rewrite /etc/hosts.
func (n *node) networkSteps() []*step {
	network := n.config().Network
	var steps []*step
	add := func(name, summary string, run func(context.Context, *attempt) error) {
		steps = append(steps, &step{identity: name + n.config().Digest(), name: name, summary: summary, everyBoot: true, reason: bootstrap.HostSetupFailed, run: run})
	}
	if len(network.Hosts) > 0 {
		add("hosts", fmt.Sprintf("write %d entries to /etc/hosts", len(network.Hosts)), func(_ context.Context, a *attempt) error {
			return a.host().SetHosts(network.Hosts)
		})
	}
	if network.Proxy != nil {
		add("proxy", "give containerd, Docker and the kubelet the proxy", func(ctx context.Context, a *attempt) error {
			proxy, err := n.proxy(ctx)
			if err != nil {
				return err
			}
			return a.host().SetProxy(ctx, proxy.Env(), a.record.Attempts > 1)
		})
	}
	if len(network.Trust) > 0 {
		add("trust", fmt.Sprintf("add %d CAs to the system's trust store", len(network.Trust)), func(ctx context.Context, a *attempt) error {
			var certificates []string
			for _, ca := range network.Trust {
				certificates = append(certificates, n.saved.Trust[ca.Identity()]...)
			}
			return a.host().Trust(ctx, certificates)
		})
	}
	return steps
}
