package driver

import (
	"context"
	"fmt"

	"github.com/nodeboot/nodeboot/agent/internal/loader"
	"github.com/nodeboot/nodeboot/agent/internal/steps"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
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
	isUsable := f.present[name] && f.snapshot.CheckCopy(path, download.Source.SHA256) == nil
	if !isUsable {
		return download.Save(ctx, f.snapshot, step, path, f.observer.Observe)
	}
	download.Path = path
	return nil
}

// refreshUnused fetches anew what only later boots need. Where that fails, the earlier download stays.
func (f *fetcher) refreshUnused(ctx context.Context, rebootsFirst bool) {
	for _, step := range f.files.plan {
		if !step.EveryBoot || f.files.selection.Due[step.Key] && !rebootsFirst {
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
