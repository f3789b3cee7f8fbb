// Package redact removes secrets from text that is about to leave the program.
//
// It hides the values that were registered, and the query and password of
// anything that looks like a URL.
package redact

import (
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
	secrets matcher
	// stored holds the secrets from a store, without their other forms.
	stored matcher
}

// Add registers a secret, in all forms that programs give it. Of one that is JSON, the fields are hidden too.
func (r *Redactor) Add(secret string) {
	secret = strings.TrimSpace(secret)
	r.mu.Lock()
	defer r.mu.Unlock()
	forms := formsOf(secret)
	for _, field := range fieldsOf("", secret) {
		if field.isWorthHiding() {
			forms = append(forms, formsOf(strings.TrimSpace(field.value))...)
		}
	}
	for _, form := range forms {
		r.secrets.add(form)
	}
}

// AddStored is Add for a secret from a store, which HoldsStored then knows too.
func (r *Redactor) AddStored(secret string) {
	r.Add(secret)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, field := range append(fieldsOf("", secret), field{"secret", strings.TrimSpace(secret)}) {
		if namesCredential(field.name) && len(field.value) >= minLine {
			r.stored.add(field.value)
		}
	}
}

// HoldsStored reports whether a text holds a secret from a store.
// A short one may be there by chance, and does not count.
func (r *Redactor) HoldsStored(text string) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	found, _ := r.stored.find([]byte(text))
	return len(found) > 0
}

// AddNamed registers a value if its name says that it is a credential.
func (r *Redactor) AddNamed(name, value string) {
	if namesCredential(name) && len(value) >= minLine {
		r.Add(value)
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
		if isCredentialParameter(name, value) {
			r.Add(value)
			if decoded, err := url.QueryUnescape(value); err == nil {
				r.Add(decoded)
			}
		}
	}
}

func isCredentialParameter(name, value string) bool {
	if slices.Contains([]string{"ref", "versionId", "generation"}, name) {
		return false // a commit or a version is long, and no secret
	}
	return len(value) >= 20 || len(value) >= 6 && namesCredential(name)
}

// String returns text without its secrets.
func (r *Redactor) String(text string) string {
	data := []byte(text)
	spans, _ := r.spans(data)
	return string(replace(nil, data, spans))
}

// URL hides the query and the password of one URL, whatever characters they hold.
func URL(location string) string {
	if base, query, _ := strings.Cut(location, "?"); query != "" && strings.Contains(base, "://") {
		location = base + "?" + mark
	}
	return new(Redactor).String(location)
}

// Credentials hides only the password and the credentials in the query of a text that is one URL.
// Its other parameters stay, and so do references such as $(secret.NAME).
func Credentials(location string) string {
	if !strings.Contains(location, "://") || strings.Contains(location, "\n") {
		return location
	}
	base, query, hasQuery := strings.Cut(location, "?")
	if !strings.Contains(base[:max(0, strings.LastIndex(base, "@"))], "$(") {
		base = new(Redactor).String(base)
	}
	if !hasQuery {
		return base
	}
	pairs := strings.Split(query, "&")
	for i, pair := range pairs {
		if name, value, _ := strings.Cut(pair, "="); isCredentialParameter(name, value) && !strings.Contains(value, "$(") {
			pairs[i] = name + "=" + mark
		}
	}
	return base + "?" + strings.Join(pairs, "&")
}

// span is a stretch of text to hide.
type span struct{ start, end int }

// spans finds what to hide in text: in order, and with overlaps joined.
// It also returns where a secret may have begun that runs past the end of text.
func (r *Redactor) spans(text []byte) (_ []span, unfinished int) {
	r.mu.RLock()
	found, unfinished := r.secrets.find(text)
	r.mu.RUnlock()
	found = append(found, urlSpans(text)...)
	slices.SortFunc(found, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	joined := found[:0]
	for _, s := range found {
		if last := len(joined) - 1; last >= 0 && s.start < joined[last].end {
			joined[last].end = max(joined[last].end, s.end)
		} else {
			joined = append(joined, s)
		}
	}
	return joined, unfinished
}

func replace(out, text []byte, spans []span) []byte {
	at := 0
	for _, s := range spans {
		out = append(append(out, text[at:s.start]...), mark...)
		at = s.end
	}
	return append(out, text[at:]...)
}
