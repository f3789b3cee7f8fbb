package report

import (
	"context"
	"encoding/json"
	"sync"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/bucket"
)

// s3Status keeps each instance's Status in an object of its own.
type s3Status struct {
	prefix string
	env    Env

	mu     sync.Mutex
	client *bucket.Client
}

func (s *s3Status) Send(ctx context.Context, status bootstrap.Status) error {
	body, err := json.Marshal(status)
	if err != nil || status.InstanceID == "" {
		return err
	}
	return s.put(ctx, status.InstanceID+".json", "application/json", body)
}

func (s *s3Status) put(ctx context.Context, name, contentType string, body []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client == nil {
		cfg, err := s.env.Machine.AWS(ctx)
		if err != nil {
			return err
		}
		if s.client, err = bucket.NewClient(cfg); err != nil {
			return err
		}
	}
	return s.client.Put(ctx, bucket.Join(s.prefix, name), contentType, body)
}
