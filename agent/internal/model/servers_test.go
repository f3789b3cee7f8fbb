package model

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/agent/internal/loader"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/node/report"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
)

// canary starts the value of every secret.
const canary = "CANARY"

var (
	errNoMetadata = bootstrap.Failf(bootstrap.MetadataUnavailable, "the metadata service is down")
	errNotFound   = bootstrap.Failf(bootstrap.DownloadNotFound, "there is no such object")
)

// servers are the metadata service, the object store and the store of secrets.
type servers struct{ *process }

func (s servers) world() (w world) {
	s.look(func(m *machine) { w = m.world })
	return w
}

func (s servers) Facts(context.Context) (cloud.Facts, error) {
	if s.world().metadataDown {
		return cloud.Facts{}, errNoMetadata
	}
	return cloud.Facts{ID: "i-model", Name: "i-model"}, nil
}

func (servers) Assume(cloud.Facts)                              {}
func (servers) Tag(context.Context, string) (string, error)     { return "", cloud.ErrAbsent }
func (servers) LifecycleTarget(context.Context) (string, error) { return "", nil }

func (servers) Notices(context.Context) ([]cloud.Notice, error) { return nil, nil }

func (servers) CustomData(context.Context) ([]byte, error) { return nil, nil }

func (s servers) UserData(context.Context) ([]byte, error) {
	s.look(func(m *machine) { m.loads++ })
	if s.world().metadataDown {
		return nil, errNoMetadata
	}
	return []byte(s.world().config.userData()), nil
}

func (s servers) Document(_ context.Context, r fetch.Request, _ int64, _ fetch.Document) (fetch.Document, error) {
	if r.Source != includeURL {
		return fetch.Document{}, errNotFound
	}
	text := s.world().config.include()
	return fetch.Document{Body: []byte(text), ETag: s.world().config.digest}, nil
}

func (servers) Size(context.Context, fetch.Request) (int64, error) { return -1, nil }

func (s servers) File(ctx context.Context, r fetch.Request, path string) error {
	s.look(func(m *machine) { m.downloads++ })
	content, exists := objects[r.Source]
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case !exists || s.world().downloadsFail:
		return errNotFound
	case r.MaxSize > 0 && r.Source == largeArchive:
		return fetch.ErrTooLarge
	case r.Scratch:
		return processDisk(s).Write(path, []byte(content), 0o600)
	}
	return processDisk(s).WriteSync(path, []byte(content), 0o600)
}

// largeArchive is streamed.
const largeArchive = "s3://boot/two.tar"

func (s servers) Stream(_ context.Context, r fetch.Request, _ string, consume func(io.Reader) error) error {
	s.look(func(m *machine) { m.downloads++ })
	if s.world().downloadsFail {
		return errNotFound
	}
	return consume(strings.NewReader(objects[r.Source]))
}

func (servers) Checkout(context.Context, fetch.Request, string) (string, error) {
	return "", errors.ErrUnsupported
}

// readSecret returns the canary, the secret's name and its rotation. The secret for scripts is never rotated.
func (s servers) readSecret(_ context.Context, secret config.Secret) (string, error) {
	switch _, name := secret.Split(); name {
	case "/missing":
		return "", bootstrap.Failf(bootstrap.SecretUnavailable, "there is no such secret")
	case "/for-scripts":
		return canary + name, nil
	default:
		return fmt.Sprintf("%s%s#%d.", canary, name, s.world().rotation), nil
	}
}

// withoutRotation cuts the rotation off a file that ends in a secret.
func withoutRotation(content string) string {
	content, _, _ = strings.Cut(content, "#")
	return content
}

// receivers are a webhook and an object store.
type receivers struct{ *process }

func (r receivers) targets(s *loader.Snapshot, _ func(context.Context, io.Writer) error) []report.Target {
	if len(s.Config.Report) == 0 {
		return nil
	}
	return []report.Target{
		{Reporter: reporter(r.toWebhook), Name: "webhook", Identity: "webhook", ProgressWait: time.Millisecond},
		{Reporter: reporter(r.toStore), Name: "s3", Identity: "s3", ProgressWait: time.Second, Overwrites: true},
	}
}

type reporter func(context.Context, bootstrap.Status) error

func (r reporter) Send(ctx context.Context, status bootstrap.Status) error { return r(ctx, status) }
func (reporter) Reach(context.Context) error                               { return nil }

// receive passes a report to keep, unless the receivers are down.
func (r receivers) receive(status bootstrap.Status, keep func(*machine)) (err error) {
	body, _ := json.Marshal(status)
	r.act(func(m *machine) {
		if m.world.reportersDown {
			err = errors.New("the receiver is down")
			return
		}
		m.said = append(m.said, string(body))
		keep(m)
	})
	return err
}

func (r receivers) toWebhook(_ context.Context, status bootstrap.Status) error {
	return r.receive(status, func(m *machine) {
		if status.Sequence > m.highest.Sequence {
			m.highest = status
		}
	})
}

func (r receivers) toStore(ctx context.Context, status bootstrap.Status) error {
	inProgress := status.State == bootstrap.Running || status.Update != nil && status.Update.State == "running"
	if !inProgress || !servers(r).world().latePuts {
		return r.receive(status, func(m *machine) { m.latest = status })
	}
	err := r.receive(status, func(m *machine) {
		time.AfterFunc(30*time.Second, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			m.latest = status
		})
	})
	if err != nil {
		return err
	}
	<-ctx.Done()
	return ctx.Err()
}
