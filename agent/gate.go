package agent

import (
	"context"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/node/join"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

const (
	gateTimeout = 20 * time.Second
	gatePoll    = 100 * time.Millisecond
)

// MayStart is the ExecCondition of the units that start a kubelet, "kubelet" and "nodeadm".
// Where it cannot tell, it lets the unit start, so that it never strands a working node.
//
// Deprecated: Only nodeboot's own units need it. They call nodeboot may-start.
func MayStart(ctx context.Context, options Options, unit string) (bool, error) {
	sys, _, err := options.open(ctx)
	if err != nil {
		return true, err
	}
	if unit != "kubelet" {
		return nodeadmMayStart(ctx, sys.Root), nil
	}
	ctx, cancel := context.WithTimeout(ctx, gateTimeout)
	defer cancel()
	facts, err := sys.Metadata.Facts(ctx)
	if err != nil {
		return true, err
	}
	return !join.Foreign(sys.Root, facts.ID), nil
}

// nodeadmMayStart waits for the end of the config phase, which decides whether nodeboot starts nodeadm itself.
func nodeadmMayStart(ctx context.Context, root layout.Root) bool {
	for {
		seen, _ := Observe(string(root))
		pastConfig := !seen.EarlierBoot && seen.Phase != "" && seen.Phase != "config"
		switch {
		case seen.Settled() && seen.State == bootstrap.Failed && seen.Phase == "config":
			return false // a config that could not be read may have had join.eks
		case seen.Settled() || pastConfig:
			return !join.NodeadmHeld(root)
		case !seen.Live && !runIsComing(ctx, root):
			return !join.NodeadmHeld(root)
		}
		if err := retry.Sleep(ctx, gatePoll); err != nil {
			return !join.NodeadmHeld(root)
		}
	}
}
