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
	// lastWordGrace is how long a failure that was learned elsewhere waits for the Status, which alone has the stderr.
	lastWordGrace = time.Second
)

// Waiter waits for one instance's word. It needs a Store, a Cluster, or both.
type Waiter struct {
	Store   *Store
	Cluster *kube.Client
	// Labels and Untaint are applied to the Node once it is bootstrapped.
	Labels  map[string]string
	Untaint []string
	// AwaitEnd returns an error once the instance is dead, and nil when ctx ends.
	AwaitEnd func(ctx context.Context, instanceID string) error
	// Note tells of progress.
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

// news is what one source has learned. With neither a Status nor a Sighting, it is an error.
type news struct {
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
	inbox := make(chan news)
	tell := func(n news) {
		select {
		case inbox <- n:
		case <-listening.Done():
		}
	}
	sources.Go(func() { tell(news{err: w.AwaitEnd(listening, instanceID)}) })
	if w.Store != nil {
		sources.Go(func() { tell(news{err: w.poll(listening, instanceID, tell)}) })
	}
	if w.Cluster != nil {
		sources.Go(func() {
			tell(news{err: w.Cluster.AwaitInstance(listening, instanceID, func(s kube.Sighting) { tell(news{seen: &s}) })})
		})
	}
	outcome, err := w.listen(ctx, inbox, Outcome{InstanceID: instanceID})
	if err == nil && w.Cluster != nil && len(w.Labels)+len(w.Untaint) > 0 {
		if err = w.Cluster.Admit(ctx, outcome.NodeName, w.Labels, w.Untaint); err != nil {
			err = fmt.Errorf("label and untaint the Node %s: %w", outcome.NodeName, err)
		}
	}
	return outcome, err
}

func (w Waiter) listen(ctx context.Context, inbox <-chan news, o Outcome) (Outcome, error) {
	var (
		shown   string
		verdict error
		grace   <-chan time.Time
	)
	for {
		var n news
		select {
		case <-ctx.Done():
			return o, fmt.Errorf("%w; last heard: %s", context.Cause(ctx), cmp.Or(shown, "nothing"))
		case <-grace:
			return o, verdict
		case n = <-inbox:
		}
		line := shown
		if s := n.status; s != nil {
			step, _ := s.Current()
			line = strings.TrimSpace(fmt.Sprint(s.State, " ", cmp.Or(step.ID, s.Phase), " ", step.Name))
			o.NodeName, o.Address, o.State = cmp.Or(o.NodeName, s.NodeName), s.Address, s.State
			if s.State == bootstrap.Failed {
				o.Error = s.Error
				return o, ErrFailed
			}
		} else if s := n.seen; s != nil {
			if o.NodeName, o.Address, o.State = s.Node, cmp.Or(o.Address, s.Address), s.State; w.Store == nil {
				line = fmt.Sprint(s.State, ": ", s.Message)
			}
			if s.State == bootstrap.Failed {
				o.Error, n.err = &bootstrap.Event{Message: s.Message, Detail: bootstrap.Detail{Reason: s.Reason, Hint: s.Reason.Remedy()}}, ErrFailed
			}
		}
		if line != shown {
			w.Note(line)
		}
		switch shown = line; {
		case o.State == bootstrap.Ready && verdict == nil && (n.seen != nil || w.Cluster == nil):
			return o, nil
		case n.err == nil || verdict != nil || ctx.Err() != nil:
		case w.Store == nil:
			return o, n.err
		default:
			verdict, grace = n.err, time.After(lastWordGrace)
		}
	}
}

// poll reads the Status until ctx ends. It returns a fault that no waiting will mend.
func (w Waiter) poll(ctx context.Context, instanceID string, tell func(news)) error {
	location, warned := bucket.Join(w.Store.Prefix, instanceID+".json"), false
	for ; ctx.Err() == nil; _ = retry.Sleep(ctx, pollPause) {
		status, err := w.Store.read(ctx, location)
		switch code := retry.Status(err); {
		case err == nil:
			tell(news{status: &status})
		case retry.Code(err) == "NoSuchBucket" || bootstrap.AsFailure(err, "").Reason != "" && !retry.IsTransient(err):
			return fmt.Errorf("%s: %w", location, err)
		case code != http.StatusNotFound && !warned && ctx.Err() == nil:
			warned = true // without s3:ListBucket, 403 is also what "not yet" looks like
			w.Note(fmt.Sprintf("%s: %v; still trying", location, err))
		}
	}
	return nil
}
