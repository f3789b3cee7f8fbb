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
	env   Env
	texts []config.Text
}

func (w withSecrets) Send(ctx context.Context, status bootstrap.Status) error {
	sendErr := w.Reporter.Send(ctx, status)
	refused := sendErr != nil && ignoreRefusal(sendErr) == nil
	if !refused || status.State == bootstrap.Running {
		return sendErr
	}
	rotated, err := w.refresh(ctx)
	switch {
	case err != nil:
		return err
	case rotated:
		return w.Reporter.Send(ctx, status)
	default:
		return sendErr
	}
}

// refresh reads the secrets from their stores, and reports whether any has changed.
func (w withSecrets) refresh(ctx context.Context) (rotated bool, err error) {
	used := make([]string, len(w.texts))
	for i, text := range w.texts {
		used[i], _ = w.env.Reveal(ctx, text) // an error shows again below
	}
	for i, text := range w.texts {
		present, err := w.env.Refresh(ctx, text)
		if err != nil {
			return false, err
		}
		rotated = rotated || present != used[i]
	}
	return rotated, nil
}

// withRotation returns the reporter of an entry, so that it tries again with secrets from their stores.
func withRotation(reporter Reporter, entry config.Reporter, env Env) Reporter {
	texts := slices.DeleteFunc(textsOf(entry), func(text config.Text) bool { return !text.HasSecret() })
	if len(texts) == 0 {
		return reporter
	}
	return withSecrets{Reporter: reporter, env: env, texts: texts}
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
