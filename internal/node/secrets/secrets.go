// Package secrets reads the value of a secret from its store, and writes it nowhere.
package secrets

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/ssm"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/blocking"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

const maxSize = 16 << 20

// Reader reads secrets.
type Reader struct {
	Root layout.Root
	AWS  func(context.Context) (aws.Config, error)
}

// Read returns a secret's value, without a final line break.
func (r Reader) Read(ctx context.Context, secret config.Secret) (string, error) {
	value, err := r.read(ctx, secret)
	value = strings.TrimRight(value, "\r\n")
	if err == nil && (value == "" || strings.Contains(value, "\x00")) {
		err = errors.New("it is empty, or not text")
	}
	if err != nil {
		// As text, or a reporter would take the store's refusal for that of its own receiver.
		failure := bootstrap.AsFailure(err, bootstrap.SecretUnavailable)
		failure.Err = fmt.Errorf("cannot read the secret %s: %s", secret, err.Error())
		return "", retry.Permanent(failure)
	}
	return value, nil
}

func (r Reader) read(ctx context.Context, secret config.Secret) (string, error) {
	store, name := secret.Split()
	switch store {
	case "file":
		value, err := blocking.ReadFile(ctx, r.Root.Find(name), maxSize+1)
		if len(value) > maxSize {
			return "", errors.New("it is larger than the limit of 16 MiB")
		}
		return strings.TrimPrefix(string(value), "\ufeff"), err
	case "":
		return "", errors.New("it is not declared")
	}
	cfg, err := r.AWS(ctx)
	if err != nil {
		return "", err
	}
	if arn := strings.Split(name, ":"); arn[0] == "arn" && len(arn) > 5 {
		cfg.Region = arn[3]
	}
	read := fromSecretsManager(cfg, name)
	if store == "ssm" {
		read = fromSSM(cfg, name)
	}
	return retry.Value(ctx, retry.DefaultTimeout, func() (string, error) {
		value, err := read(ctx)
		return value, transport.AWSError(err)
	})
}

func fromSSM(cfg aws.Config, name string) func(context.Context) (string, error) {
	client := ssm.NewFromConfig(cfg)
	return func(ctx context.Context) (string, error) {
		out, err := client.GetParameter(ctx, &ssm.GetParameterInput{Name: &name, WithDecryption: aws.Bool(true)})
		if err != nil || out.Parameter == nil {
			return "", err
		}
		return aws.ToString(out.Parameter.Value), nil
	}
}

func fromSecretsManager(cfg aws.Config, name string) func(context.Context) (string, error) {
	client := secretsmanager.NewFromConfig(cfg)
	return func(ctx context.Context) (string, error) {
		out, err := client.GetSecretValue(ctx, &secretsmanager.GetSecretValueInput{SecretId: &name})
		if err != nil {
			return "", err
		}
		return aws.ToString(out.SecretString) + string(out.SecretBinary), nil
	}
}
