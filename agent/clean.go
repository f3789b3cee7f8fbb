package agent

import (
	"context"
	"errors"
	"os"

	"github.com/nodeboot/nodeboot/internal/node/host"
	"github.com/nodeboot/nodeboot/internal/node/join"
	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/node/state"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

// Clean readies this machine for imaging: it removes the state, the logs, and
// all else that nodeboot made for this instance. It reads no state, so it also
// works where that is damaged. While a run is at work it returns ErrUnfinished.
func Clean(ctx context.Context, options Options) error {
	n, err := newNode(options)
	if err != nil {
		return err
	}
	defer n.close()
	if err := n.tryLock(); errors.Is(err, state.ErrLocked) {
		return errors.Join(err, ErrUnfinished)
	} else if err != nil {
		return err
	}
	if err := n.disown(ctx); err != nil {
		return err
	}
	return errors.Join(os.RemoveAll(n.root.Path(layout.LogDir)), os.RemoveAll(n.root.Path(layout.StateDir)))
}

// disown removes what nodeboot left outside its own directories for one instance alone.
func (n *node) disown(ctx context.Context) error {
	runner := program.Runner{Root: n.root}
	return errors.Join(join.Leave(ctx, runner), host.Host{Runner: runner}.Disown(ctx))
}
