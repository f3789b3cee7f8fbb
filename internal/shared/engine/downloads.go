package engine

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodeboot/nodeboot/internal/shared/blocking"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

const (
	// maxDownloads bounds the files that are fetched at once in the background.
	maxDownloads = 16
	// downloadGrace is how long a cancelled download has to say what held it up.
	downloadGrace = 2 * time.Second
)

// phase holds the downloads of the steps of one phase.
type phase struct {
	downloads []*download

	entered sync.Once
	err     error // set under entered
}

type download struct {
	step  Label
	fetch func(context.Context) error

	ended chan struct{}
	err   error // set before ended is closed
}

// prefetch starts all downloads in the background, those of earlier steps first.
func (e *Engine) prefetch(ctx context.Context, steps []Step) map[string]*phase {
	phases := map[string]*phase{}
	var all []*download
	for _, step := range steps {
		if step.Skip {
			continue
		}
		if phases[step.Phase] == nil {
			phases[step.Phase] = new(phase)
		}
		for _, fetch := range step.Downloads {
			d := &download{step: step.Label, fetch: fetch, ended: make(chan struct{})}
			all = append(all, d)
			phases[step.Phase].downloads = append(phases[step.Phase].downloads, d)
		}
	}
	e.background.Go(func() {
		var workers errgroup.Group
		workers.SetLimit(maxDownloads)
		for _, d := range all {
			workers.Go(func() error {
				defer close(d.ended)
				d.err = d.run(ctx)
				return nil
			})
		}
		_ = workers.Wait() // each download keeps its own error
	})
	return phases
}

func (d *download) run(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return blocking.Do(ctx, downloadGrace, func() error { return d.fetch(ctx) })
}

// await returns when all downloads are there, or when one has failed.
func (p *phase) await(ctx context.Context, stepsRan bool) error {
	group, waiting := errgroup.WithContext(ctx)
	group.SetLimit(4 * maxDownloads)
	for _, d := range p.downloads {
		endedEarly := d.hasEnded()
		group.Go(func() error {
			if !d.wait(ctx, waiting) {
				return nil
			}
			err := d.err
			// The steps that ran meanwhile may have made the source, or opened the way to it.
			worthRetrying := stepsRan && (endedEarly || !retry.IsTransient(err))
			if err != nil && worthRetrying && ctx.Err() == nil {
				err = d.run(waiting)
			}
			if err != nil {
				return &StepError{d.step, Downloading, fmt.Errorf("%s could not be downloaded: %w", d.step.Title, err)}
			}
			return nil
		})
	}
	return group.Wait()
}

// wait returns true when the download has ended, and false as soon as another one has failed.
func (d *download) wait(ctx, waiting context.Context) bool {
	select {
	case <-d.ended:
		return true
	case <-waiting.Done():
	}
	if ctx.Err() == nil {
		return false
	}
	<-d.ended // in a moment, with the error that held it up
	return true
}

func (d *download) hasEnded() bool {
	select {
	case <-d.ended:
		return true
	default:
		return false
	}
}
