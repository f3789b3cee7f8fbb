package uri

import (
	"errors"
	"net/url"
	"slices"
	"strings"
)

// Prefix is a URL that stands for all that is beneath it.
type Prefix struct {
	// Scheme and Host are in lower case. Host has no port that is the scheme's usual one.
	Scheme, Host string
	// Path is empty, or starts with a slash. It does not end with one.
	Path string
}

var usualPorts = map[string]string{"https": ":443", "http": ":80", "ssh": ":22"}

// ParsePrefix reads a prefix such as s3://BUCKET/DIRECTORY/. git:: before it makes no difference.
func ParsePrefix(text string) (Prefix, error) {
	prefix, ok := split(text)
	switch {
	case !ok || !slices.Contains([]string{"s3", "gs", "https", "http", "ssh"}, prefix.Scheme):
		return Prefix{}, errors.New("must be a URL of s3, gs, https, http or ssh, such as s3://BUCKET/DIRECTORY/")
	case strings.ContainsAny(text, "*?#") || strings.Contains(text, "$("):
		return Prefix{}, errors.New("stands for all beneath it, and takes no pattern, query or reference")
	case hasPassword(text):
		return Prefix{}, errors.New("must not have a password")
	case mayClimb(prefix.Path):
		return Prefix{}, errors.New("must not have .. in its path")
	}
	prefix.Path = strings.TrimRight(prefix.Path, "/")
	return prefix, nil
}

func hasPassword(location string) bool {
	u, err := url.Parse(strings.TrimPrefix(location, GitPrefix))
	if err != nil {
		return false
	}
	_, isSet := u.User.Password()
	return isSet
}

// Holds reports whether a URL is the prefix or beneath it, by whole elements of the path.
// One that a server might resolve to somewhere above is not.
func (p Prefix) Holds(location string) bool {
	other, ok := split(location)
	isBeneath := other.Path == p.Path || strings.HasPrefix(other.Path, p.Path+"/")
	return ok && other.Scheme == p.Scheme && other.Host == p.Host && isBeneath && !mayClimb(other.Path)
}

// MayHold reports whether a URL of which only the start is known may be beneath the prefix.
func (p Prefix) MayHold(start string) bool {
	other, ok := split(start)
	isAbove := other.Scheme == p.Scheme && other.Host == p.Host && strings.HasPrefix(p.Path, other.Path)
	return !ok || isAbove || p.Holds(start)
}

// Prefixes are the places that may be fetched from. nil allows all, and an empty list none. A path is always allowed.
type Prefixes []string

// Allow reports whether a source may be fetched.
func (all Prefixes) Allow(location string) bool { return all.allow(location, Prefix.Holds) }

// MayAllow is Allow for a source of which only the start is known.
func (all Prefixes) MayAllow(start string) bool { return all.allow(start, Prefix.MayHold) }

func (all Prefixes) allow(location string, holds func(Prefix, string) bool) bool {
	isPath := Scheme(location) == "" || strings.HasPrefix(location, GitPrefix+"file://")
	return all == nil || isPath || slices.ContainsFunc(all, func(text string) bool {
		prefix, err := ParsePrefix(text)
		return err == nil && holds(prefix, location)
	})
}

// Advice says what to do about a source that is not allowed.
func (all Prefixes) Advice() string {
	return "Keep it beneath " + strings.Join(all, " or ") + ", or bake an image whose policy has more sources."
}

// split reads a URL as the client that fetches it does. The key of an object is taken as it is written.
func split(location string) (parts Prefix, ok bool) {
	location = strings.TrimPrefix(location, GitPrefix)
	scheme := Scheme(location)
	if scheme == "s3" || scheme == "gs" {
		version := map[string]string{"s3": "versionId", "gs": "generation"}[scheme]
		object, _ := CutVersion(location[len(scheme+"://"):], version)
		bucket, key, _ := strings.Cut(object, "/")
		return Prefix{Scheme: scheme, Host: bucket, Path: "/" + key}, bucket != ""
	}
	u, err := url.Parse(location)
	if err != nil || u.Host == "" {
		return Prefix{}, false
	}
	host := strings.TrimSuffix(strings.ToLower(u.Host), usualPorts[scheme])
	return Prefix{Scheme: scheme, Host: host, Path: u.EscapedPath()}, true
}

// mayClimb finds .. in any of the spellings that some server takes for the directory above.
func mayClimb(path string) bool {
	const maxDecodings = 3 // as by a proxy, and the servers behind it
	unescape := strings.NewReplacer("%25", "%", "%2e", ".", "%2f", "/", "%5c", `\`, "%3b", ";")
	path = strings.ToLower(path)
	for range maxDecodings {
		path = unescape.Replace(path)
	}
	elements := strings.FieldsFunc(path, func(r rune) bool { return r == '/' || r == '\\' || r == ';' })
	return slices.Contains(elements, "..")
}
