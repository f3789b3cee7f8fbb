// Package managed gets credentials for using a cluster of EKS, GKE or AKS by its name.
package managed

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

// execAPI is the protocol by which a kubeconfig calls "nodeboot token".
const execAPI = "client.authentication.k8s.io/v1"

// Finder asks a cloud about its clusters, as this machine.
type Finder struct {
	Machine *cloud.Machine
	HTTP    *http.Client
}

// provisioning is the error for a cluster that is still being created or started.
type provisioning struct{ error }

func notYet(name, status string) error {
	return provisioning{bootstrap.Failf(bootstrap.ClusterUnavailable, "the cluster %s is still %s", name, status)}
}

func unusable(name, status string) error {
	return bootstrap.Failf(bootstrap.ClusterUnavailable, "the cluster %s is %s", name, status)
}

// Kubeconfig waits while the cluster is being provisioned, and returns a kubeconfig for it.
// That holds no token: it calls this program for a fresh one.
func (f Finder) Kubeconfig(ctx context.Context, c config.Credentials) ([]byte, error) {
	describe := func() (*api.Config, error) {
		switch {
		case c.EKS != nil:
			return f.eks(ctx, *c.EKS)
		case c.GKE != nil:
			return f.gke(ctx, *c.GKE)
		}
		return f.aks(ctx, *c.AKS)
	}
	var (
		backoff retry.Backoff
		waiting error
	)
	for {
		kubeconfig, err := retry.Value(ctx, retry.DefaultTimeout, describe)
		if err == nil {
			return clientcmd.Write(*kubeconfig)
		}
		if state, ok := errors.AsType[provisioning](err); ok {
			waiting = state.error
		} else if ctx.Err() == nil {
			return nil, err
		}
		if backoff.Wait(ctx) == nil {
			continue
		}
		if waiting != nil {
			return nil, waiting // it says more than the timeout does
		}
		return nil, err
	}
}

// user authenticates by "nodeboot token ARGS".
func (f Finder) user(args ...string) (*api.AuthInfo, error) {
	return User(append([]string{"token", "--cloud", string(f.Machine.Kind), "--"}, args...)...)
}

// User authenticates by a call of this program, which prints an ExecCredential.
func User(args ...string) (*api.AuthInfo, error) {
	self, err := os.Executable()
	return &api.AuthInfo{Exec: &api.ExecConfig{
		APIVersion: execAPI, Command: self, Args: args, InteractiveMode: api.NeverExecInteractiveMode,
	}}, err
}

func (f Finder) kubeconfig(name, server string, ca []byte, tokenArgs ...string) (*api.Config, error) {
	user, err := f.user(tokenArgs...)
	return NewKubeconfig(name, server, ca, user), err
}

// NewKubeconfig returns one with a single context.
func NewKubeconfig(name, server string, ca []byte, user *api.AuthInfo) *api.Config {
	return &api.Config{
		Clusters:       map[string]*api.Cluster{name: {Server: server, CertificateAuthorityData: ca}},
		AuthInfos:      map[string]*api.AuthInfo{name: user},
		Contexts:       map[string]*api.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}
}

// ExecCredential answers a kubeconfig's call, whose args are "eks NAME REGION", "gke" or "aks".
func ExecCredential(ctx context.Context, machine *cloud.Machine, args []string) ([]byte, error) {
	token, err := retry.Value(ctx, 20*time.Second, func() (cloud.Token, error) {
		switch {
		case len(args) == 3 && args[0] == "eks":
			return EKSToken(ctx, machine, args[1], args[2])
		case len(args) == 1 && args[0] == "gke":
			return machine.Token(ctx, cloud.GCE, "")
		case len(args) == 1 && args[0] == "aks":
			return machine.Token(ctx, cloud.Azure, AKSServer)
		}
		return cloud.Token{}, errors.New("it takes eks NAME REGION, gke or aks")
	})
	return Encode(token), err
}

// Encode returns a token as an ExecCredential.
func Encode(token cloud.Token) []byte {
	status, _ := json.Marshal(map[string]string{
		"token":               token.Value,
		"expirationTimestamp": token.Expires.Add(-time.Minute).UTC().Format(time.RFC3339),
	})
	return fmt.Appendf(nil, `{"apiVersion":%q,"kind":"ExecCredential","status":%s}`+"\n", execAPI, status)
}

// call makes one request to a cloud's management API, and decodes the reply.
func call[T any](ctx context.Context, f Finder, method, url string, token cloud.Token) (reply T, err error) {
	req, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return reply, err
	}
	req.Header.Set("Authorization", "Bearer "+token.Value)
	body, err := transport.Call(f.HTTP, req)
	if refusal, ok := errors.AsType[*transport.StatusError](err); ok {
		var details struct{ Error struct{ Message string } } // both Google's form and Azure's
		_ = json.Unmarshal(body, &details)
		refusal.Message = details.Error.Message
	}
	if err != nil {
		return reply, err
	}
	err = json.Unmarshal(body, &reply)
	return reply, err
}
