// Package fleet is the controller's view of nodes: it waits for one, or summarizes them all.
package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/bucket"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// maxStatus is far more than a Status with the most steps takes. A node may write anything.
const maxStatus = 4 << 20

// Store is a prefix under which the s3 reporter keeps each instance's Status.
type Store struct {
	Client *bucket.Client
	Prefix string
}

func (s Store) location(instanceID string) string { return bucket.Join(s.Prefix, instanceID+".json") }

// readInstance makes one attempt to read an instance's Status. It returns nil if there is none yet.
func (s Store) readInstance(ctx context.Context, instanceID string) (*bootstrap.Status, error) {
	status, err := s.read(ctx, s.location(instanceID))
	switch {
	case retry.Status(err) == http.StatusNotFound && retry.Code(err) != "NoSuchBucket":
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
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	name, key, err := bucket.Parse(location)
	if err != nil {
		return status, err
	}
	object, err := s.Client.Get(ctx, &s3.GetObjectInput{Bucket: &name, Key: &key})
	if err != nil {
		return status, err
	}
	defer object.Body.Close()
	text, err := io.ReadAll(io.LimitReader(object.Body, maxStatus))
	if err != nil {
		return status, err
	}
	if err := json.Unmarshal(text, &status); err != nil {
		return status, fmt.Errorf("it is not a Status: %w", err)
	}
	if status.State == "" {
		return status, errors.New("it is not a Status")
	}
	return status, nil
}
