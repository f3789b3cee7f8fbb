package report

import (
	"bytes"
	"context"
	"encoding/json"
	"sync"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/bucket"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// s3Status keeps each instance's Status in an object of its own, and beside it the evidence for a failure.
type s3Status struct {
	prefix string
	env    Env

	mu     sync.Mutex
	client *bucket.Client
}

func (s *s3Status) Send(ctx context.Context, status bootstrap.Status) error {
	if status.InstanceID == "" {
		return ErrNotSent
	}
	body, err := json.Marshal(status)
	if err != nil {
		return err
	}
	client, err := s.connect(ctx)
	if err != nil {
		return err
	}
	object := bucket.Join(s.prefix, status.InstanceID)
	if err := client.Put(ctx, object+".json", "application/json", body); err != nil {
		return err
	}
	updateHasFailed := status.Update != nil && status.Update.State == bootstrap.UpdateFailed && status.Update.Attempts > 0
	if status.Failure() == nil && !updateHasFailed {
		return nil
	}
	// The evidence comes second, so that a node which may not write does not collect it on every tick.
	var evidence bytes.Buffer
	if err := s.env.Collect(ctx, &evidence); err != nil {
		return err
	}
	// A policy may allow only the Status.
	return ignoreRefusal(client.Put(ctx, object+".tar.gz", "application/gzip", evidence.Bytes()))
}

func (s *s3Status) connect(ctx context.Context) (*bucket.Client, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	cfg, err := s.env.Machine.AWS(ctx)
	if err == nil && s.client == nil {
		s.client, err = bucket.NewClient(cfg)
	}
	return s.client, err
}

// Reach asks for an object that is not there. Whether we may write shows only by writing.
func (s *s3Status) Reach(ctx context.Context) error {
	client, err := s.connect(ctx)
	if err != nil {
		return err
	}
	name, key, _ := bucket.Parse(bucket.Join(s.prefix, "doctor"))
	object, err := client.Get(ctx, &s3.GetObjectInput{Bucket: &name, Key: &key})
	if err == nil {
		return object.Body.Close()
	}
	if retry.Code(err) == "NoSuchBucket" {
		return bootstrap.AsFailure(err, bootstrap.ConfigInvalid).WithHint("Check the bucket's name, or create it.")
	}
	return ignoreRefusal(err)
}
