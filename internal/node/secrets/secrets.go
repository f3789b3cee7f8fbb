// Package secrets reads the value of a secret from its store, and writes it nowhere.
package secrets

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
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

// Read returns a secret's value as it is stored, or the field that its name ends in.
func (r Reader) Read(ctx context.Context, secret config.Secret) (string, error) {
	whole, field := r.splitField(secret)
	value, err := r.read(ctx, whole)
	if err == nil && field != "" {
		if value, err = fieldOf(value, field); err != nil {
			err = bootstrap.AsFailure(err, bootstrap.SecretUnavailable).WithHint("Fix the name after #, or the secret.")
		}
	}
	if err == nil && strings.TrimRight(value, "\r\n") == "" {
		err = errors.New("it is empty")
	}
	if err != nil {
		return "", unavailable(secret, err)
	}
	return value, nil
}

// AsText returns a stored value as it goes into a longer text or a variable: without a BOM and a final line break.
func AsText(secret config.Secret, stored string) (string, error) {
	if strings.Contains(stored, "\x00") {
		return "", unavailable(secret, errors.New("it is not text, so it can only be the whole content of a file"))
	}
	return strings.TrimRight(strings.TrimPrefix(stored, "\ufeff"), "\r\n"), nil
}

func unavailable(secret config.Secret, err error) error {
	// As text, or a reporter would take the store's refusal for that of its own receiver.
	failure := bootstrap.AsFailure(err, bootstrap.SecretUnavailable)
	failure.Err = fmt.Errorf("cannot read the secret %s: %s", secret, err.Error())
	return retry.Permanent(failure)
}

// splitField takes #FIELD off a secret. Only a file can have # in its own name, and one that exists is meant whole.
func (r Reader) splitField(secret config.Secret) (whole config.Secret, field string) {
	if store, name := secret.Split(); store == "file" && strings.Contains(name, "#") {
		if _, err := os.Stat(r.Root.Find(name)); err == nil {
			return secret, ""
		}
	}
	location, field, _ := strings.Cut(string(secret), "#")
	return config.Secret(location), field
}

// fieldOf returns a field of a JSON object: a string without its quotes, and any other value as JSON.
// A name with dots that is no key itself leads into nested objects. No error quotes the text.
func fieldOf(text, name string) (string, error) {
	var object map[string]json.RawMessage
	if json.Unmarshal([]byte(strings.TrimPrefix(text, "\ufeff")), &object) != nil {
		return "", fmt.Errorf("it is not a JSON object, so it has no field %q", name)
	}
	raw, exists := object[name]
	if outer, inner, _ := strings.Cut(name, "."); !exists && object[outer] != nil {
		return fieldOf(string(object[outer]), inner)
	}
	if !exists || string(raw) == "null" {
		return "", fmt.Errorf("it has no field %q", name)
	}
	value := string(raw)
	_ = json.Unmarshal(raw, &value) // all but a string stays as it is written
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
		return string(value), err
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
