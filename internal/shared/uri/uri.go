// Package uri distinguishes a URL from a path, in the same way for the
// config that checks a source and for the client that fetches it.
package uri

import "strings"

// Scheme returns a URL's scheme in lower case, and "" for a path.
func Scheme(location string) string {
	name, _, ok := strings.Cut(location, "://")
	if !ok || strings.Contains(name, "/") {
		return ""
	}
	return strings.ToLower(name)
}
