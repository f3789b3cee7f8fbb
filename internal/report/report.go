// Package report tells controllers a node's Status: progress as it comes, and
// final states through a queue that outlives the process.
package report

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/redact"
)

// Reporter makes one attempt to deliver a Status, and ignores those that mean nothing to its receiver.
type Reporter interface {
	Send(ctx context.Context, status bootstrap.Status) error
}

// Target is a Reporter with the rules by which the Queue serves it.
type Target struct {
	Reporter
	// Name tells people and the queue which receiver this is. It holds no secret.
	Name string
	// identity tells apart receivers whose names are the same once they are redacted.
	identity string
	// patience is how long a final Status waits for a progress report that is
	// under way. It must be long where the receiver keeps whichever came last.
	patience time.Duration
}

// key is part of the format of the state: the queue finds what it owes a receiver by it.
func (t Target) key() string {
	sum := sha256.Sum256([]byte(t.identity))
	kind, _, _ := strings.Cut(t.Name, " ")
	return kind + "-" + hex.EncodeToString(sum[:8])
}

// Env is what reporters need of the node.
type Env struct {
	HTTP *http.Client
	// Reveal reads the secrets in a value, afresh each time.
	Reveal func(context.Context, config.Text) (string, error)
}

// Targets returns the receivers that a config names.
func Targets(reporters []config.Reporter, env Env) []Target {
	var targets []Target
	for _, r := range reporters {
		if r.Webhook != nil && r.Webhook.URL != "" {
			targets = append(targets, Target{
				Reporter: webhook{*r.Webhook, env}, Name: "webhook " + redact.URL(r.Webhook.URL.String()),
				identity: r.Webhook.URL.String(), patience: 50 * time.Millisecond,
			})
		}
	}
	return targets
}
