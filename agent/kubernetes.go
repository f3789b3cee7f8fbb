package agent

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/node/join"
	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/managed"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

const defaultStageTimeout = 10 * time.Minute

// kubeconfig returns the credentials for using the cluster, or "".
func (n *node) kubeconfig() string {
	if c := n.config().Kubernetes.Credentials; c == nil {
		return n.nodeKubeconfig()
	} else if c.Kubeconfig != "" {
		return n.root.Find(string(c.Kubeconfig))
	}
	return n.root.Path(layout.Kubeconfig)
}

// nodeKubeconfig returns the credentials with which the node looks at itself, or "" if it is no Kubernetes node.
func (n *node) nodeKubeconfig() string {
	if path := join.Kubeconfig(n.config().Join); path != "" {
		return n.root.Path(path)
	} else if c := n.config().Kubernetes.Credentials; c != nil && c.Kubeconfig != "" {
		return n.root.Find(string(c.Kubeconfig))
	}
	return ""
}

func (n *node) credentialSteps() []*step {
	c := n.config().Kubernetes.Credentials
	if c == nil || c.Kubeconfig != "" {
		return nil
	}
	return []*step{{
		identity: c.Identity(), name: "kubeconfig", summary: "get credentials for the managed cluster", reason: bootstrap.ClusterUnavailable,
		run: func(ctx context.Context, _ *attempt) error {
			kubeconfig, err := managed.Finder{Machine: n.machine, HTTP: n.transport.Client()}.Kubeconfig(ctx, *c)
			if err != nil {
				return err
			}
			return stateFailure(atomicfile.Write(n.root.Path(layout.Kubeconfig), kubeconfig, 0o600))
		},
	}}
}

func (n *node) stageSteps() []*step {
	var steps []*step
	timeout := cmp.Or(n.config().Kubernetes.Timeout, defaultStageTimeout)
	for i, manifests := range n.config().Kubernetes.Manifests {
		s := &step{name: fmt.Sprint("manifests ", i+1), summary: "apply", reason: bootstrap.ManifestInvalid, updatable: true}
		downloads := make([]*download, len(manifests))
		for j, m := range manifests {
			s.identity, s.summary = s.identity+m.Identity(), s.summary+" "+redact.URL(m.Source.String())
			if downloads[j] = (&download{source: config.Source{Source: m.Source, SHA256: m.SHA256}}); !m.Source.IsLocal() {
				s.needs = append(s.needs, downloads[j])
			}
		}
		s.run = func(ctx context.Context, a *attempt) error {
			stage := kube.Stage{Node: n.config().Node.Name, Note: a.note}
			for j, m := range manifests {
				objects, err := n.readManifest(ctx, m, downloads[j])
				if stage.Objects = append(stage.Objects, objects...); err != nil {
					return err
				}
			}
			client, err := kube.Open(n.kubeconfig(), n.transport.Proxy)
			if err != nil {
				return err
			}
			return within(ctx, time.Now().Add(timeout), bootstrap.Failf(bootstrap.WorkloadFailed, "kubernetes.timeout of %v ran out", timeout),
				func(ctx context.Context) error { return client.Apply(ctx, stage) })
		}
		steps = append(steps, s)
	}
	return steps
}

// readManifest looks for a local manifest only now, since an earlier step may have made it.
func (n *node) readManifest(ctx context.Context, m config.Manifest, d *download) ([]kube.Object, error) {
	req, err := fetch.Request{Source: d.path}, error(nil)
	if d.path == "" {
		req, err = n.request(ctx, d.source)
	}
	doc, unread := n.fetcher.Document(ctx, req, 64<<20, fetch.Document{})
	if err = cmp.Or(err, unread); err != nil {
		return nil, err
	}
	var expand func(string) (string, error)
	if m.Expand {
		expand = func(value string) (string, error) {
			if !strings.Contains(value, "$(") {
				return value, nil
			}
			text, err := n.config().Expand(value)
			if err != nil {
				return "", err
			}
			return n.reveal(ctx, text)
		}
	}
	objects, err := kube.ParseManifest(doc.Body, expand)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", redact.URL(m.Source.String()), err)
	}
	return objects, nil
}

func (n *node) podStep(check config.PodCheck) *step {
	withProbe := func(ctx context.Context, note func(string), use func(kube.Probe, context.Context) error) error {
		client, err := kube.Open(n.kubeconfig(), n.transport.Proxy)
		if err != nil {
			return err
		}
		return use(kube.Probe{PodCheck: check, Client: client, Node: n.config().Node.Name, Note: note}, ctx)
	}
	return &step{
		name: "pod", summary: "run a pod of " + check.Image + " on this node",
		run:     func(ctx context.Context, a *attempt) error { return withProbe(ctx, a.note, kube.Probe.Run) },
		recover: func(ctx context.Context) error { return withProbe(ctx, nil, kube.Probe.Sweep) },
	}
}

// kubeconfigEnv gives scripts the credentials, once they exist.
func (n *node) kubeconfigEnv() []string {
	if _, err := os.Stat(n.kubeconfig()); err != nil {
		return nil
	}
	return []string{"KUBECONFIG=" + n.kubeconfig()}
}
