package report

import (
	"bytes"
	"context"
	"encoding/json"
	"sync"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/errgroup"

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
	// Both at once: the controller wants the Status now, and may end the machine as soon as it has it.
	var both errgroup.Group
	object := bucket.Join(s.prefix, status.InstanceID)
	both.Go(func() error { return client.Put(ctx, object+".json", "application/json", body) })
	if status.State == bootstrap.Failed {
		both.Go(func() error {
			var evidence bytes.Buffer
			if err := s.env.Collect(ctx, &evidence); err != nil {
				return err
			}
			// A policy may allow only the Status, whose retries must not end with this refusal.
			return ignoreRefusal(client.Put(ctx, object+".tar.gz", "application/gzip", evidence.Bytes()))
		})
	}
	return both.Wait()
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
