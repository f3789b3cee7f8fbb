package rollout

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/bucket"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

const (
	// retryTimeout is how long a store that does not answer is tried.
	retryTimeout = 15 * time.Second
	yamlType     = "application/yaml"
)

// errCrossed says that somebody else has written the channel since it was read.
var errCrossed = errors.New("somebody else has just changed it")

// Channel is the document that nodes include.
type Channel struct {
	Client *bucket.Client
	URL    string
	// Signing is nil for a channel without a signature.
	Signing *Signing
}

// version is the channel as it was read. It is zero if there is none.
type version struct {
	text   []byte
	etag   string
	record *Record
	// signed is set once its signature has been verified.
	signed time.Time
}

func (c Channel) get(ctx context.Context, location string) (v version, err error) {
	err = retry.Do(ctx, retryTimeout, func() (err error) {
		v.text, v.etag, err = c.Client.Read(ctx, location, config.MaxUserData)
		return err
	})
	if err != nil {
		return version{}, fmt.Errorf("read %s: %w", location, err)
	}
	return v, nil
}

func (c Channel) read(ctx context.Context) (version, error) {
	v, err := c.get(ctx, c.URL)
	if bucket.IsMissing(err) {
		return version{}, nil
	}
	v.record = recordIn(v.text)
	return v, err
}

// checkHasRollout is for a channel that must have had one.
func (c Channel) checkHasRollout(v version) error {
	switch {
	case v.etag == "":
		return fmt.Errorf("there is no %s", c.URL)
	case v.record == nil:
		return fmt.Errorf("%s has no rollout: a person has written or edited it", c.URL)
	}
	return nil
}

// write replaces one version of the channel, and no other.
func (c Channel) write(ctx context.Context, over version, record Record) error {
	text, err := c.document(record)
	if err != nil {
		return err
	}
	err = retry.Do(ctx, retryTimeout, func() error {
		ctx, cancel := context.WithTimeout(ctx, retryTimeout)
		defer cancel()
		return c.Client.Replace(ctx, c.URL, yamlType, text, over.etag)
	})
	if bucket.IsConflict(err) || bucket.IsMissing(err) {
		switch now, unread := c.read(ctx); {
		case bytes.Equal(now.text, text):
			return nil // our own request, whose reply was lost
		case unread == nil && now.etag != over.etag:
			err = errCrossed
		}
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", c.URL, err)
	}
	return nil
}

func (c Channel) document(record Record) ([]byte, error) {
	if c.Signing == nil {
		return record.document(), nil
	}
	return c.Signing.sign(c.URL, record.document())
}

// beside returns the URL of one of the channel's other objects.
func (c Channel) beside(name string) string { return c.URL + ".d/" + name }

func (c Channel) put(ctx context.Context, location, contentType string, text []byte) error {
	err := retry.Do(ctx, retryTimeout, func() error {
		ctx, cancel := context.WithTimeout(ctx, retryTimeout)
		defer cancel()
		return c.Client.Put(ctx, location, contentType, text)
	})
	if err != nil {
		return fmt.Errorf("write %s: %w", location, err)
	}
	return nil
}

// upload stores a config under its SHA-256.
func (c Channel) upload(ctx context.Context, text []byte) (Pinned, error) {
	pinned := Pinned{URL: c.beside(sumOf(text) + ".yaml"), SHA256: sumOf(text)}
	return pinned, c.put(ctx, pinned.URL, yamlType, text)
}

// download returns a config that was uploaded, if it is still whole.
func (c Channel) download(ctx context.Context, pinned Pinned) ([]byte, error) {
	v, err := c.get(ctx, pinned.URL)
	if bucket.IsMissing(err) || err == nil && sumOf(v.text) != pinned.SHA256 {
		err = fmt.Errorf("%s is missing or has been changed, so no node could go back to it. Upload it again. "+
			"Or delete %s: the next rollout start then gives all nodes its config at once", pinned.URL, c.URL)
	}
	return v.text, err
}

// saveExcused keeps the list out of the channel, which every node downloads.
func (c Channel) saveExcused(ctx context.Context, instanceIDs []string) (location string, err error) {
	if len(instanceIDs) == 0 {
		return "", nil
	}
	text, _ := json.Marshal(instanceIDs) // strings always encode
	location = c.beside(sumOf(text) + ".json")
	return location, c.put(ctx, location, "application/json", text)
}

func (c Channel) loadExcused(ctx context.Context, location string) (map[string]bool, error) {
	excused := map[string]bool{}
	if location == "" {
		return excused, nil
	}
	v, err := c.get(ctx, location)
	if err != nil {
		return nil, err
	}
	var instanceIDs []string
	if err := json.Unmarshal(v.text, &instanceIDs); err != nil {
		return nil, fmt.Errorf("%s: %w", location, err)
	}
	for _, id := range instanceIDs {
		excused[id] = true
	}
	return excused, nil
}
