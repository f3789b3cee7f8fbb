package status

import (
	"context"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/agent/internal/state"
	"github.com/nodeboot/nodeboot/bootstrap"
)

const (
	// publishPause is the least time between two writes of the Status.
	publishPause = 100 * time.Millisecond
	// heartbeat is the most, so that a controller can tell a slow node from a dead one.
	heartbeat = 20 * time.Second
)

// Publish writes a first Status at once, so that nobody takes the last outcome for this run's.
// It then writes each change in the background, so that no step waits for that, until stop is called.
// report is given every Status that is written.
func (o *Observer) Publish(first bootstrap.Status, report func(bootstrap.Status)) (stop func()) {
	publish := func(status bootstrap.Status) {
		_ = o.options.Files.WriteStatus(status) // an error of the disk fails a step soon enough
		report(status)
	}
	publish(first)
	ctx, cancel := context.WithCancel(context.Background())
	var loop sync.WaitGroup
	loop.Go(func() { o.publishChanges(ctx, publish) })
	return func() {
		cancel()
		loop.Wait()
	}
}

func (o *Observer) publishChanges(ctx context.Context, publish func(bootstrap.Status)) {
	journal := o.options.Journal
	everySecond := time.NewTicker(time.Second)
	defer everySecond.Stop()
	published := time.Now()
	synced := time.Now()
	pause := time.After(publishPause)
	var changed <-chan struct{} // nil during a pause
	for {
		select {
		case <-ctx.Done():
			return
		case <-pause:
			changed = o.board.changed
		case <-changed:
			status := o.Status(journal.Record())
			_ = journal.Append(state.Change{}) // for the sequence
			publish(status)
			published = time.Now()
			pause = time.After(publishPause)
			changed = nil
		case <-everySecond.C:
			_ = journal.Append(state.Change{}) // for the running time, in case we are killed
			if time.Since(synced) >= heartbeat {
				synced = time.Now()
				go func() { _ = journal.AppendSync(state.Change{}) }() // a slow disk must not hold up the result
			}
			if time.Since(published) >= heartbeat {
				o.board.change(func() {})
			}
		}
	}
}
