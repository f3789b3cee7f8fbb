package secrets

import (
	"context"
	"sync"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
)

// cacheFor spares Parameter Store, which by default gives a whole account 40 reads a second.
const cacheFor = time.Minute

// Cache keeps the secrets of remote stores in memory for a minute.
type Cache struct {
	Source func(context.Context, config.Secret) (string, error)

	mu     sync.Mutex
	values map[config.Secret]cached
}

type cached struct {
	value string
	read  time.Time
}

// Read returns a secret that is at most a minute old.
func (c *Cache) Read(ctx context.Context, secret config.Secret) (string, error) {
	if store, _ := secret.Split(); store == "file" {
		return c.Source(ctx, secret)
	}
	c.mu.Lock()
	known, found := c.values[secret]
	c.mu.Unlock()
	if found && time.Since(known.read) < cacheFor {
		return known.value, nil
	}
	return c.Refresh(ctx, secret)
}

// Refresh reads a secret from its store, and keeps it for the next Read.
func (c *Cache) Refresh(ctx context.Context, secret config.Secret) (string, error) {
	value, err := c.Source(ctx, secret)
	if err != nil {
		return "", err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.values == nil {
		c.values = map[config.Secret]cached{}
	}
	c.values[secret] = cached{value: value, read: time.Now()}
	return value, nil
}
