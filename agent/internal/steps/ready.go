package steps

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/join"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
	"github.com/nodeboot/nodeboot/systemd"
)

const (
	defaultReadyTimeout = 5 * time.Minute
	// httpCheckTimeout bounds one try of an http check.
	httpCheckTimeout = 5 * time.Second
)

// readyKind waits until the node is ready, on every boot and after an update. Its steps share one timeout.
var readyKind = kind{steps: readySteps}

// wait is one thing that the ready phase waits for.
type wait struct {
	name     string
	summary  string
	identity string
	reason   bootstrap.Reason
	getsEnv  bool
	url      config.Text
	until    func(context.Context, *attempt) error
	recover  func(context.Context) error
	when     config.Conditional
}

func readySteps(env *Env) []*Step {
	var waits []wait
	if env.NodeKubeconfig() != "" {
		waits = nodeWaits(env)
	}
	for _, check := range env.Config.Ready.Checks {
		w := checkWait(env, check)
		w.name = cmp.Or(check.Name, w.name)
		w.identity = check.Identity()
		w.reason = bootstrap.CheckFailed
		w.getsEnv = check.Run != ""
		w.url = check.HTTP
		w.when = check.Conditional
		waits = append(waits, w)
	}
	timeout := cmp.Or(env.Config.Ready.Timeout, defaultReadyTimeout)
	end := sync.OnceValue(func() time.Time { return time.Now().Add(timeout) })
	var steps []*Step
	for _, w := range waits {
		steps = append(steps, applying(w.when, &Step{
			Label:     engine.Label{Phase: readyPhase, Name: w.name},
			Summary:   w.summary,
			EveryBoot: true,
			identity:  w.identity,
			reason:    w.reason,
			getsEnv:   w.getsEnv,
			reads:     map[string]config.Text{"its URL": w.url},
			recover:   w.recover,
			run: func(ctx context.Context, a *attempt) (engine.Result, error) {
				cause := bootstrap.Failf(w.reason, "ready.timeout of %v ran out", timeout)
				return done(engine.Within(ctx, end(), cause, func(ctx context.Context) error { return w.until(ctx, a) }))
			},
		}))
	}
	return steps
}

func nodeWaits(env *Env) []wait {
	onNode := func(name, summary string, until func(context.Context, *attempt) error) wait {
		return wait{name: name, summary: summary, identity: name, reason: bootstrap.NodeNotReady, until: until}
	}
	waits := []wait{onNode("node", "wait until the Node is Ready", awaitNode)}
	if pods := env.Config.Ready.SystemPods; pods.On() {
		summary := "wait until its pods in kube-system are ready"
		if pods.Selector != "" {
			summary += ", where " + pods.Selector
		}
		waits = append(waits, onNode("system-pods", summary, awaitSystemPods))
	}
	return waits
}

func awaitNode(ctx context.Context, a *attempt) error {
	return asNode(ctx, a, func(ctx context.Context, client *kube.Client, node string) error {
		if a.env.IsUpdate {
			if err := awaitLivingKubelet(ctx, a, client, node); err != nil {
				return err
			}
		}
		return client.AwaitReady(ctx, node, a.env.BootID)
	})
}

// awaitLivingKubelet looks for what an update may just have broken, and the Node would show only later.
func awaitLivingKubelet(ctx context.Context, a *attempt, client *kube.Client, node string) error {
	if err := kube.AwaitHeartbeat(ctx, client, node); err != nil {
		return err
	}
	if err := retry.Poll(ctx, func() error { return join.CheckRuntime(ctx, a.env.Root) }); err != nil {
		return err
	}
	return a.units().CheckUnit(ctx, "kubelet.service") // one that keeps crashing may renew its lease first
}

func awaitSystemPods(ctx context.Context, a *attempt) error {
	return asNode(ctx, a, func(ctx context.Context, client *kube.Client, node string) error {
		return client.AwaitSystemPods(ctx, node, a.env.Config.Ready.SystemPods.Selector, a.env.EarlierBoot)
	})
}

func checkWait(env *Env, check config.Check) wait {
	switch {
	case check.Pod != nil:
		return podWait(env, *check.Pod)
	case check.TCP != "":
		try := func(ctx context.Context, _ *attempt) error { return env.Transport.Reach(ctx, check.TCP) }
		return poll("tcp", "wait until "+check.TCP+" accepts a connection", try)
	case check.HTTP != "":
		try := func(ctx context.Context, _ *attempt) error { return get(ctx, env, check.HTTP) }
		return poll("http", "wait until "+redact.URL(check.HTTP.String())+" answers", try)
	case check.Unit != "":
		unit := string(check.Unit)
		try := func(ctx context.Context, a *attempt) error { return unitIsActive(ctx, a, unit) }
		return poll(unit, "wait until "+unit+" is active", try)
	}
	script := config.Step{Run: check.Run}
	try := func(ctx context.Context, a *attempt) error {
		_, err := runScript(ctx, a, script)
		return err
	}
	return poll("run", summarize(script)+", until it succeeds", try)
}

func poll(name, summary string, try func(context.Context, *attempt) error) wait {
	until := func(ctx context.Context, a *attempt) error {
		return retry.Poll(ctx, func() error { return try(ctx, a) })
	}
	return wait{name: name, summary: summary, until: until}
}

func podWait(env *Env, check config.PodCheck) wait {
	newProbe := func(note func(string)) (kube.Probe, error) {
		client, err := env.openCluster()
		return kube.Probe{PodCheck: check, Client: client, Node: env.nodeName(), Note: note}, err
	}
	return wait{
		name:    "pod",
		summary: "run a pod of " + check.Image + " on this node",
		until: func(ctx context.Context, a *attempt) error {
			probe, err := newProbe(a.note)
			if err != nil {
				return err
			}
			return probe.Run(ctx)
		},
		recover: func(ctx context.Context) error {
			probe, err := newProbe(nil)
			if err != nil {
				return err
			}
			return probe.Sweep(ctx)
		},
	}
}

func get(ctx context.Context, env *Env, location config.Text) error {
	url, err := env.Reveal(ctx, location)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err == nil {
		_, err = transport.Call(&http.Client{Transport: env.Transport, Timeout: httpCheckTimeout}, request)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", redact.URL(url), err)
	}
	return nil
}

func unitIsActive(ctx context.Context, a *attempt, name string) error {
	runner := a.runner(nil)
	err := runner.Systemd(ctx, func(m *systemd.Manager) error {
		unit, err := m.Inspect(ctx, name)
		switch {
		case err != nil || unit.Active == "active":
			return err
		case !unit.Exists:
			return fmt.Errorf("there is no unit %s", name)
		}
		return bootstrap.Failf(a.step.reason, "%s is %s (%s)", name, unit.Active, unit.Sub).
			WithStderr(runner.Journal(ctx, name))
	})
	if !runner.HasSystemd() {
		return retry.Permanent(err)
	}
	return err
}
