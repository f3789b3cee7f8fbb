package agent

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// maxDownloads bounds the files that are fetched at once.
const maxDownloads = 16

// download is a source that a step needs. Whatever is at path is complete and verified.
type download struct {
	source config.Source
	step   *step
	path   string

	ended chan struct{}
	err   error // set before ended is closed
}

func (n *node) downloadPath(s *step, i int) string {
	return n.root.Path(layout.Downloads, fmt.Sprintf("%s.%d", s.fingerprint, i))
}

func (n *node) dropDownloads(s *step) {
	for _, d := range s.needs {
		_ = os.Remove(d.path) // most are not there
	}
}

// settleDownloads makes all downloads durable, for a run that goes on after a reboot.
func (n *node) settleDownloads() {
	if dir, err := os.Open(n.root.Path(layout.Downloads)); err == nil {
		_, _ = unix.Syncfs(int(dir.Fd())), dir.Close() // the shutdown does the same
	}
}

// tidy removes the temporary files of a process that was killed, and after a power cut the downloads that were not synced.
func (n *node) tidy(steps []*step, powerCut bool) {
	for _, dir := range []string{layout.StateDir, layout.Downloads, layout.LogDir} {
		left, _ := filepath.Glob(n.root.Path(dir, ".*[0-9]"))
		for _, path := range left {
			if info, err := os.Stat(path); err == nil && info.ModTime().Before(n.born.Add(-time.Second)) {
				_ = os.Remove(path)
			}
		}
	}
	for _, s := range steps {
		if powerCut && !s.everyBoot {
			n.dropDownloads(s)
		}
	}
}

// prefetch starts all downloads in the background, those of earlier steps first.
func (n *node) prefetch(ctx context.Context, steps []*step) {
	var downloads []*download
	for _, s := range steps {
		for _, d := range s.needs {
			d.ended = make(chan struct{})
			downloads = append(downloads, d)
		}
	}
	n.background.Go(func() {
		var workers errgroup.Group
		workers.SetLimit(maxDownloads)
		for _, d := range downloads {
			workers.Go(func() error {
				defer close(d.ended)
				d.err = n.download(ctx, d)
				return nil
			})
		}
		_ = workers.Wait()
	})
}

// awaitDownloads returns when all that the steps need is there, or when one
// download has failed. If stepsRan, they may have made or opened the way to a
// source that failed in the background, so that one is tried again.
func (n *node) awaitDownloads(ctx context.Context, steps []*step, stepsRan bool) error {
	group, waiting := errgroup.WithContext(ctx)
	group.SetLimit(4 * maxDownloads)
	for _, s := range steps {
		for _, d := range s.needs {
			endedBefore := isClosed(d.ended)
			group.Go(func() error {
				select {
				case <-d.ended:
				case <-waiting.Done():
					if ctx.Err() == nil {
						return nil // another one has failed
					}
					<-d.ended // in a moment, with the fault that held it up
				}
				err := d.err
				if err != nil && stepsRan && ctx.Err() == nil && (endedBefore || !retry.IsTransient(err)) {
					err = n.download(waiting, d)
				}
				if err != nil {
					return stepError{fmt.Errorf("%s could not be downloaded: %w", s.title, err), s, "downloading"}
				}
				return nil
			})
		}
	}
	return group.Wait()
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// refreshDownloads fetches anew what a step needs on later boots. Where that fails, the old file stays.
func (n *node) refreshDownloads(ctx context.Context, s *step) {
	for _, d := range s.needs {
		if err := n.fetchFile(ctx, d); err != nil {
			n.warn(s, fmt.Sprintf("%s keeps its earlier download: %v", s.title, err))
		}
	}
}

func (n *node) download(ctx context.Context, d *download) error {
	if _, err := os.Stat(d.path); err == nil {
		return nil
	}
	return n.fetchFile(ctx, d)
}

func (n *node) fetchFile(ctx context.Context, d *download) error {
	req, err := n.request(ctx, d.source)
	if err != nil {
		return err
	}
	if n.options.Progress != nil {
		req.Progress = func(done, total int64) { n.options.Progress(d.step.id, done, total) }
		req.Progress(0, -1)
		defer n.options.Progress(d.step.id, 0, 0)
	}
	req.Scratch = !d.step.everyBoot // see tidy and settleDownloads
	began := time.Now()
	ctx = retry.WithNotice(ctx, func(err error) {
		n.log.Warn(fmt.Sprintf("retrying %s: %v", req.Source, err), "step", d.step.id)
	})
	if err := n.fetcher.File(ctx, req, d.path); err != nil {
		return err
	}
	event := n.stepEvent(d.step, "downloaded", "downloaded "+req.Source)
	event.Detail.Stage, event.Detail.DurationMS = "downloading", time.Since(began).Milliseconds()
	n.emit(event)
	return nil
}
