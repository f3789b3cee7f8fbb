package engine

import (
	"context"
	"errors"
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

// batch holds downloads that are awaited together: those of a phase, or of one step that may fail.
type batch struct {
	downloads []*download
	// first, if set, is awaited before.
	first *batch

	awaited sync.Once
	failed  *StepError // set under awaited
}

type download struct {
	step  Label
	fetch func(context.Context) error

	ended chan struct{}
	err   error // set before ended is closed
}

// prefetch starts all downloads in the background, those of earlier steps first.
// It returns the batch that each step waits for, by its id.
func (e *Engine) prefetch(ctx context.Context, steps []Step) map[string]*batch {
	ofPhase := map[string]*batch{}
	ofStep := map[string]*batch{}
	var all []*download
	for _, step := range steps {
		if step.Skip {
			continue
		}
		if ofPhase[step.Phase] == nil {
			ofPhase[step.Phase] = new(batch)
		}
		ofStep[step.ID] = ofPhase[step.Phase]
		if step.MayFail {
			ofStep[step.ID] = &batch{first: ofPhase[step.Phase]}
		}
		for _, fetch := range step.Downloads {
			d := &download{step: step.Label, fetch: fetch, ended: make(chan struct{})}
			all = append(all, d)
			ofStep[step.ID].downloads = append(ofStep[step.ID].downloads, d)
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
	return ofStep
}

func (d *download) run(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return blocking.Do(ctx, downloadGrace, func() error { return d.fetch(ctx) })
}

// await returns when all downloads are there, or when one has failed.
func (b *batch) await(ctx context.Context, stepsRan bool) *StepError {
	b.awaited.Do(func() {
		if b.first != nil {
			b.failed = b.first.await(ctx, stepsRan)
		}
		if b.failed == nil {
			b.failed, _ = errors.AsType[*StepError](awaitAll(ctx, b.downloads, stepsRan))
		}
	})
	return b.failed
}

func awaitAll(ctx context.Context, downloads []*download, stepsRan bool) error {
	group, waiting := errgroup.WithContext(ctx)
	group.SetLimit(4 * maxDownloads)
	for _, d := range downloads {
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
