package config

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/uri"
)

// Source is something to fetch.
type Source struct {
	// Source is a URL or an absolute path.
	Source  Text
	SHA256  string
	Headers *Headers
}

// Include is an entry of include.
type Include struct {
	Conditional
	Source   Text     `key:"source,required,short,source" doc:"A URL or a path. A relative one is resolved against the location of the document."`
	SHA256   string   `key:"sha256,digest" doc:"The expected SHA-256 of the content. Required for plain http://."`
	Headers  *Headers `key:"headers" doc:"HTTP headers for the request, such as Authorization."`
	Optional bool     `key:"optional" doc:"Go on without it if it does not exist. Any other error still fails."`
}

func (i *Include) check(at place) { checkSource(at, "source", Source{i.Source, i.SHA256, i.Headers}) }

var sourceSchemes = []string{"s3", "gs", "https", "http"}

func checkSource(at place, key string, whole Source) {
	source := whole.Source
	if at.node.get("sha256") != nil && !isSHA256(whole.SHA256) {
		at.fail("sha256", "must be 64 hexadecimal digits%s", guessDigest(whole.SHA256))
	}
	checkHeaders(at, whole)
	if source.IsGit() {
		if _, err := uri.ParseGit(source.masked()); err != nil {
			at.fail(key, "%v", err)
		}
		return
	}
	scheme := uri.Scheme(string(source))
	if written := at.node.get(key); written != nil && scpLike().MatchString(written.text) {
		at.decoder.warn(written, "%s: this is taken for a local path: write git::ssh://git@HOST/PATH", key)
	}
	if scheme == "" {
		return // a local path
	}
	switch {
	case !slices.Contains(sourceSchemes, scheme):
		at.fail(key, "%s:// is not one of %s://, git::URL, or a local path", scheme, strings.Join(sourceSchemes, "://, "))
	case scheme == "http" && !at.has("sha256"):
		at.fail(key, "plain http:// needs a sha256")
	case strings.HasPrefix(scheme, "http"):
		checkWebURL(at, key, source)
	case !namesObject(source):
		at.fail(key, "must name an object, as in %s://BUCKET/KEY", scheme)
	}
}

var scpLike = lazyRegexp(`^git@[\w.-]+:`)

func isSHA256(text string) bool {
	digest, err := hex.DecodeString(text)
	return err == nil && len(digest) == sha256.Size
}

// guessDigest says what else a value seems to be.
func guessDigest(text string) string {
	kinds := map[int]string{32: "an MD5", 40: "a SHA-1", 128: "a SHA-512"}
	switch _, err := hex.DecodeString(text); {
	case err == nil && kinds[len(text)] != "":
		return ", and this is " + kinds[len(text)]
	case len(text) == 44 && strings.HasSuffix(text, "="):
		return ", and this is base64"
	}
	return ""
}

// bareDigest takes a digest as registries write it, or as sha256sum does.
func bareDigest(text string) string {
	for _, prefix := range []string{"sha256:", "SHA256:", "sha256=", "sha256-"} {
		text = strings.TrimPrefix(text, prefix)
	}
	if words := strings.Fields(text); len(words) > 0 && isSHA256(words[0]) {
		return words[0]
	}
	return text
}

// namesObject reports whether a URL of an object store has both a bucket and a key.
func namesObject(source Text) bool {
	_, rest, _ := strings.Cut(source.masked(), "://")
	bucket, object, _ := strings.Cut(rest, "/")
	return bucket != "" && object != "" && !strings.HasSuffix(object, "/")
}

// parseWebURL returns nil for anything but an https:// or http:// URL with a host.
func parseWebURL(location Text) *url.URL {
	u, err := url.Parse(location.masked())
	if err != nil || u.Host == "" {
		return nil
	}
	if u.Scheme != "https" && u.Scheme != "http" {
		return nil
	}
	return u
}

func checkWebURL(at place, key string, location Text) *url.URL {
	u := parseWebURL(location)
	if u == nil && location != "" {
		at.fail(key, "is not a valid https:// or http:// URL")
	}
	return u
}

func isLoopbackHost(host string) bool { return host == "localhost" || net.ParseIP(host).IsLoopback() }

// checkEndpoint is for a URL that reports or credentials are sent to.
func checkEndpoint(at place, key string, location Text) {
	u := checkWebURL(at, key, location)
	if u != nil && u.Scheme == "http" && !isLoopbackHost(u.Hostname()) {
		at.fail(key, "plain http:// is for loopback only: use https://")
	}
}

// resolve makes a relative source absolute, against the location of its document.
func resolve(source string, document Text) (string, error) {
	base := string(document)
	scheme := uri.Scheme(base)
	switch {
	case source == "" || uri.Scheme(source) != "" || uri.IsGit(source) || path.IsAbs(source):
		return source, nil
	case strings.Contains(source, ":/"):
		return "", errors.New("is neither a URL nor a path: is a slash missing?")
	case base == "":
		return "", errors.New("is a relative path, which user data cannot have: give a URL or an absolute path")
	case scheme == "":
		return path.Join(path.Dir(base), source), nil
	case uri.IsGit(base):
		return resolveInRepository(source, base), nil
	default:
		withoutQuery, _, _ := strings.Cut(base[len(scheme)+len("://"):], "?")
		host, documentPath, _ := strings.Cut(withoutQuery, "/")
		return scheme + "://" + host + path.Join("/", path.Dir(documentPath), source), nil
	}
}

// resolveInRepository keeps the repository and the ref of the document.
func resolveInRepository(source, document string) string {
	location, query, hasQuery := strings.Cut(document, "?")
	pathStart := strings.LastIndex(location, "//") + len("//")
	resolved := location[:pathStart] + path.Join(path.Dir(location[pathStart:]), source)
	if hasQuery {
		resolved += "?" + query
	}
	return resolved
}
