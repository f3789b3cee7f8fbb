package agent

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/host"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

func (a *attempt) host() host.Host {
	return host.Host{Runner: a.runner(nil), Note: a.note}
}

// hostSteps prepare the machine. A swap disk is chosen before storage takes all
// unused ones; a swap file, like any other, may lie on that storage.
func (n *node) hostSteps() []*step {
	cfg := n.config().Host
	var steps []*step
	if cfg.Swap != nil && cfg.Swap.Device != "" {
		steps = append(steps, swapStep(*cfg.Swap))
	}
	for _, storage := range cfg.Storage {
		steps = append(steps, &step{
			identity: storage.Identity(), name: "storage " + string(storage.Mount), everyBoot: true,
			summary: fmt.Sprintf("mount %s as %s, formatting only blank disks", strings.Join(storage.Devices, " "), cmp.Or(storage.Filesystem, "ext4")),
			run: func(ctx context.Context, a *attempt) error {
				_, err := a.host().Mount(ctx, storage, n.journal.Run().Routine)
				return err
			},
		})
	}
	if cfg.Swap != nil && cfg.Swap.Device == "" {
		steps = append(steps, swapStep(*cfg.Swap))
	}
	for _, file := range cfg.Files {
		steps = append(steps, n.fileStep(file))
	}
	for _, registry := range cfg.Registries {
		steps = append(steps, registryStep(registry))
	}
	for _, s := range steps {
		s.reason = bootstrap.HostSetupFailed
	}
	return steps
}

func swapStep(swap config.Swap) *step {
	return &step{
		identity: swap.Identity(), name: "swap", summary: "swap to " + swap.Device + string(swap.File), everyBoot: true,
		run: func(ctx context.Context, a *attempt) error {
			_, err := a.host().Swap(ctx, swap)
			return err
		},
	}
}

func (n *node) fileStep(file config.File) *step {
	s := &step{identity: file.Identity(), name: string(file.Path), summary: "write it", updatable: true}
	if file.Source == "" {
		s.run = func(ctx context.Context, a *attempt) error {
			content, err := n.reveal(ctx, file.Content)
			if err != nil {
				return err
			}
			return a.host().WriteFile(file, strings.NewReader(content))
		}
		return s
	}
	if s.summary = "copy " + redact.URL(file.Source.String()); file.Unpack {
		s.summary = "unpack " + redact.URL(file.Source.String())
	}
	s.needs = []*download{{source: config.Source{Source: file.Source, SHA256: file.SHA256}}}
	s.run = func(ctx context.Context, a *attempt) error { return a.host().InstallFile(ctx, file, s.needs[0].path) }
	return s
}

func registryStep(registry config.Registry) *step {
	s := &step{identity: registry.Identity(), name: "registry " + registry.Host, summary: "give containerd and Docker its CA"}
	if registry.CA.Source != "" {
		s.needs = []*download{{source: config.Source{Source: registry.CA.Source, SHA256: registry.CA.SHA256}}}
	}
	s.run = func(_ context.Context, a *attempt) (err error) {
		text := []byte(registry.CA.Content)
		if len(s.needs) > 0 {
			if text, err = os.ReadFile(s.needs[0].path); err != nil {
				return err
			}
		}
		certificates, err := parseCertificates(registry.CA, text)
		if err != nil {
			return err
		}
		return a.host().TrustRegistry(registry.Host, certificates)
	}
	return s
}
