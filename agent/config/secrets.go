package config

import (
	"errors"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/uri"
)

// Secret says where a secret is kept, as STORE:NAME or STORE:NAME#FIELD. It never holds the value.
type Secret string

// Split returns the store, which is ssm, secretsmanager or file, and the name in it.
func (s Secret) Split() (store, name string) {
	store, name, _ = strings.Cut(string(s), ":")
	return store, name
}

func (s *Secret) parse(text string) error {
	store, name := Secret(text).Split()
	inAWS := (store == "ssm" || store == "secretsmanager") && name != "" && name[0] != '#'
	if inAWS && strings.HasSuffix(name, "#") {
		return errors.New("the name of a field must follow #")
	}
	inFile := store == "file" && path.IsAbs(name)
	if !inAWS && !inFile {
		// The text is not quoted, since it may be the value itself.
		return errors.New("must be ssm:NAME, secretsmanager:NAME or file:/PATH")
	}
	*s = Secret(text)
	return nil
}

var credentialName = lazyRegexp(`(?i)(secret|token|password|passwd|_pass|(api|access|secret|private)_?key)$`)

var credentialHeader = lazyRegexp(`(?i)\.headers\.[\w-]*((auth|cookie|key|token|secret|cred|session)[\w-]*|-api)$`)

// Exposed finds the credentials that are written in the config itself, which any reader of the user data can see.
func (c *Config) Exposed() Findings {
	var found Findings
	c.tree.walk("", func(path string, n *node) {
		if hasLiteralPassword(n.text) || isLiteralCredential(path, n) {
			found.add(n.finding("%s is a literal secret: declare it under secrets, and write $(secret.NAME)", path[1:]))
		}
	})
	return found
}

func hasLiteralPassword(url string) bool {
	scheme := uri.Scheme(url)
	if scheme == "" || strings.Contains(url, "$(") {
		return false
	}
	authority, _, _ := strings.Cut(strings.TrimPrefix(url, scheme+"://"), "/")
	return strings.Contains(authority, "@") && strings.Contains(authority, ":")
}

func isLiteralCredential(path string, n *node) bool {
	isLiteral := n.text != "" && !strings.Contains(n.text, "$(")
	isCredential := credentialName().MatchString(path) || credentialHeader().MatchString(path)
	return isLiteral && isCredential && !strings.HasPrefix(path, ".secrets.")
}

// URLs lists every value of the config that is a URL, so that its credentials can be hidden.
func (c *Config) URLs() []string {
	var urls []string
	c.tree.walk("", func(_ string, n *node) {
		scheme := uri.Scheme(strings.TrimPrefix(n.text, uri.GitPrefix))
		if (scheme == "http" || scheme == "https") && !strings.Contains(n.text, "\n") {
			urls = append(urls, n.text)
		}
	})
	return urls
}

// Literals lists the credentials that are written in the config itself, so that they can be hidden.
func (c *Config) Literals() []string {
	var literals []string
	c.tree.walk("", func(path string, n *node) {
		shortest := 4
		if strings.Contains(path, ".env.") {
			shortest = 8
		}
		if len(n.text) >= shortest && isLiteralCredential(path, n) {
			literals = append(literals, n.text, strings.TrimPrefix(n.text, "whsec_"))
		}
		_, token, _ := strings.Cut(n.text, " ") // as after Bearer
		if len(token) >= 8 && credentialHeader().MatchString(path) && isLiteralCredential(path, n) {
			literals = append(literals, token)
		}
	})
	return literals
}

// HandedOut names the secrets that the config gives to scripts, or writes into files or manifests.
func (c *Config) HandedOut() []string {
	if slices.ContainsFunc(slices.Concat(c.Kubernetes.Manifests...), func(m Manifest) bool { return m.Expand }) {
		return slices.Sorted(maps.Keys(c.Secrets)) // a manifest may refer to any of them
	}
	var names []string
	c.applying.walk("", func(path string, n *node) {
		toScripts := strings.Contains(path, ".env.") || strings.HasPrefix(path, ".network.proxy.")
		toFiles := strings.HasSuffix(path, ".content") ||
			strings.HasPrefix(path, ".host.cfnconfig.") || strings.HasPrefix(path, ".host.sysctl.")
		if !toScripts && !toFiles {
			return
		}
		for _, p := range findPlaceholders(n.text) {
			if p.prefix == "secret" && !slices.Contains(names, p.name) {
				names = append(names, p.name)
			}
		}
	})
	return names
}
