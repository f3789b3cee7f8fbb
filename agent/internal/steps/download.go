package steps

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/loader"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/shared/engine"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// Download is a source that a step needs.
type Download struct {
	Source config.Source
	// accept is as in fetch.Request.
	accept func(fetch.Preview) error
	// streamsPast, if set, is the size beyond which the step reads the source itself, as it works.
	streamsPast int64
	// Path is set before the step runs, unless it streams. The file there is complete and verified.
	Path string
}

func downloadOf(source config.Text, sha256 string, headers *config.Headers) *Download {
	return &Download{Source: config.Source{Source: source, SHA256: sha256, Headers: headers}}
}

// Save fetches the source to a path before its step runs, and sets Path.
// Of one that the step is going to stream, it only makes sure that it can be read.
func (d *Download) Save(
	ctx context.Context, snapshot *loader.Snapshot, step *Step, path string, emit func(engine.Event),
) error {
	err := d.transfer(ctx, snapshot, step, emit, func(ctx context.Context, request fetch.Request) error {
		request.Scratch = !step.EveryBoot
		request.Accept = d.accept
		request.MaxSize = d.streamsPast
		return snapshot.Fetcher.File(ctx, request, path)
	})
	if errors.Is(err, fetch.ErrTooLarge) {
		d.Path = ""
		return nil
	}
	d.Path = path
	return err
}

// transfer gives get the request for the source, and tells the observer how that goes.
func (d *Download) transfer(
	ctx context.Context, snapshot *loader.Snapshot, step *Step, emit func(engine.Event),
	get func(context.Context, fetch.Request) error,
) error {
	request, err := snapshot.Request(ctx, d.Source)
	if err != nil {
		return err
	}
	request.Progress = func(done, total int64) {
		emit(engine.DownloadProgress{Step: step.Label, Done: done, Total: total})
	}
	request.Progress(0, -1)
	defer request.Progress(0, 0)
	ctx = retry.WithNotice(ctx, func(err error) {
		emit(engine.Retrying{Step: step.Label, Source: request.Source, Err: err})
	})
	began := time.Now()
	if err := get(ctx, request); err != nil {
		return err
	}
	emit(engine.Downloaded{Step: step.Label, Source: request.Source, Duration: time.Since(began)})
	return nil
}

// located returns a source with its headers, as part of a resource's value.
func (d *Download) located(env *Env) string {
	text := env.located(d.Source.Source)
	headers := d.Source.Headers.All()
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		text += "\n" + name + ": " + env.located(headers[name])
	}
	return text
}
