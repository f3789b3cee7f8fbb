package config

import (
	"slices"
	"strings"
	"unicode"

	"github.com/nodeboot/nodeboot/internal/shared/uri"
)

// Headers are those of a request for a source.
type Headers map[string]Text

// All returns the headers. It may be called on nil.
func (h *Headers) All() map[string]Text {
	if h == nil {
		return nil
	}
	return *h
}

var headerName = lazyRegexp(`^[\w!#$%&'*+.^|~-]+$`)

// ownHeaders are those that a transfer depends on.
var ownHeaders = []string{
	"host", "range", "if-match", "if-none-match", "if-modified-since", "if-range",
	"accept-encoding", "content-length", "transfer-encoding", "connection",
}

func checkHeaders(at place, source Source) {
	if source.Headers == nil || source.Source == "" {
		return
	}
	u := parseWebURL(Text(strings.TrimPrefix(string(source.Source), uri.GitPrefix)))
	if u == nil {
		at.fail("headers", "apply only to an https:// or http:// source")
		return
	}
	for name, value := range source.Headers.All() {
		switch {
		case !headerName().MatchString(name):
			at.failEntry("headers", name, "a header's name has only letters, digits and -")
		case slices.Contains(ownHeaders, strings.ToLower(name)):
			at.failEntry("headers", name, "%s is set by nodeboot itself", name)
		case strings.ContainsFunc(strings.TrimSpace(value.masked()), unicode.IsControl):
			at.failEntry("headers", name, "the value of %s has a line break or a control character", name)
		case value.HasSecret() && u.Scheme == "http" && !isLoopbackHost(u.Hostname()):
			at.failEntry("headers", name, "plain http:// would show the secret to the network: use https://")
		}
	}
}
