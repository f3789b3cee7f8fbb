package report

import (
	"context"
	"net/http"
	"testing"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

// sendFunc is a Reporter that can only send.
type sendFunc func() error

func (f sendFunc) Send(context.Context, bootstrap.Status) error { return f() }
func (sendFunc) Reach(context.Context) error                    { return nil }

func TestARotationIsSeenThoughAnotherReporterSawItFirst(t *testing.T) {
	cached := "old"
	env := Env{
		Reveal:  func(context.Context, config.Text) (string, error) { return cached, nil },
		Refresh: func(context.Context, config.Text) (string, error) { return "new", nil },
	}
	send := sendFunc(func() error {
		if cached == "new" {
			return nil
		}
		cached = "new" // by the other reporter, while this request was under way
		return &transport.StatusError{Status: http.StatusUnauthorized}
	})
	reporter := withSecrets{Reporter: send, env: env, texts: []config.Text{"key"}}
	if err := reporter.Send(t.Context(), bootstrap.Status{State: bootstrap.Ready}); err != nil {
		t.Errorf("got %v, want it sent again with the new secret", err)
	}
}
