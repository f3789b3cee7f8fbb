package config

import (
	"encoding/base64"
	"strings"
)

// Reporter is one receiver of the Status. At most one of its fields is set.
type Reporter struct {
	Webhook *Webhook `key:"webhook" doc:"POST the Status as JSON."`
}

func (r *Reporter) check(at place) { at.exactlyOne("webhook") }

// Webhook is a controller's HTTP endpoint.
type Webhook struct {
	URL    Text `key:"url,required,short,url" doc:"An https:// URL. Plain http:// is for loopback only."`
	Secret Text `key:"secret" doc:"Signs each request by Standard Webhooks: whsec_ and a key in base64."`
}

func (w *Webhook) check(at place) {
	checkEndpoint(at, "url", w.URL)
	key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(string(w.Secret), "whsec_"))
	if at.node.get("secret") != nil && !w.Secret.HasSecret() && (err != nil || len(key) == 0) {
		at.fail("secret", "must be whsec_ and a key in base64, as from: echo whsec_$(openssl rand -base64 32)")
	}
}
