package join

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/systemd"
)

// maxTokens bounds the attempts with a token that was rotated under us.
const maxTokens = 3

// WithKubeadm joins the node, unless it has joined already.
func (j Joiner) WithKubeadm(ctx context.Context) error {
	if _, err := j.Find("kubeadm"); err != nil {
		return err
	}
	var (
		rejected string
		verdict  error
	)
	for range maxTokens {
		if joined, err := j.settle(ctx); err != nil || joined {
			return errors.Join(err, j.startKubelet(ctx, joined))
		}
		token, err := j.Reveal(ctx, j.Kubeadm.Token)
		if err != nil {
			return err
		} else if token == rejected {
			break
		}
		verdict = j.attempt(ctx, token)
		if verdict == nil || bootstrap.AsFailure(verdict, "").Reason != bootstrap.JoinRejected || ctx.Err() != nil {
			break
		}
		rejected = token
	}
	return verdict
}

// settle tells fresh, half-joined and joined apart, and leaves the node fresh or joined.
func (j Joiner) settle(ctx context.Context) (joined bool, err error) {
	mark, ours := readMark(j.Root)
	switch {
	case !ours && !j.exists(kubeletConf):
		return false, nil
	case !ours:
		return true, j.checkForeignJoin()
	case mark.Instance == j.InstanceID && mark.Joined && j.exists(kubeletConf):
		return true, nil
	}
	// The kubelet may have finished what kubeadm began. A second join would then find its own Node in the way.
	if err := stopKubelet(ctx, j.Runner); err != nil {
		return false, err
	}
	client, err := kube.Open(j.Root.Path(kubeletConf), j.Transport.Proxy)
	if mark.Instance == j.InstanceID && err == nil {
		if err := client.Accepted(ctx, j.Name); err == nil {
			return true, mark.finish(j.Root)
		} else if ctx.Err() != nil || bootstrap.AsFailure(err, "").Reason == bootstrap.APIServerUnreachable {
			return false, err // the credentials may be good, and the token has perhaps expired
		}
	}
	return false, Leave(ctx, j.Runner)
}

// checkForeignJoin accepts a join that somebody else made if it is to our cluster, and never touches it.
func (j Joiner) checkForeignJoin() error {
	client, err := kube.Open(j.Root.Path(kubeletConf), nil)
	if err == nil && (client.Server() == "https://"+j.Kubeadm.Endpoint || j.trustsPinnedCA()) {
		return nil
	}
	return bootstrap.Failf(bootstrap.JoinFailed, "%s is from a join that nodeboot did not make, and not for this cluster", kubeletConf).
		WithHint("Run kubeadm reset before the image is made.")
}

func (j Joiner) startKubelet(ctx context.Context, joined bool) error {
	if !joined || !j.HasSystemd() {
		return nil
	}
	return j.Systemd(ctx, func(m *systemd.Manager) error { return m.Start(ctx, kubelet) })
}

func (j Joiner) attempt(ctx context.Context, token string) error {
	path, memory, err := program.InMemory(j.joinConfiguration(ctx, token))
	if err != nil {
		return err
	}
	defer memory.Close()
	mark, err := j.beginMark(ctx)
	if err != nil {
		return err
	}
	probe := &Probe{Kubeadm: *j.Kubeadm, Token: token, Proxy: j.Transport.Proxy}
	err = Watching(ctx, func(ctx context.Context) error { return j.Run(ctx, "kubeadm", "join", "--config", path) }, probe.watch, j.WatchKubelet)
	if err == nil {
		return mark.finish(j.Root)
	}
	switch failure := bootstrap.AsFailure(err, bootstrap.JoinFailed); {
	case ctx.Err() != nil && probe.suspicion != nil:
		return probe.suspicion
	case failure.Reason == bootstrap.JoinFailed && blamesToken(failure.Cause.Stderr):
		return errRejected().WithStderr(failure.Cause.Stderr)
	}
	return err
}

func blamesToken(stderr string) bool {
	return slices.ContainsFunc([]string{"JWS signature", "Unauthorized", "invalid for this cluster", "bootstrap token"},
		func(words string) bool { return strings.Contains(stderr, words) })
}

type nameValue struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// joinConfiguration is JSON, which kubeadm reads as YAML, so no value can change its shape.
func (j Joiner) joinConfiguration(ctx context.Context, token string) []byte {
	var config struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Discovery  struct {
			Token struct {
				Endpoint string   `json:"apiServerEndpoint"`
				Token    string   `json:"token"`
				Hashes   []string `json:"caCertHashes,omitempty"`
				Unpinned bool     `json:"unsafeSkipCAVerification,omitempty"`
			} `json:"bootstrapToken"`
		} `json:"discovery"`
		Node struct {
			Name      string              `json:"name"`
			CRISocket string              `json:"criSocket,omitempty"`
			Taints    []map[string]string `json:"taints,omitempty"`
			Ignore    []string            `json:"ignorePreflightErrors,omitempty"`
			Args      json.RawMessage     `json:"kubeletExtraArgs"`
		} `json:"nodeRegistration"`
	}
	k, discovery := j.Kubeadm, &config.Discovery.Token
	config.APIVersion, config.Kind = "kubeadm.k8s.io/v1beta4", "JoinConfiguration"
	discovery.Endpoint, discovery.Token, discovery.Hashes, discovery.Unpinned = k.Endpoint, token, k.CACertHashes, k.Unpinned
	config.Node.Name, config.Node.CRISocket, config.Node.Ignore = j.Name, k.CRISocket, k.Ignore
	for _, taint := range j.Taints {
		key, value, effect := taint.Split()
		config.Node.Taints = append(config.Node.Taints, map[string]string{"key": key, "value": value, "effect": effect})
	}
	flags, list := j.kubeletFlags(), []nameValue{}
	maps.Copy(flags, k.KubeletArgs)
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		list = append(list, nameValue{name, flags[name]})
	}
	config.Node.Args, _ = json.Marshal(list)

	var minor int
	release, _ := j.Output(ctx, "kubeadm", "version", "-o", "short")
	if _, err := fmt.Sscanf(release, "v1.%d", &minor); err == nil && minor < 31 {
		config.APIVersion = "kubeadm.k8s.io/v1beta3"
		config.Node.Args, _ = json.Marshal(flags)
	}
	text, _ := json.Marshal(config) // strings always encode
	return text
}
