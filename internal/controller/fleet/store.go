// Package fleet is the controller's view of nodes: it waits for one, or summarizes them all.
package fleet

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/bucket"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// A node may write anything. These are well above what a Status with the most steps has.
const (
	maxStatus = 2 << 20
	maxSteps  = 5000
	// maxValues bounds the memory that decoding takes, which a short text can make large.
	maxValues = 50_000
)

const (
	readers = 32
	// readTimeout is how long the read of one object is retried.
	readTimeout = 10 * time.Second
)

// ErrNotAStatus is wrapped by the error for an object that was read, and is of no use.
var ErrNotAStatus = errors.New("it is not a Status")

// Store is a prefix under which the s3 reporter keeps each instance's Status.
type Store struct {
	Client *bucket.Client
	Prefix string
}

func (s Store) location(instanceID string) string { return bucket.Join(s.Prefix, instanceID+".json") }

// Instance reads an instance's Status.
func (s Store) Instance(ctx context.Context, instanceID string) (bootstrap.Status, error) {
	status, err := retry.Value(ctx, readTimeout, func() (*bootstrap.Status, error) {
		return s.readInstance(ctx, instanceID)
	})
	if err != nil {
		return bootstrap.Status{}, fmt.Errorf("%s: %w", s.location(instanceID), err)
	}
	if status == nil {
		return bootstrap.Status{}, fmt.Errorf("there is no %s: check the prefix and the id", s.location(instanceID))
	}
	return *status, nil
}

// Bundle copies the archive that an instance has uploaded with its last failure.
func (s Store) Bundle(ctx context.Context, instanceID string, to io.Writer) error {
	location := bucket.Join(s.Prefix, instanceID+".tar.gz")
	object, err := retry.Value(ctx, readTimeout, func() (io.ReadCloser, error) {
		object, err := s.Client.Open(ctx, location)
		if err != nil {
			return nil, err
		}
		return object.Body, nil
	})
	if bucket.IsMissing(err) {
		return fmt.Errorf("there is no %s: a node uploads one only when it or its update fails", location)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", location, err)
	}
	defer object.Close()
	_, err = io.Copy(to, object)
	return err
}

// readInstance makes one attempt to read an instance's Status. It returns nil if there is none yet.
func (s Store) readInstance(ctx context.Context, instanceID string) (*bootstrap.Status, error) {
	status, err := s.read(ctx, s.location(instanceID))
	switch {
	case bucket.IsMissing(err):
		return nil, nil
	case err != nil:
		return nil, err
	case status.InstanceID != "" && status.InstanceID != instanceID:
		return nil, fmt.Errorf("it is the Status of another instance, %.40q", status.InstanceID)
	}
	return &status, nil
}

// read makes one attempt to read the Status at an s3:// URL.
func (s Store) read(ctx context.Context, location string) (status bootstrap.Status, err error) {
	text, _, err := s.Client.Read(ctx, location, maxStatus)
	if errors.Is(err, bucket.ErrTooLarge) || bytes.Count(text, []byte(",")) > maxValues {
		return status, fmt.Errorf("%w: %w", ErrNotAStatus, bucket.ErrTooLarge)
	}
	if err != nil {
		return status, err
	}
	if err := json.Unmarshal(text, &status); err != nil {
		return bootstrap.Status{}, fmt.Errorf("%w: %w", ErrNotAStatus, err)
	}
	if len(status.Steps) > maxSteps {
		return bootstrap.Status{}, fmt.Errorf("%w: it has %d steps", ErrNotAStatus, len(status.Steps))
	}
	if status.State == "" {
		return status, ErrNotAStatus
	}
	return status, nil
}

// Reading is one object under the prefix.
type Reading struct {
	bucket.Object
	Status bootstrap.Status
	Err    error
}

// Scan lists the prefix, and reads the objects that are wanted. It calls wanted and visit one at a time.
func (s Store) Scan(ctx context.Context, wanted func(bucket.Object) bool, visit func(Reading)) error {
	var (
		mu      sync.Mutex
		workers errgroup.Group
	)
	workers.SetLimit(readers)
	read := func(object bucket.Object) error {
		status, err := retry.Value(ctx, readTimeout, func() (bootstrap.Status, error) { return s.read(ctx, object.Location) })
		mu.Lock()
		defer mu.Unlock()
		if !bucket.IsMissing(err) { // as when it has just expired
			visit(Reading{object, status, err})
		}
		return nil
	}
	err := s.Client.List(ctx, bucket.Join(s.Prefix, ""), func(object bucket.Object) {
		mu.Lock()
		isWanted := strings.HasSuffix(object.Location, ".json") && wanted(object)
		mu.Unlock()
		if isWanted {
			workers.Go(func() error { return read(object) })
		}
	})
	_ = workers.Wait() // each Reading has its own error
	if err != nil {
		return fmt.Errorf("list %s: %w", s.Prefix, err)
	}
	return context.Cause(ctx)
}
