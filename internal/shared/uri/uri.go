// Package uri distinguishes a URL from a path, in the same way for the
// config that checks a source and for the client that fetches it.
package uri

import (
	"net/url"
	"strings"
)

// Scheme returns a URL's scheme in lower case, and "" for a path.
func Scheme(location string) string {
	name, _, ok := strings.Cut(location, "://")
	if !ok || strings.Contains(name, "/") {
		return ""
	}
	return strings.ToLower(name)
}

// CutVersion takes ?NAME=VERSION off the URL of an object. Any other question mark is part of its key.
func CutVersion(location, name string) (object, version string) {
	object, version, _ = strings.Cut(location, "?"+name+"=")
	if unescaped, err := url.PathUnescape(version); err == nil {
		version = unescaped
	}
	return object, version
}
