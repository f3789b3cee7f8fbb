// Package redact removes secrets from text that is about to leave the program.
//
// It hides the values that were registered, and the query and password of
// anything that looks like a URL.
package redact

import (
	"bytes"
	"cmp"
	"net/url"
	"slices"
	"strings"
	"sync"
)

const mark = "REDACTED"

// Redactor remembers secrets. The zero value is ready, and safe for concurrent use.
type Redactor struct {
	mu      sync.RWMutex
	secrets [][]byte
}

// Add registers a secret. Its URL encodings are hidden too, and so are its
// longer lines, since a program may print one of them alone.
func (r *Redactor) Add(secret string) {
	secret = strings.TrimSpace(secret)
	forms := []string{secret, url.QueryEscape(secret), url.PathEscape(secret)}
	for line := range strings.Lines(secret) {
		line = strings.TrimSpace(line)
		if len(line) >= 8 {
			forms = append(forms, line)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, form := range forms {
		known := slices.ContainsFunc(r.secrets, func(s []byte) bool { return string(s) == form })
		if form != "" && !known {
			r.secrets = append(r.secrets, []byte(form))
		}
	}
}

// AddURL registers the credentials in a URL, so that they stay hidden when
// something prints them without the rest of it. A short password or a plain
// value such as ref=production is hidden only in the URL, or it would vanish from every path.
func (r *Redactor) AddURL(location string) {
	if !strings.Contains(location, "://") {
		return
	}
	if u, err := url.Parse(location); err == nil {
		if password, _ := u.User.Password(); len(password) >= 8 {
			r.Add(password)
		}
	}
	_, query, _ := strings.Cut(location, "?")
	if strings.ContainsAny(query, urlEnd) {
		r.Add(query) // the search for URLs would stop short
	}
	for pair := range strings.SplitSeq(query, "&") {
		name, value, _ := strings.Cut(pair, "=")
		if len(value) >= 20 || len(value) >= 6 && namesCredential(name) {
			r.Add(value)
			if decoded, err := url.QueryUnescape(value); err == nil {
				r.Add(decoded)
			}
		}
	}
}

func namesCredential(name string) bool {
	return slices.ContainsFunc([]string{"sig", "token", "key", "secret", "pass", "auth", "cred", "code"},
		func(word string) bool { return strings.Contains(strings.ToLower(name), word) })
}

// String returns text without its secrets.
func (r *Redactor) String(text string) string {
	data := []byte(text)
	return string(replace(nil, data, r.spans(data)))
}

// URL hides the query and the password of one URL, whatever characters they hold.
func URL(location string) string {
	if base, query, _ := strings.Cut(location, "?"); query != "" && strings.Contains(base, "://") {
		location = base + "?" + mark
	}
	return new(Redactor).String(location)
}

// span is a stretch of text to hide.
type span struct{ start, end int }

// spans finds what to hide in text: in order, and with overlaps joined.
func (r *Redactor) spans(text []byte) []span {
	found := urlSpans(text)
	r.mu.RLock()
	for _, secret := range r.secrets {
		for at := 0; ; at++ {
			i := bytes.Index(text[at:], secret)
			if i < 0 {
				break
			}
			at += i
			found = append(found, span{at, at + len(secret)})
		}
	}
	r.mu.RUnlock()
	slices.SortFunc(found, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	joined := found[:0]
	for _, s := range found {
		if last := len(joined) - 1; last >= 0 && s.start < joined[last].end {
			joined[last].end = max(joined[last].end, s.end)
		} else {
			joined = append(joined, s)
		}
	}
	return joined
}

func replace(out, text []byte, spans []span) []byte {
	at := 0
	for _, s := range spans {
		out = append(append(out, text[at:s.start]...), mark...)
		at = s.end
	}
	return append(out, text[at:]...)
}
