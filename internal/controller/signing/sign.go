package signing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/signature"
	"github.com/nodeboot/nodeboot/internal/shared/userdata"
)

// Signer signs documents.
type Signer struct {
	Key
	// Lifetime is how long a signature counts. 0 is for ever.
	Lifetime time.Duration
}

// Claims returns those of a signature that is made at some time. source may be empty, for any.
func (s Signer) Claims(at time.Time, source string) signature.Claims {
	claims := signature.Claims{Signed: at.UTC().Truncate(time.Millisecond), For: source}
	if s.Lifetime > 0 {
		claims.Expires = claims.Signed.Add(s.Lifetime)
	}
	return claims
}

// Sign returns a text with a signature, in place of any that it had. name is for messages.
func (s Signer) Sign(name, text string, claims signature.Claims) (string, error) {
	unsigned := signature.Strip(text)
	meaning := meaningOf(name, unsigned)
	body := strings.TrimSuffix(unsigned, "\n") + "\n"
	if body != unsigned && meaningOf(name, body) != meaning {
		return "", fmt.Errorf("%s ends in a value that a line break would change: end the file with one", name)
	}
	signed, err := signature.Sign(body, claims, s.Private)
	if err != nil {
		return "", fmt.Errorf("cannot sign %s: %w", name, err)
	}
	// An agent without a policy parses the signature too. JSON with comments is read as YAML.
	if meaningOf(name, signed) != meaning {
		return "", fmt.Errorf("%s is JSON that is no valid YAML, so no comment can follow it: "+
			"indent it with spaces, and take out its comments and its escaped emoji", name)
	}
	// A node looks for the signature once it has taken off all wrappings.
	parts, _ := userdata.Parts(name, []byte(signed))
	if len(parts) != 1 || parts[0].Text != signed {
		return "", fmt.Errorf("%s has text that a node would change before it verifies it", name)
	}
	return signed, nil
}

// meaningOf tells texts apart by what a node makes of them.
func meaningOf(name, text string) string {
	docs, _, _ := config.Split(name, "/config.yaml", []byte(text))
	cfg, err := config.Merge(append(docs, config.Document{Unread: true}), nil)
	return fmt.Sprint(len(docs), cfg.Digest(), err == nil)
}

// Draft is a config that is to be locked or signed.
type Draft struct {
	Name string
	// Text is out of its wrappings, with LF line ends.
	Text      string
	Documents []config.Document
}

var isPolicy = regexp.MustCompile(`(?m)^kind: *Policy\b`)

// ReadDraft takes one text with documents for nodeboot. Relative sources are taken from location.
func ReadDraft(name string, location config.Text, data []byte) (Draft, error) {
	parts, err := userdata.Parts(name, data)
	if err != nil {
		return Draft{}, err
	}
	if len(parts) > 1 {
		return Draft{}, fmt.Errorf("%s has several parts: give the config alone, "+
			"and add the others later with nodebootctl userdata --part", name)
	}
	draft := Draft{Name: name}
	if len(parts) == 1 {
		draft.Text = parts[0].Text
	}
	if isPolicy.MatchString(draft.Text) {
		return Draft{}, fmt.Errorf("%s is a policy, which is baked in and not signed: "+
			"write its digests yourself, and check it with nodeboot validate --policy", name)
	}
	draft.Documents, _, err = config.Split(name, location, []byte(draft.Text))
	if err == nil && len(draft.Documents) == 0 {
		err = errors.New(name + " holds no document with apiVersion: " + config.APIVersion)
	}
	return draft, err
}

// Check returns the mistakes of a draft, as far as they show without its includes and a node's other layers.
func (d Draft) Check(ctx context.Context) error {
	skip := func(context.Context, *config.Config, config.Source) ([]byte, error) { return nil, config.ErrSkip }
	docs, unread := config.WithIncludes(ctx, append([]config.Document{{Unread: true}}, d.Documents...), nil, skip)
	_, invalid := config.Merge(docs, nil)
	return cmp.Or(invalid, unread)
}
