package report

import (
	"context"
	"slices"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
)

// withSecrets is a reporter that uses secrets. Since a refusal is final, it must not be for one that was just rotated.
type withSecrets struct {
	Reporter
	// uncached is the same reporter, reading its secrets from their stores.
	uncached Reporter
	env      Env
	texts    []config.Text
}

func (w withSecrets) Send(ctx context.Context, status bootstrap.Status) error {
	err := w.Reporter.Send(ctx, status)
	refused := err != nil && ignoreRefusal(err) == nil
	if refused && status.State != bootstrap.Running && w.wasRotated(ctx) {
		return w.uncached.Send(ctx, status)
	}
	return err
}

// wasRotated also holds for a secret that cannot be read now, so that the report stays queued.
func (w withSecrets) wasRotated(ctx context.Context) bool {
	return slices.ContainsFunc(w.texts, func(text config.Text) bool {
		used, _ := w.env.Reveal(ctx, text)
		present, err := w.env.RevealUncached(ctx, text)
		return err != nil || present != used
	})
}

// withRotation returns the reporter of an entry, so that it tries again with secrets from their stores.
func withRotation(reporter Reporter, entry config.Reporter, env Env) Reporter {
	texts := slices.DeleteFunc(textsOf(entry), func(text config.Text) bool { return !text.HasSecret() })
	if len(texts) == 0 {
		return reporter
	}
	direct := env
	direct.Reveal = env.RevealUncached
	_, uncached := newTarget(entry, direct)
	return withSecrets{Reporter: reporter, uncached: uncached.Reporter, env: env, texts: texts}
}

// textsOf returns the values of an entry that may hold a secret.
func textsOf(r config.Reporter) []config.Text {
	switch {
	case r.Webhook != nil:
		return []config.Text{r.Webhook.URL, r.Webhook.Secret}
	case r.CloudFormation != nil:
		return []config.Text{r.CloudFormation.Handle}
	case r.CloudPipeline != nil:
		return []config.Text{r.CloudPipeline.URL, r.CloudPipeline.Token}
	}
	return nil
}
