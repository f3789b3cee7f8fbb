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
	if status.State == bootstrap.Running {
		return w.Reporter.Send(ctx, status)
	}
	// These are noted first, since another reporter may refresh the same secrets while this one is sending.
	used := make([]string, len(w.texts))
	for i, text := range w.texts {
		used[i], _ = w.env.Reveal(ctx, text) // Send meets the same error
	}
	sendErr := w.Reporter.Send(ctx, status)
	refused := sendErr != nil && ignoreRefusal(sendErr) == nil
	if !refused {
		return sendErr
	}
	rotated, err := w.refresh(ctx, used)
	switch {
	case err != nil:
		return err
	case rotated:
		return w.Reporter.Send(ctx, status)
	default:
		return sendErr
	}
}

// refresh reads the secrets from their stores, and reports whether any differs from the one that was used.
func (w withSecrets) refresh(ctx context.Context, used []string) (rotated bool, err error) {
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
