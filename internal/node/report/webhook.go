package report

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

// webhook posts the Status as JSON, by the Standard Webhooks specification.
type webhook struct {
	config.Webhook
	env Env
}

func (w webhook) Send(ctx context.Context, status bootstrap.Status) error {
	body, err := json.Marshal(status)
	if err != nil {
		return err
	}
	req, err := w.env.request(ctx, http.MethodPost, w.URL, body)
	if err != nil {
		return err
	}
	now := time.Now()
	sum := sha256.Sum256(body)
	id := fmt.Sprintf("msg_%x", sum[:16]) // the same on every retry
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Webhook-Id", id)
	req.Header.Set("Webhook-Timestamp", strconv.FormatInt(now.Unix(), 10))
	if w.Secret != "" {
		signature, err := w.sign(ctx, id, now, body)
		if err != nil {
			return err
		}
		req.Header.Set("Webhook-Signature", signature)
	}
	_, err = transport.Call(w.env.HTTP, req)
	return err
}

func (w webhook) sign(ctx context.Context, id string, now time.Time, body []byte) (string, error) {
	secret, err := w.env.Reveal(ctx, w.Secret)
	if err != nil {
		return "", err
	}
	signer, err := standardwebhooks.NewWebhook(secret)
	if err != nil {
		return "", errors.New("its secret is not whsec_ and a key in base64")
	}
	return signer.Sign(id, now, body)
}

// request starts a request to a URL that may hold secrets.
func (e Env) request(ctx context.Context, method string, location config.Text, body []byte) (*http.Request, error) {
	url, err := e.Reveal(ctx, location)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, errors.New("its URL is not valid") // the parser's error would quote it
	}
	return req, nil
}

func (w webhook) Reach(ctx context.Context) error { return w.env.reach(ctx, w.URL) }

// reach sends HEAD, to which any reply will do.
func (e Env) reach(ctx context.Context, location config.Text) error {
	req, err := e.request(ctx, http.MethodHead, location, nil)
	if err != nil {
		return err
	}
	_, err = transport.Call(e.HTTP, req)
	if retry.Status(err) == http.StatusNotImplemented {
		return nil
	}
	return ignoreRefusal(err)
}
