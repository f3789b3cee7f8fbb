package agent

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/images"
	"github.com/nodeboot/nodeboot/internal/node/join"
	"github.com/nodeboot/nodeboot/internal/node/program"
)

const (
	defaultPullTimeout = 10 * time.Minute
	maxPulls           = 4
)

func (n *node) unitSteps() []*step {
	var steps []*step
	for _, unit := range n.config().Services.Units {
		steps = append(steps, &step{
			identity: string(unit), name: string(unit), summary: "enable and start it", reason: bootstrap.UnitFailed,
			run: func(ctx context.Context, a *attempt) error { return a.host().StartUnit(ctx, string(unit)) },
		})
	}
	return steps
}

// imageSteps returns the step that starts the pulls before the join, and those that wait for each after it.
// After a crash in between, a step that waits starts the pulls itself.
func (n *node) imageSteps() (start, await []*step) {
	wanted := n.config().Services.Images
	if len(wanted) == 0 {
		return nil, nil
	}
	var once sync.Once
	results := make([]chan error, len(wanted))
	begin := func(ctx context.Context, _ *attempt) error {
		once.Do(func() {
			slots := make(chan struct{}, maxPulls)
			for i, image := range wanted {
				if results[i] = make(chan error, 1); !n.isDone(await[i]) {
					n.background.Go(func() {
						slots <- struct{}{}
						results[i] <- n.pull(ctx, image)
						<-slots
					})
				}
			}
		})
		return nil
	}
	for i, image := range wanted {
		await = append(await, &step{
			identity: image.Identity(), name: image.Image, summary: "wait for its pull", reason: bootstrap.ImagePullFailure,
			run: func(ctx context.Context, a *attempt) error {
				_ = begin(ctx, a)
				err := <-results[i]
				if err != nil && !image.Required && ctx.Err() == nil {
					n.warn(a.step, fmt.Sprintf("going on without %s: %v", image.Image, err))
					return nil
				}
				return err
			},
		})
	}
	summary := fmt.Sprintf("start to pull %d images in the background", len(wanted))
	return []*step{{identity: "images", name: "images", summary: summary, reason: bootstrap.ImagePullFailure, run: begin}}, await
}

func (n *node) pull(ctx context.Context, image config.Image) error {
	cfg, timeout := n.config(), cmp.Or(image.Timeout, defaultPullTimeout)
	password, err := n.reveal(ctx, image.Password)
	proxy, proxyErr := n.proxy(ctx)
	if err = cmp.Or(err, proxyErr); err != nil {
		return err
	}
	puller := images.Puller{Runner: program.Runner{Root: n.root}, Env: append(actions.BaseEnv(), proxy.Env()...), Docker: cfg.Services.Runtime == "docker"}
	if _, err := puller.Find("docker"); err == nil && cfg.Services.Runtime == "" && join.Kubeconfig(cfg.Join) == "" {
		puller.Docker = true
	}
	return within(ctx, time.Now().Add(timeout), bootstrap.Failf(bootstrap.ImagePullFailure, "its timeout of %v ran out", timeout),
		func(ctx context.Context) error { return puller.Pull(ctx, image.Image, image.Username, password) })
}
