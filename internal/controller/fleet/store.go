// Package fleet is the controller's view of nodes: it waits for one, or summarizes them all.
package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/bucket"
)

// maxStatus is far more than a Status with the most steps takes. A node may write anything.
const maxStatus = 4 << 20

// Store is a prefix under which the s3 reporter keeps each instance's Status.
type Store struct {
	Client *bucket.Client
	Prefix string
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
