package rollout

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/fleet"
	"github.com/nodeboot/nodeboot/internal/shared/bucket"
)

// goneAfter is well over the hour after which a living node writes its Status again.
const goneAfter = 90 * time.Minute

// node is a Status without its steps.
type node struct {
	bootstrap.Status
	// written is when the store took it.
	written time.Time
	cause   *fleet.Cause
}

func nodeOf(status bootstrap.Status, written time.Time) node {
	n := node{Status: status, written: written, cause: fleet.CauseOf(status)}
	n.Steps = nil
	n.After = nil
	return n
}

func (n node) isGone(now time.Time) bool { return now.Sub(n.written) > goneAfter }

func (n node) isLiving(now time.Time) bool { return !n.isGone(now) && !n.State.IsTornDown() }

// attempted returns the documents of its last update.
func (n node) attempted() []bootstrap.Document {
	if n.Update == nil {
		return nil
	}
	return n.Update.Documents
}

func (n node) follows(channel string) bool {
	isRefused := isRefusalOf(n.Failure(), channel)
	return n.Cohort != nil && (isRefused || hasSource(slices.Concat(n.Documents, n.attempted()), channel))
}

// isRefusalOf goes by the message, since a document that does not count is not among a node's documents.
func isRefusalOf(event *bootstrap.Event, channel string) bool {
	return event != nil && event.Detail.Reason == bootstrap.Untrusted && strings.Contains(event.Message, channel+" ")
}

func (n node) isWaiting() bool { return n.Update != nil && n.Update.State == bootstrap.UpdateWaiting }

// willTryAgain reports whether its update has failed in a way that says nothing of the config, and has attempts left.
func (n node) willTryAgain() bool {
	update := n.Update
	hasFailed := update != nil && update.State == bootstrap.UpdateFailed && update.Error != nil
	return hasFailed && update.RollbackError == nil && update.Attempts < bootstrap.MaxUpdateAttempts &&
		update.Error.Detail.Reason.IsTransient()
}

func hasSource(docs []bootstrap.Document, source string) bool {
	return slices.ContainsFunc(docs, func(doc bootstrap.Document) bool { return doc.Source == source })
}

// isUnwell reports whether a node has a failure that a new config would be blamed for.
func (n node) isUnwell() bool {
	hasFailedUpdate := n.Update != nil && n.Update.Attempts > 0 && n.Update.State == bootstrap.UpdateFailed
	return n.Failure() != nil || hasFailedUpdate
}

func has(docs []bootstrap.Document, digests ...string) bool {
	return slices.ContainsFunc(docs, func(doc bootstrap.Document) bool { return slices.Contains(digests, doc.Digest) })
}

// census keeps the nodes of a prefix current. It reads only the objects that have changed.
type census struct {
	store fleet.Store
	warn  func(string)

	etags map[string]string
	nodes map[string]node
}

func newCensus(store fleet.Store, warn func(string)) *census {
	return &census{store: store, warn: warn, etags: map[string]string{}, nodes: map[string]node{}}
}

// unreadError comes with the other nodes. The Status that could not be read may be the one with a failure.
type unreadError struct{ error }

func (c *census) take(ctx context.Context) ([]node, error) {
	listed := map[string]bool{}
	var unread error
	hasChanged := func(object bucket.Object) bool {
		listed[object.Location] = true
		if n, known := c.nodes[object.Location]; known && c.etags[object.Location] == object.ETag {
			n.written = object.Modified
			c.nodes[object.Location] = n
		}
		return object.ETag == "" || c.etags[object.Location] != object.ETag
	}
	err := c.store.Scan(ctx, hasChanged, func(read fleet.Reading) {
		switch {
		case errors.Is(read.Err, fleet.ErrNotAStatus):
			c.warn(fmt.Sprintf("warning: %s: %v", read.Location, read.Err))
			delete(c.nodes, read.Location)
		case read.Err != nil:
			unread = unreadError{fmt.Errorf("read %s: %w", read.Location, read.Err)}
			return
		default:
			c.nodes[read.Location] = nodeOf(read.Status, read.Modified)
		}
		c.etags[read.Location] = read.ETag
	})
	if err != nil {
		return nil, err
	}
	maps.DeleteFunc(c.nodes, func(location string, _ node) bool { return !listed[location] })
	maps.DeleteFunc(c.etags, func(location, _ string) bool { return !listed[location] })
	return slices.Collect(maps.Values(c.nodes)), unread
}
