package config

import (
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/uri"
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

var credentialName = lazyRegexp(`(?i)(secret|token|password|passwd|_pass|(api|access|secret|private)_?key)$`)

// Exposed finds the credentials that are written in the config itself, where whoever may read the user data can see them.
func (c *Config) Exposed() Findings {
	var found Findings
	c.tree.walk("", func(path string, n *node) {
		authority, _, _ := strings.Cut(strings.TrimPrefix(n.text, uri.Scheme(n.text)+"://"), "/")
		inURL := uri.Scheme(n.text) != "" && strings.Contains(authority, "@") && strings.Contains(authority, ":")
		if inURL && !strings.Contains(n.text, "$(") || isLiteralCredential(path, n) {
			found.add(n.finding("%s is a literal secret: declare it under secrets, and write $(secret.NAME)", path[1:]))
		}
	})
	return found
}

func isLiteralCredential(path string, n *node) bool {
	return credentialName().MatchString(path) && !strings.HasPrefix(path, ".secrets.") && n.text != "" && !strings.Contains(n.text, "$(")
}

// URLs lists every value of the config that is a URL, so that its credentials can be hidden.
func (c *Config) URLs() []string {
	var urls []string
	c.tree.walk("", func(_ string, n *node) {
		if kind := uri.Scheme(n.text); strings.HasPrefix(kind, "http") && len(kind) <= len("https") && !strings.Contains(n.text, "\n") {
			urls = append(urls, n.text)
		}
	})
	return urls
}

// Literals lists the credentials that are written in the config itself, so that they can be hidden.
func (c *Config) Literals() []string {
	var literals []string
	c.tree.walk("", func(path string, n *node) {
		if isLiteralCredential(path, n) && (len(n.text) >= 8 || len(n.text) >= 4 && !strings.Contains(path, ".env.")) {
			literals = append(literals, n.text, strings.TrimPrefix(n.text, "whsec_"))
		}
	})
	return literals
}

// HandedOut names the secrets that the config gives to scripts or writes into files.
func (c *Config) HandedOut() []string {
	var names []string
	c.tree.walk("", func(path string, n *node) {
		if strings.Contains(path, ".env.") || strings.HasSuffix(path, ".content") {
			for _, match := range reference().FindAllStringSubmatch(n.text, -1) {
				if match[1] == "secret" && !slices.Contains(names, match[2]) {
					names = append(names, match[2])
				}
			}
		}
	})
	return names
}
