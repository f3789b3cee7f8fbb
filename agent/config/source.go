package config

import (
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
	Source Text   `key:"source,required,short,source" doc:"A URL or a path. A relative one is taken from where the document is."`
	SHA256 string `key:"sha256" doc:"The digest that the content must have. Plain http:// needs one."`
}

func (s *Source) check(at place) { checkSource(at, "source", s.Source, s.SHA256) }

var sourceSchemes = []string{"s3", "gs", "https", "http"}

func checkSource(at place, key string, source Text, sum string) {
	if digest, err := hex.DecodeString(sum); at.node.get("sha256") != nil && (err != nil || len(digest) != 32) {
		at.fail("sha256", "must be 64 hexadecimal digits")
	}
	switch kind := uri.Scheme(string(source)); {
	case kind == "":
	case !slices.Contains(sourceSchemes, kind):
		at.fail(key, "%s:// is not one of %s://, or a local path", kind, strings.Join(sourceSchemes, "://, "))
	case kind == "http" && !at.has("sha256"):
		at.fail(key, "plain http:// needs a sha256")
	case strings.HasPrefix(kind, "http"):
		checkWebURL(at, key, source)
	default:
		_, rest, _ := strings.Cut(source.masked(), "://")
		if bucket, object, _ := strings.Cut(rest, "/"); bucket == "" || object == "" || strings.HasSuffix(object, "/") {
			at.fail(key, "must name an object, as in %s://BUCKET/KEY", kind)
		}
	}
}

func checkWebURL(at place, key string, location Text) *url.URL {
	u, err := url.Parse(location.masked())
	if err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
		if location != "" {
			at.fail(key, "is not a valid https:// or http:// URL")
		}
		return nil
	}
	return u
}

// checkEndpoint is for a URL that reports or credentials are sent to.
func checkEndpoint(at place, key string, location Text) {
	u := checkWebURL(at, key, location)
	if u != nil && u.Scheme == "http" && u.Hostname() != "localhost" && !net.ParseIP(u.Hostname()).IsLoopback() {
		at.fail(key, "plain http:// is for loopback only: use https://")
	}
}

// resolve takes a relative source from where its document is.
func resolve(source string, document Text) (string, error) {
	base := string(document)
	switch kind := uri.Scheme(base); {
	case source == "" || uri.Scheme(source) != "" || path.IsAbs(source):
		return source, nil
	case strings.Contains(source, ":/"):
		return "", errors.New("is neither a URL nor a path: is a slash missing?")
	case base == "":
		return "", errors.New("is a relative path, which user data cannot have: give a URL or an absolute path")
	case kind == "":
		return path.Join(path.Dir(base), source), nil
	default:
		base, _, _ = strings.Cut(base[len(kind)+len("://"):], "?")
		host, dir, _ := strings.Cut(base, "/")
		return kind + "://" + host + path.Join("/", path.Dir(dir), source), nil
	}
}
