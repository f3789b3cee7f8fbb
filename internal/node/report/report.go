// Package report tells controllers a node's Status: progress as it comes, and
// final states through a queue that outlives the process.
package report

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"net/http"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// Reporter makes one attempt to deliver a Status, and ignores those that mean nothing to its receiver.
type Reporter interface {
	Send(ctx context.Context, status bootstrap.Status) error
	// Reach finds out whether the receiver answers, and changes nothing there.
	Reach(ctx context.Context) error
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
	// finalOnly spares the receiver all progress. firstOutcome also spares it
	// everything but the ready or failed with which the first bootstrap ends.
	finalOnly, firstOutcome bool
	// occasion, if set, names what an outcome is the answer to. The receiver gets one answer to each in a row.
	occasion func(context.Context, bootstrap.Status) (string, error)
	// last is for a receiver that may end the machine.
	last bool
}

// key is part of the format of the state: the queue finds what it owes a receiver by it.
func (t Target) key() string {
	sum := sha256.Sum256([]byte(t.identity))
	kind, _, _ := strings.Cut(t.Name, " ")
	return kind + "-" + hex.EncodeToString(sum[:8])
}

// Env is what reporters need of the node.
type Env struct {
	HTTP    *http.Client
	Machine *cloud.Machine
	Root    layout.Root
	// Collect writes the evidence for a failure, as a tar.gz.
	Collect func(context.Context, io.Writer) error
	// Reveal reads the secrets in a value, afresh each time.
	Reveal func(context.Context, config.Text) (string, error)
}

// overwriting is the patience for a receiver that keeps whichever report came last.
const overwriting = 3 * time.Second

// Targets returns the receivers that a config names. That of an invalid config may name none, or half of one.
func Targets(reporters []config.Reporter, env Env) []Target {
	var targets []Target
	add := func(kind, where string, target Target) {
		if target.Name, target.identity = kind+" "+redact.URL(where), where; where != "" {
			targets = append(targets, target)
		}
	}
	for _, r := range reporters {
		switch {
		case r.Webhook != nil:
			add("webhook", r.Webhook.URL.String(), Target{Reporter: webhook{*r.Webhook, env}, patience: 50 * time.Millisecond})
		case r.S3 != nil:
			add("s3", r.S3.URL, Target{Reporter: &s3Status{prefix: r.S3.URL, env: env}, patience: overwriting})
		case r.CloudFormation != nil:
			c := *r.CloudFormation
			add("cloudformation", c.Handle.String()+path.Join(c.Stack, c.Resource), Target{
				Reporter: &stackSignal{CloudFormation: c, env: env}, finalOnly: true, firstOutcome: true,
				occasion: func(context.Context, bootstrap.Status) (string, error) { return "instance", nil },
			})
		case r.AutoScaling != nil:
			hook := &lifecycleHook{AutoScaling: *r.AutoScaling, env: env}
			add("autoscaling", path.Join(hook.Group, hook.Hook), Target{Reporter: hook, occasion: hook.occasion, last: true})
		case r.CloudPipeline != nil:
			add("cloudPipeline", "run "+r.CloudPipeline.RunID, Target{Reporter: &pipelineLog{CloudPipeline: *r.CloudPipeline, env: env}, patience: overwriting})
		case r.Port != nil && r.Port.Port != 0:
			port := strconv.Itoa(r.Port.Port)
			add("port", port, Target{Reporter: openPort{port, env.Root}, finalOnly: true})
		}
	}
	return targets
}

// Func returns a Target for a receiver that keeps whichever Status came last.
func Func(name string, send func(context.Context, bootstrap.Status) error) Target {
	return Target{Reporter: sendFunc(send), Name: name, identity: name, patience: overwriting}
}

type sendFunc func(context.Context, bootstrap.Status) error

func (f sendFunc) Send(ctx context.Context, status bootstrap.Status) error { return f(ctx, status) }

func (sendFunc) Reach(context.Context) error { return nil }

// answered drops a refusal, which shows that the receiver is there.
func answered(err error) error {
	if retry.Status(err) != 0 && !retry.IsTransient(err) && bootstrap.AsFailure(err, "").Reason == "" {
		return nil
	}
	return err
}
