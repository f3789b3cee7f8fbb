package config

import (
	"errors"
	"path"
	"strings"
)

// Secret says where a secret is kept, as STORE:NAME. It never holds the value.
type Secret string

// Split returns the store, which is ssm, secretsmanager or file, and the name in it.
func (s Secret) Split() (store, name string) {
	store, name, _ = strings.Cut(string(s), ":")
	return store, name
}

func (s *Secret) parse(text string) error {
	store, name := Secret(text).Split()
	if name == "" || store != "ssm" && store != "secretsmanager" && (store != "file" || !path.IsAbs(name)) {
		return errors.New("must be ssm:NAME, secretsmanager:NAME or file:/PATH") // and is not quoted: it may be the value itself
	}
	*s = Secret(text)
	return nil
}
