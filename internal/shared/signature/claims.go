package signature

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
)

const (
	signedMark  = "# nodeboot-signed:"
	expiresMark = "# nodeboot-expires:"
	forMark     = "# nodeboot-for:"
)

// Claims are what a signer says of a document. Times are in UTC, to the millisecond.
type Claims struct {
	Signed time.Time
	// Expires is zero for a document that does not expire.
	Expires time.Time
	// For, if set, is the only source from which the document counts.
	For string
}

// HasExpired reports whether the document is no longer to be taken.
func (c Claims) HasExpired(now time.Time) bool { return !c.Expires.IsZero() && !now.Before(c.Expires) }

// IsFor reports whether the document may come from a source. A query counts only if For has one, and a user never.
func (c Claims) IsFor(source string) bool {
	return c.For == "" || WithoutUser(c.For) == WithoutUser(source) || WithoutUser(c.For) == Place(source)
}

// Place returns a source without its user and its query, which may hold credentials.
func Place(source string) string {
	place, _, _ := strings.Cut(WithoutUser(source), "?")
	return place
}

// WithoutUser returns a URL without its user and password.
func WithoutUser(source string) string {
	scheme, rest, _ := strings.Cut(source, "://")
	host := rest
	if end := strings.IndexAny(rest, "/?#"); end >= 0 {
		host = rest[:end]
	}
	if at := strings.LastIndexByte(host, '@'); at >= 0 {
		return scheme + "://" + rest[at+1:]
	}
	return source
}

// FormatTime writes a time as the claims have it.
func FormatTime(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.999Z07:00") }

func (c Claims) lines() (string, error) {
	if strings.ContainsFunc(c.For, unicode.IsControl) || c.For != strings.TrimSpace(c.For) {
		return "", fmt.Errorf("%q cannot stand in a signature", c.For)
	}
	lines := signedMark + " " + FormatTime(c.Signed) + "\n"
	if !c.Expires.IsZero() {
		lines += expiresMark + " " + FormatTime(c.Expires) + "\n"
	}
	if c.For != "" {
		lines += forMark + " " + c.For + "\n"
	}
	return lines, nil
}

// cutClaims splits the text before the armour. The claims are the lines at its end that start as ours do.
func cutClaims(covered string) (body, lines string) {
	start := len(covered)
	for start > 0 {
		previous := strings.LastIndexByte(covered[:start-1], '\n') + 1
		if !strings.HasPrefix(covered[previous:], "# nodeboot-") {
			break
		}
		start = previous
	}
	return covered[:start], covered[start:]
}

// parseClaims refuses a claim that it does not know, since that may be a later release's restriction.
func parseClaims(lines string) (Claims, error) {
	var claims Claims
	seen := map[string]bool{}
	for line := range strings.Lines(lines) {
		name, value, _ := strings.Cut(line, ":")
		mark := name + ":"
		value = strings.TrimSpace(value)
		var err error
		switch {
		case seen[mark] || value == "":
			err = errors.New("must be there once, with a value")
		case mark == signedMark:
			claims.Signed, err = parseTime(value)
		case mark == expiresMark:
			claims.Expires, err = parseTime(value)
		case mark == forMark:
			claims.For = value
		default:
			err = errors.New("is not known to this release")
		}
		if err != nil {
			return Claims{}, fmt.Errorf("the line %.40q %w", strings.TrimSpace(name), err)
		}
		seen[mark] = true
	}
	if !seen[signedMark] {
		return Claims{}, fmt.Errorf("the line %q must stand right above it", signedMark+" TIME")
	}
	return claims, nil
}

func parseTime(text string) (time.Time, error) {
	t, err := time.Parse(time.RFC3339, text)
	if err != nil || t.Unix() < 0 || t.UTC().Year() > 9999 {
		return time.Time{}, errors.New("needs a time such as 2030-01-31T12:00:00Z")
	}
	return t.UTC().Truncate(time.Millisecond), nil
}
