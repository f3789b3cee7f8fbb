package steps

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/images"
	"github.com/nodeboot/nodeboot/internal/node/join"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
)

const (
	defaultPullTimeout = 10 * time.Minute
	maxPulls           = 4
)

// imageKind starts to pull images before the join, and waits for each after it.
var imageKind = kind{steps: imageSteps}

// pull is the pull of one image, and the step that waits for it.
type pull struct {
	image  config.Image
	step   *Step
	result chan error
}

// pulls start together, from whichever step comes first: after a crash, that is one that waits.
type pulls struct {
	all     []pull
	started sync.Once
	// joined is closed once the join is over.
	joined     chan struct{}
	markJoined func()
}

func newPulls() *pulls {
	g := &pulls{joined: make(chan struct{})}
	g.markJoined = sync.OnceFunc(func() { close(g.joined) })
	return g
}

func imageSteps(env *Env) []*Step {
	wanted := env.Config.Services.Images
	if len(wanted) == 0 {
		return nil
	}
	group := newPulls()
	count := len(config.Applying(wanted))
	steps := []*Step{{
		Label:    engine.Label{Phase: servicesPhase, Name: "images"},
		Summary:  fmt.Sprintf("start to pull %d images in the background", count),
		Skipped:  count == 0,
		identity: "images",
		reason:   bootstrap.ImagePullFailure,
		run: func(_ context.Context, a *attempt) (engine.Result, error) {
			group.start(a)
			return engine.Done, nil
		},
	}}
	for _, image := range wanted {
		p := pull{image: image, result: make(chan error, 1)}
		p.step = &Step{
			Label:     engine.Label{Phase: joinPhase, Name: image.Image},
			Summary:   "wait for its pull",
			identity:  image.Identity(),
			Keeps:     []state.Area{{Path: "/var/lib/containerd", Tree: true}, {Path: "/var/lib/docker", Tree: true}},
			reason:    bootstrap.ImagePullFailure,
			configKey: "services.images",
			run: func(ctx context.Context, a *attempt) (engine.Result, error) {
				group.markJoined()
				group.start(a)
				return done(p.await(ctx, a))
			},
		}
		group.all = append(group.all, p)
		steps = append(steps, applying(image.Conditional, p.step))
	}
	return steps
}

func (g *pulls) start(a *attempt) {
	g.started.Do(func() {
		slots := make(chan struct{}, maxPulls)
		for _, p := range g.all {
			if !p.step.due {
				continue
			}
			a.Background(func(ctx context.Context) {
				g.awaitRuntime(ctx, a.env)
				slots <- struct{}{}
				began := time.Now()
				err := pullImage(ctx, a.env, p.image)
				if err == nil {
					a.Emit(engine.Downloaded{Step: p.step.Label, Source: p.image.Image, Duration: time.Since(began)})
				}
				p.result <- err
				<-slots
			})
		}
	})
}

// awaitRuntime holds a pull back on EKS, where the join configures containerd and starts it.
func (g *pulls) awaitRuntime(ctx context.Context, env *Env) {
	if env.Config.Join == nil || env.Config.Join.EKS == nil {
		return
	}
	select {
	case <-g.joined:
	case <-ctx.Done():
	}
}

func (p pull) await(ctx context.Context, a *attempt) error {
	err := <-p.result
	if err == nil || p.image.Required || ctx.Err() != nil {
		return err
	}
	a.Emit(engine.Warning{Step: a.step.Label, Message: fmt.Sprintf("going on without %s: %v", p.image.Image, err)})
	return nil
}

func pullImage(ctx context.Context, env *Env, image config.Image) error {
	password, err := env.Reveal(ctx, image.Password)
	if err != nil {
		return err
	}
	proxy, err := env.Proxy(ctx)
	if err != nil {
		return err
	}
	puller := images.Puller{
		Runner: program.Runner{Root: env.Root},
		Env:    append(actions.BaseEnv(), proxy.Env()...),
		Docker: usesDocker(env),
	}
	timeout := cmp.Or(image.Timeout, defaultPullTimeout)
	cause := bootstrap.Failf(bootstrap.ImagePullFailure, "its timeout of %v ran out", timeout)
	return engine.Within(ctx, time.Now().Add(timeout), cause, func(ctx context.Context) error {
		if region := cloud.ECRRegion(image.Image); region != "" && image.Username == "" {
			return pullFromECR(ctx, env, puller, image.Image, region)
		}
		return puller.Pull(ctx, image.Image, image.Username, password)
	})
}

// pullFromECR also tries without the role's credentials, since the runtime may have a login or a helper of its own.
func pullFromECR(ctx context.Context, env *Env, puller images.Puller, image, region string) error {
	username, password, err := env.Machine.ECRLogin(ctx, region)
	if err != nil {
		err = errors.New("ecr:GetAuthorizationToken failed: " + err.Error()) // its reason is not the pull's
	} else {
		env.Redactor.Add(password)
		err = puller.Pull(ctx, image, username, password)
	}
	if err == nil || ctx.Err() != nil {
		return err
	}
	if plainErr := puller.Pull(ctx, image, "", ""); plainErr != nil {
		return fmt.Errorf("with the node's role: %w; without it: %w", err, plainErr)
	}
	return nil
}

func usesDocker(env *Env) bool {
	if runtime := env.Config.Services.Runtime; runtime != "" {
		return runtime == "docker"
	}
	_, err := program.Runner{Root: env.Root}.Find("docker")
	return err == nil && join.Kubeconfig(env.Config.Join) == ""
}
