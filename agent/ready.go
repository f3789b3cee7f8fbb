package agent

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
	"github.com/nodeboot/nodeboot/systemd"
)

const (
	defaultReadyTimeout = 5 * time.Minute
	// probeTimeout bounds one try of an http check.
	probeTimeout = 5 * time.Second
)

// readySteps returns the waits of the ready phase. They share its timeout, and run on every boot.
func (n *node) readySteps() []*step {
	cfg := n.config()
	var steps []*step
	if n.nodeKubeconfig() != "" {
		steps = n.nodeSteps(cfg.Node.Name)
	}
	for _, check := range cfg.Ready.Checks {
		s := n.checkStep(check)
		s.identity, s.name, s.reason = check.Identity(), cmp.Or(check.Name, s.name), bootstrap.CheckFailed
		steps = append(steps, s)
	}
	timeout := cmp.Or(cfg.Ready.Timeout, defaultReadyTimeout)
	end := sync.OnceValue(func() time.Time { return time.Now().Add(timeout) })
	for _, s := range steps {
		wait := s.run
		s.everyBoot, s.run = true, func(ctx context.Context, a *attempt) error {
			return within(ctx, end(), bootstrap.Failf(s.reason, "ready.timeout of %v ran out", timeout),
				func(ctx context.Context) error { return wait(ctx, a) })
		}
	}
	return steps
}

func (n *node) nodeSteps(name string) []*step {
	wait := func(id, summary string, until func(context.Context, *kube.Client) error) *step {
		return &step{
			identity: id, name: id, summary: summary, reason: bootstrap.NodeNotReady,
			run: func(ctx context.Context, a *attempt) error { return n.asNode(a, until)(ctx) },
		}
	}
	return []*step{
		wait("node", "wait until the Node is Ready", func(ctx context.Context, client *kube.Client) error {
			return client.AwaitReady(ctx, name, n.root.BootID())
		}),
		wait("system-pods", "wait until its pods in kube-system are ready", func(ctx context.Context, client *kube.Client) error {
			var earlierBoot time.Time
			if last := n.journal.Run().Final; last != nil && last.BootID != n.root.BootID() {
				earlierBoot = last.Updated.Time
			}
			return client.AwaitSystemPods(ctx, name, earlierBoot)
		}),
	}
}

func (n *node) checkStep(check config.Check) *step {
	var (
		s   step
		try func(context.Context, *attempt) error
	)
	switch {
	case check.Pod != nil:
		return n.podStep(*check.Pod)
	case check.TCP != "":
		s.name, s.summary = "tcp", "wait until "+check.TCP+" accepts a connection"
		try = func(ctx context.Context, _ *attempt) error { return n.transport.Reach(ctx, check.TCP) }
	case check.HTTP != "":
		s.name, s.summary = "http", "wait until "+redact.URL(check.HTTP.String())+" answers"
		try = func(ctx context.Context, _ *attempt) error { return n.get(ctx, check.HTTP) }
	case check.Unit != "":
		s.name, s.summary = string(check.Unit), "wait until "+string(check.Unit)+" is active"
		try = func(ctx context.Context, a *attempt) error { return unitIsActive(ctx, a, string(check.Unit)) }
	default:
		script := config.Step{Run: check.Run}
		s.name, s.summary = "run", summarize(script)+", until it succeeds"
		try = func(ctx context.Context, a *attempt) error { return n.runScript(ctx, a, script) }
	}
	s.run = func(ctx context.Context, a *attempt) error {
		return retry.Poll(ctx, func() error { return try(ctx, a) })
	}
	return &s
}

func (n *node) get(ctx context.Context, location config.Text) error {
	url, err := n.reveal(ctx, location)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err == nil {
		_, err = transport.Call(&http.Client{Transport: n.transport, Timeout: probeTimeout}, req)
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
		return bootstrap.Failf(a.step.reason, "%s is %s (%s)", name, unit.Active, unit.Sub).WithStderr(runner.Journal(ctx, name))
	})
	if !runner.HasSystemd() {
		return retry.Permanent(err)
	}
	return err
}
