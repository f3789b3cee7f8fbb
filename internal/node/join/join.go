// Package join has a node join a Kubernetes cluster with kubeadm or nodeadm,
// and finds out why that fails.
package join

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
	"github.com/nodeboot/nodeboot/systemd"
)

const kubelet = "kubelet.service"

// Joiner joins one node.
type Joiner struct {
	config.Join
	program.Runner
	Name, InstanceID, Cloud string
	Transport               *transport.Transport
	// EverReady says that the node has been ready.
	EverReady bool
	// Reveal reads the secrets in a value, anew each time.
	Reveal func(context.Context, config.Text) (string, error)
	// UserData reads the machine's.
	UserData func(context.Context) ([]byte, error)
}

// Kubeconfig returns where the kubelet's credentials are after a join, or "" for a command.
func Kubeconfig(j *config.Join) string {
	switch {
	case j != nil && j.Kubeadm != nil:
		return kubeletConf
	case j != nil && j.EKS != nil:
		return "/var/lib/kubelet/kubeconfig"
	}
	return ""
}

// Pairs lists a map as KEY=VALUE,... in order, as the kubelet's flags take it.
func Pairs(values map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		pairs = append(pairs, key+"="+values[key])
	}
	return strings.Join(pairs, ",")
}

// Taints lists taints as the kubelet's flag takes them.
func Taints(taints []config.Taint) string {
	texts := make([]string, len(taints))
	for i, taint := range taints {
		texts[i] = string(taint)
	}
	return strings.Join(texts, ",")
}

// reservations returns the resources that are kept for "kube" and for "system", where there are any.
func (j Joiner) reservations() map[string]map[string]string {
	all := map[string]map[string]string{}
	for kind, r := range map[string]config.Reservation{"kube": j.Reserved.Kube, "system": j.Reserved.System} {
		kept := map[string]string{}
		if r.CPU != "" {
			kept["cpu"] = r.CPU
		}
		if memory := r.Memory.Of(config.Size(program.Memory())); memory > 0 {
			kept["memory"] = fmt.Sprint(memory)
		}
		if len(kept) > 0 {
			all[kind] = kept
		}
	}
	return all
}

// Watching runs work beside watchers, each of which returns an error once it is
// certain that work cannot succeed. That ends the work, and is returned in place of its error.
func Watching(ctx context.Context, work func(context.Context) error, watchers ...func(context.Context) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	failures := make(chan error, len(watchers))
	for _, watch := range watchers {
		go func() {
			failure := watch(ctx)
			failures <- failure
			if failure != nil {
				cancel()
			}
		}()
	}
	err := work(ctx)
	cancel()
	for range watchers {
		if failure := <-failures; failure != nil && err != nil {
			err = failure
		}
	}
	return err
}

// WatchKubelet returns a failure once the kubelet keeps crashing, and nil when ctx ends.
func (j Joiner) WatchKubelet(ctx context.Context) (failure error) {
	const maxCrashes = 3
	_ = j.Systemd(ctx, func(m *systemd.Manager) error { // without systemd there is nothing to watch
		restartsBefore, err := m.Restarts(ctx, kubelet)
		if err != nil {
			return err
		}
		for crashes := 0; crashes < maxCrashes; {
			if err := retry.Sleep(ctx, 250*time.Millisecond); err != nil {
				return err
			}
			restarts, _ := m.Restarts(ctx, kubelet)
			unit, _ := m.Inspect(ctx, kubelet)
			// Until kubeadm has written its config, a crash is how the kubelet waits.
			configured := j.Kubeadm == nil || j.exists(kubeletConfig)
			if configured && (restarts > restartsBefore || unit.Active == "failed") {
				crashes++
			}
			restartsBefore = restarts
		}
		failure = kubeletFailure(j.Journal(ctx, kubelet))
		return nil
	})
	return failure
}

func kubeletFailure(journal string) error {
	cause := errors.New("its journal does not say why")
	for line := range strings.Lines(journal) {
		if _, why, ok := strings.Cut(line, `"command failed" err=`); ok {
			cause = errors.New(strings.Trim(why, "\"\n"))
		} else if why, ok := strings.CutPrefix(line, "Error: "); ok {
			cause = errors.New(strings.TrimSpace(why))
		}
	}
	return bootstrap.Failf(bootstrap.KubeletCrashing, "the kubelet keeps crashing: %w", cause).WithStderr(journal)
}
