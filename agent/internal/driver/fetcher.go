package driver

import (
	"context"
	"fmt"
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/loader"
	"github.com/nodeboot/nodeboot/agent/internal/steps"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// fetcher gets the downloads of steps.
type fetcher struct {
	files    *workFiles
	snapshot *loader.Snapshot
	observer engine.Observer
	// present holds the names of the downloads that an earlier process has left, and that may be used.
	present map[string]bool
}

func (w *workFiles) fetcher(snapshot *loader.Snapshot, refetch bool) *fetcher {
	f := &fetcher{files: w, snapshot: snapshot, observer: w.session.observer, present: map[string]bool{}}
	if !refetch {
		for _, name := range w.list(layout.Downloads) {
			f.present[name] = true
		}
	}
	return f
}

// fetch implements steps.Fetch.
func (f *fetcher) fetch(ctx context.Context, step *steps.Step, index int) error {
	download := step.Downloads[index]
	name := step.DownloadName(index)
	if !f.present[name] && !step.EveryBoot {
		name += f.files.bootMark()
	}
	path := f.files.downloadPath(name)
	if !f.present[name] {
		if err := f.download(ctx, step, download, path); err != nil {
			return err
		}
	}
	download.Path = path
	return nil
}

// refreshUnused fetches anew what only later boots need. Where that fails, the earlier download stays.
func (f *fetcher) refreshUnused(ctx context.Context) {
	for _, step := range f.files.plan {
		if !step.EveryBoot || f.files.selection.Due[step.Key] {
			continue
		}
		for i := range step.Downloads {
			if err := f.fetch(ctx, step, i); err != nil {
				message := fmt.Sprintf("%s keeps its earlier download: %v", step.Title, err)
				f.observer.Observe(engine.Warning{Step: step.Label, Message: message})
			}
		}
	}
}

func (f *fetcher) download(ctx context.Context, step *steps.Step, download *steps.Download, path string) error {
	request, err := f.snapshot.Request(ctx, download.Source)
	if err != nil {
		return err
	}
	request.Accept = download.Accept
	request.Scratch = !step.EveryBoot
	request.Progress = func(done, total int64) {
		f.observer.Observe(engine.DownloadProgress{Step: step.Label, Done: done, Total: total})
	}
	request.Progress(0, -1)
	defer request.Progress(0, 0)
	ctx = retry.WithNotice(ctx, func(err error) {
		f.observer.Observe(engine.Retrying{Step: step.Label, Source: request.Source, Err: err})
	})
	began := time.Now()
	if err := f.snapshot.Fetcher.File(ctx, request, path); err != nil {
		return err
	}
	f.observer.Observe(engine.Downloaded{Step: step.Label, Source: request.Source, Duration: time.Since(began)})
	return nil
}
