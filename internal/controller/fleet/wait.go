package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/bucket"
	"github.com/nodeboot/nodeboot/internal/shared/kube"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

const (
	pollPause = 250 * time.Millisecond
	// statusGrace is how long a failure that was learned elsewhere waits for the Status, which alone has the stderr.
	statusGrace = time.Second
)

// Waiter waits until one instance reports ready or failed. It needs a Store, a Cluster, or both.
type Waiter struct {
	Store   *Store
	Cluster *kube.Client
	// Labels and Untaint are applied to the Node once it is bootstrapped.
	Labels  map[string]string
	Untaint []string
	// AwaitEnd returns an error once the instance is dead, and nil when ctx ends.
	AwaitEnd func(ctx context.Context, instanceID string) error
	// Note reports progress.
	Note func(string)
}

// Outcome is what is known of a node when the wait ends.
type Outcome struct {
	InstanceID string           `json:"instance-id"`
	Address    string           `json:"address"`
	NodeName   string           `json:"node-name"`
	State      bootstrap.State  `json:"state"`
	Error      *bootstrap.Event `json:"error,omitempty"`
}

// ErrFailed says that the node has reported a failure, which is in the Outcome.
var ErrFailed = errors.New("the node has failed")

// ErrTimeout is wrapped by the cause with which a caller ends a wait that has taken too long.
var ErrTimeout = errors.New("the node was not ready")

// update is what one source has learned: a Status, a Sighting, or an error that ends the wait.
type update struct {
	status *bootstrap.Status
	seen   *kube.Sighting
	err    error
}

// Wait returns when the node is ready, and admitted to the cluster if there is one. Every other end is an error.
func (w Waiter) Wait(ctx context.Context, instanceID string) (Outcome, error) {
	var sources sync.WaitGroup
	defer sources.Wait()
	listening, stop := context.WithCancel(ctx)
	defer stop()
	updates := make(chan update)
	send := func(u update) {
		select {
		case updates <- u:
		case <-listening.Done():
		}
	}
	sources.Go(func() {
		err := w.AwaitEnd(listening, instanceID)
		send(update{err: err})
	})
	if w.Store != nil {
		sources.Go(func() {
			err := w.poll(listening, instanceID, send)
			send(update{err: err})
		})
	}
	if w.Cluster != nil {
		sources.Go(func() {
			err := w.Cluster.AwaitInstance(listening, instanceID, func(s kube.Sighting) { send(sightingUpdate(s)) })
			send(update{err: err})
		})
	}
	outcome, err := w.listen(ctx, updates, instanceID)
	if err != nil || w.Cluster == nil || len(w.Labels)+len(w.Untaint) == 0 {
		return outcome, err
	}
	if err := w.Cluster.Admit(ctx, outcome.NodeName, w.Labels, w.Untaint); err != nil {
		return outcome, fmt.Errorf("label and untaint the Node %s: %w", outcome.NodeName, err)
	}
	return outcome, nil
}

func sightingUpdate(s kube.Sighting) update {
	if s.State == bootstrap.Failed {
		return update{seen: &s, err: ErrFailed}
	}
	return update{seen: &s}
}

// listen collects updates until one ends the wait.
func (w Waiter) listen(ctx context.Context, updates <-chan update, instanceID string) (Outcome, error) {
	p := progress{outcome: Outcome{InstanceID: instanceID}, note: w.Note}
	var (
		pendingErr error // returned when grace fires, unless a failed Status comes first
		grace      <-chan time.Time
	)
	for {
		var u update
		select {
		case <-ctx.Done():
			return p.outcome, fmt.Errorf("%w; last status: %s", context.Cause(ctx), cmp.Or(p.shown, "none"))
		case <-grace:
			return p.outcome, pendingErr
		case u = <-updates:
		}
		p.apply(u, w.Store != nil)
		switch {
		case u.status != nil && u.status.State == bootstrap.Failed:
			return p.outcome, ErrFailed
		case pendingErr != nil:
			continue
		case p.outcome.State == bootstrap.Ready && w.confirms(u):
			return p.outcome, nil
		case u.err == nil || ctx.Err() != nil:
			continue
		case w.Store == nil:
			return p.outcome, u.err
		}
		pendingErr = u.err
		grace = time.After(statusGrace)
	}
}

// confirms reports whether an update is enough to call a node ready. With a cluster, only its Node is.
func (w Waiter) confirms(u update) bool { return w.Cluster == nil || u.seen != nil }

// progress is what is known of a node so far, and the last line that was shown about it.
type progress struct {
	outcome Outcome
	shown   string
	note    func(string)
}

// apply records an update. If there is a store, only its more detailed Statuses are shown.
func (p *progress) apply(u update, hasStore bool) {
	switch {
	case u.status != nil:
		p.applyStatus(*u.status)
	case u.seen != nil:
		p.applySighting(*u.seen)
		if !hasStore {
			p.show(fmt.Sprint(u.seen.State, ": ", u.seen.Message))
		}
	}
}

func (p *progress) applyStatus(s bootstrap.Status) {
	p.outcome.NodeName = cmp.Or(p.outcome.NodeName, s.NodeName)
	p.outcome.Address = s.Address
	p.outcome.State = s.State
	if s.State == bootstrap.Failed {
		p.outcome.Error = s.Error
		return
	}
	step, _ := s.Current()
	p.show(strings.TrimSpace(fmt.Sprint(s.State, " ", cmp.Or(step.ID, s.Phase), " ", step.Name)))
}

func (p *progress) applySighting(s kube.Sighting) {
	p.outcome.NodeName = s.Node
	p.outcome.Address = cmp.Or(p.outcome.Address, s.Address)
	p.outcome.State = s.State
	if s.State == bootstrap.Failed {
		p.outcome.Error = &bootstrap.Event{
			Message: s.Message,
			Detail:  bootstrap.Detail{Reason: s.Reason, Hint: s.Reason.Remedy()},
		}
	}
}

func (p *progress) show(line string) {
	if line != p.shown {
		p.note(line)
		p.shown = line
	}
}

// poll reads the Status until ctx ends, or until an error that a retry cannot fix.
func (w Waiter) poll(ctx context.Context, instanceID string, send func(update)) error {
	location := bucket.Join(w.Store.Prefix, instanceID+".json")
	warned := false
	for ctx.Err() == nil {
		status, err := w.Store.read(ctx, location)
		switch {
		case err == nil:
			send(update{status: &status})
		case isPermanent(err):
			return fmt.Errorf("%s: %w", location, err)
		case retry.Status(err) != http.StatusNotFound && !warned && ctx.Err() == nil:
			warned = true // without s3:ListBucket, 403 is also what "not yet" looks like
			w.Note(fmt.Sprintf("%s: %v; retrying", location, err))
		}
		_ = retry.Sleep(ctx, pollPause) // the loop checks ctx
	}
	return nil
}

// isPermanent recognises a missing bucket, and failures with a reason of their own, such as missing credentials.
func isPermanent(err error) bool {
	if retry.Code(err) == "NoSuchBucket" {
		return true
	}
	return bootstrap.AsFailure(err, "").Reason != "" && !retry.IsTransient(err)
}
