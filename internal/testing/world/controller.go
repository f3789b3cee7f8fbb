package world

import (
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/nodeboot/nodeboot/bootstrap"
)

// WebhookSecret is the secret with which a Controller checks signatures.
const WebhookSecret = "whsec_bm9kZWJvb3QtZGVtby1zZWNyZXQtMDEyMzQ1Njc="

// Controller receives webhooks. It refuses one whose signature is wrong.
type Controller struct {
	mu      sync.Mutex
	reports []Report
}

// Report is one webhook.
type Report struct {
	bootstrap.Status
	Body   []byte
	Signed bool
	At     time.Time
}

func (c *Controller) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	report := Report{At: time.Now(), Signed: r.Header.Get("Webhook-Signature") != ""}
	report.Body, _ = io.ReadAll(r.Body)
	verifier, _ := standardwebhooks.NewWebhook(WebhookSecret)
	if report.Signed && verifier.Verify(report.Body, r.Header) != nil {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	if json.Unmarshal(report.Body, &report.Status) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.reports = append(c.reports, report)
	w.WriteHeader(http.StatusNoContent)
}

// Reports returns all that arrived, in order.
func (c *Controller) Reports() []Report {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.reports)
}

// Latest returns the report with the highest sequence, of one instance or with "" of any.
// It is empty if there is none.
func (c *Controller) Latest(instance string) Report {
	reports := c.Reports()
	if instance != "" {
		reports = slices.DeleteFunc(reports, func(r Report) bool { return r.InstanceID != instance })
	}
	if len(reports) == 0 {
		return Report{}
	}
	return slices.MaxFunc(reports, func(a, b Report) int { return cmp.Compare(a.Sequence, b.Sequence) })
}
