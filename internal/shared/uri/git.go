package uri

import (
	"encoding/hex"
	"errors"
	"net/url"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// GitPrefix starts a source that git fetches.
const GitPrefix = "git::"

// IsGit reports whether a source is git's.
func IsGit(location string) bool { return strings.HasPrefix(location, GitPrefix) }

// Git is a source in go-getter's form: git::URL[//PATH][?ref=REF].
type Git struct {
	// Repository has no query.
	Repository *url.URL
	// Path is within the repository, and "." for the whole of it.
	Path string
	Ref  string
}

// IsPinned reports whether Ref is a full commit id, of SHA-1 or SHA-256.
func (g Git) IsPinned() bool {
	_, err := hex.DecodeString(g.Ref)
	return err == nil && (len(g.Ref) == 40 || len(g.Ref) == 64)
}

// ParseGit quotes nothing in its errors, since the URL may hold a password.
func ParseGit(location string) (Git, error) {
	u, err := url.Parse(strings.TrimPrefix(location, GitPrefix))
	if err != nil || !slices.Contains([]string{"https", "http", "ssh", "file"}, u.Scheme) {
		return Git{}, errors.New("git:: needs an https://, http://, ssh:// or file:// URL, as in git::ssh://git@HOST/PATH")
	}
	query, err := url.ParseQuery(u.RawQuery)
	g := Git{Repository: u, Ref: query.Get("ref")}
	query.Del("ref")
	u.RawQuery, u.RawPath = "", ""
	u.Path, g.Path, _ = strings.Cut(u.Path, "//")
	g.Path = path.Clean(g.Path)
	switch {
	case err != nil || len(query) > 0 || u.Fragment != "":
		return g, errors.New("git:: takes only ?ref= after the URL")
	case u.Scheme != "file" && u.Host == "" || strings.HasPrefix(u.Host, "-") || u.Path == "":
		return g, errors.New("git:: needs the host and the path of a repository")
	case !filepath.IsLocal(g.Path):
		return g, errors.New("the path after // must be within the repository")
	case strings.HasPrefix(g.Ref, "-") || strings.ContainsAny(g.Ref, " \t\n:"):
		return g, errors.New("ref is not a branch, a tag or a commit id")
	case u.Scheme == "http" && !g.IsPinned():
		return g, errors.New("plain http:// needs a full commit id as its ref")
	}
	return g, nil
}
